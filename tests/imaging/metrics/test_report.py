import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

import fewseg
from fewseg import FewsegError
from fewseg.imaging.data import own_output
from fewseg.imaging.data.inspection import label_voxels
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.sources import Source
from fewseg.imaging.metrics.report import paired, statistics, tables
from fewseg.imaging.metrics.report.measures import measure_case
from fewseg.imaging.metrics.scores import score_case

NAME = "=1+1<script>&$x_%\\input{a}"


def box(length, second=0):
    """Class 1 has 9 voxels for each of `length`, and class 2 has 3 for each of `second`."""
    labels = np.zeros((5, 12, 16), np.uint8)
    labels[1:4, 1:4, 1 : 1 + length], labels[1:4, 8, 1 : 1 + second] = 1, 2
    return labels


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def mark(path, learnt=False):
    """Note the label map at `path` as a prediction of fewseg's."""
    label = read_label(Source((path,)))
    own_output.note(own_output.Origin(label_voxels(label.array, label.grid), learnt, False))
    path.touch()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cohort(put):
    """Six patients of two cases each. `a` makes class 1 too long by 1 voxel, and `b` by 2 or 3."""
    for number in range(12):
        name, length = f"patient{number // 2}_frame{number % 2}.nii.gz", 1 + number
        put(Path("set/labels", name), box(length, 4))
        put(Path("a", name), box(length + 1, 4 * (number > 0)))
        put(Path("b", name), box(length + 2 + number % 2, 4))
    Path("set/dataset.json").write_text(json.dumps({"labels": {"background": 0, NAME: 1, "node": 2}}))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(
    st.integers(0, 999), st.sampled_from([1, 9]), st.tuples(*[st.floats(0.3, 5)] * 3), st.sampled_from([0, 1.37, 4.1])
)
def test_surface_dice_equals_monai(seed, depth, spacing, tolerance):
    import torch
    from monai.metrics import compute_surface_dice

    field, error = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, depth, 24, 20)), (0, 3, 3, 3))
    truth, found = (np.digitize(x, np.quantile(x, [0.4, 0.8])) for x in (field, field + error))
    masks = [torch.tensor(np.stack([x.squeeze() == index for index in range(3)]))[None] for x in (found, truth)]
    theirs = compute_surface_dice(*masks, [tolerance] * 2, spacing=spacing[depth == 1 :])[0].tolist()
    assert score_case(found, truth, spacing, 3, tolerance).surface_dice == pytest.approx(theirs)


def test_surface_dice_of_empty_classes_and_at_the_tolerance():
    assert score_case(box(3), box(3, 2), None, 4, 100).surface_dice == (1, 0, None)
    assert score_case(box(5), box(3), [np.float32(1.1)] * 3, 2, 2.2).surface_dice == (1,)


@pytest.mark.parametrize(
    ("found", "truth", "expected"),
    [
        ("##..##..#.", "##..##....", (2, 2, 1)),
        ("######....", "##..##....", (2, 1, 0)),  # one piece finds one lesion
        ("##.###....", "######....", (1, 1, 1)),
        ("############", "#...........", (1, 0, 1)),  # too little of it is the lesion
        ("##.####...", ".###..##..", (2, 2, 0)),  # both, though the second piece touches both
    ],
)
def test_lesions_are_matched_one_to_one(found, truth, expected):
    found, truth = (np.array([[[letter == "#" for letter in text]]], np.uint8) for text in (found, truth))
    (row,) = measure_case(found, truth, Grid(truth.shape), score_case(found, truth, None, 2, 1)).classes
    assert (row["lesions"], row["found"], row["false"]) == expected


@given(st.integers(0, 999), st.integers(5, 9))
def test_the_paired_test_equals_scipys_on_the_patients(seed, count):
    first, second = np.random.default_rng(seed).random((2, count, 3, 2))  # three cases each, of two classes
    ours = paired._difference(first.reshape(-1, 2), second.reshape(-1, 2), np.arange(count).repeat(3))
    gains = (first - second).mean((1, 2))
    theirs = stats.permutation_test((gains,), np.mean, permutation_type="samples")
    assert (ours["difference"], ours["p"]) == pytest.approx((theirs.statistic, theirs.pvalue))


def test_many_patients_are_swapped_by_sample_and_holm_adjusts():
    first, second = np.random.default_rng(1).normal(size=(2, 60, 1))
    ours = paired._difference(first + 0.3, second, np.arange(60))
    assert ours["p"] == pytest.approx(stats.ttest_rel(first + 0.3, second).pvalue[0], abs=0.015)
    assert paired.holm([0.04, 0.01, 0.03, 0.7]) == pytest.approx([0.09, 0.04, 0.09, 0.7])


def test_intervals_cover_the_true_mean_when_a_patients_cases_are_alike():
    rng, patients = np.random.default_rng(0), np.arange(10).repeat(4)
    samples = (rng.normal(size=10).repeat(4) + rng.normal(0, 0.2, 40) for _ in range(300))
    ends = np.array([statistics.spread(sample[:, None], patients)["interval"] for sample in samples])
    assert 0.91 < np.mean((ends[:, 0] < 0) & (ends[:, 1] > 0)) < 0.98


def test_a_report_of_two_sets(cohort):
    result = fewseg.evaluate("a", "set/labels", against="b", out="a/results", tolerance=1)
    report = result.pop("report")
    assert result == fewseg.evaluate("a", "set/labels")  # nor are the report's files taken for label maps
    first, (long, node) = report["sets"][0], report["sets"][0]["classes"].values()
    dice = 2 * np.arange(1, 13) / (2 * np.arange(1, 13) + 1)
    assert (report["cases"], report["patients"], report["volume_unit"]) == (12, 6, "ml")
    assert (long["dice"]["mean"], long["dice"]["sd"]) == pytest.approx((dice.mean(), dice.std(ddof=1)))
    assert first["mean"]["dice"]["mean"] == pytest.approx(result["mean"]["dice"])
    assert (long["surface_dice"]["mean"], long["volume_error"]["mean"]) == pytest.approx((1, 9 * 0.006))
    assert long["detection"]["sensitivity_interval"] == pytest.approx([0.7575, 1], abs=1e-4)  # Wilson's, for 12 of 12
    errors = np.array([-12 * 0.006] + [0] * 11)
    assert node["limits_of_agreement"] == pytest.approx(errors.mean() + np.array([-1.96, 1.96]) * errors.std(ddof=1))
    assert [node["detection"][key] for key in ("lesions", "found", "false", "f1")] == [12, 11, 0, 22 / 23]
    assert any(note.startswith("In the truth but not in A: node in 1 case") for note in report["notes"])
    gain = report["paired"][0]
    assert gain["difference"] == pytest.approx(dice.mean() - report["sets"][1]["classes"]["1"]["dice"]["mean"])
    assert (gain["p"], gain["p_holm"], gain["interval"][0] > 0) == (2 / 64, 4 / 64, True)

    rows = rows_of("a/results/scores.csv")
    assert [float(row["dice"]) for row in rows if row["predictions"] == "a"][::2] == pytest.approx(dice)
    assert (len(rows), rows[0]["name"], rows[0]["patient"]) == (48, f"'{NAME}", "patient0")
    summary = rows_of("a/results/summary.csv")
    assert [float(summary[0][end]) for end in ("low", "high")] == long["dice"]["interval"]
    page, latex = (Path("a/results", name).read_text() for name in ("report.html", "tables.tex"))
    figure = f"{100 * dice.mean():.1f} ± {100 * dice.std(ddof=1):.1f}"
    assert figure in page and figure.replace("±", r"$\pm$") in latex
    assert "tolerance of 1 mm" in page and "tolerance of 1 mm" in latex
    assert "<script" not in page + Path("a/results/dice.svg").read_text() and r"\input" not in latex
    assert str(Path.cwd()) not in page and set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}
    assert Path("a/results/bland-altman.pdf").read_bytes().startswith(b"%PDF")


def test_only_an_unedited_report_is_replaced(put, monkeypatch):
    found, truth = put(Path("a.npy"), box(0)), put(Path("b.npy"), box(0))
    assert "nothing to score" in fewseg.evaluate(found, truth, out="out")["report"]["notes"][-1]
    fewseg.evaluate(put(found, box(2)), put(truth, box(2)), out="out")
    assert rows_of("out/scores.csv")[0]["dice"] == "1.0"
    Path("out/tables.tex").write_text("edited")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    for out, message in (("out", r"tables\.tex already exists"), ("a.npy/out", "not a folder"), ("s3://b", "machine")):
        with pytest.raises(FewsegError, match=message):
            fewseg.evaluate(truth, found, out=out)
    assert before == {path: path.read_bytes() for path in Path("out").iterdir()}


def test_cases_that_are_left_out_are_left_out_of_both_sets_and_named(cohort, put):
    Path("b/patient5_frame1.nii.gz").unlink()
    with pytest.raises(FewsegError, match=r"--against b: .*no prediction for 1 case"):
        fewseg.evaluate("a", "set/labels", against="b")
    mark(put(Path("b/patient0_frame0.nii.gz"), box(1, 9)), learnt=True)
    mark(put(Path("set/labels/patient0_frame1.nii.gz"), box(1, 8)))
    put(Path("a/stranger.nii.gz"), box(1))
    report = fewseg.evaluate("a", "set/labels", against="b", partial=True)["report"]
    assert [*report["left_out"].values()] == [
        ["patient5_frame1"],
        ["patient0_frame0"],
        ["patient0_frame1"],
        ["stranger"],
    ]
    assert [one["mean"]["dice"]["cases"] for one in report["sets"]] == [9, 9]
    assert "9 cases of 5 patients; 1 more not scored, as one of the sets has no prediction" in tables.latex(report)
    assert "no p can be below 0.0625" in report["notes"][-1]

    alone = fewseg.evaluate("b/patient0_frame0.nii.gz", "set/labels/patient0_frame0.nii.gz", tolerance=2)["report"]
    assert "1 training case." in tables.markdown(alone)
    spread = alone["sets"][0]["classes"]["1"]["dice"]
    assert (spread["mean"], spread["sd"], spread["interval"]) == (1, None, None)
    assert alone["sets"][0]["classes"]["1"]["limits_of_agreement"] is None


def test_units_are_told_and_never_mixed(put):
    for folder, length in (("found", 4), ("truth", 2)):
        put(Path(folder, "ct.nii.gz"), box(length))
        put(Path(folder, "bare.npy"), box(3 * length))
        put(Path(folder, "radiograph.nrrd"), box(length)[2], spacing=(0.5, 0.2))
    for name, unit, volume_unit, error in (("bare.npy", "voxels", "voxels", 54), ("radiograph.nrrd", "mm", "mm²", 0.6)):
        report = fewseg.evaluate(f"found/{name}", f"truth/{name}", tolerance=2)["report"]
        assert (report["unit"], report["volume_unit"]) == (unit, volume_unit)
        assert report["sets"][0]["classes"]["1"]["volume_error"]["mean"] == pytest.approx(error)
        assert f"tolerance of 2 {unit}" in tables.markdown(report) and "(ml)" not in tables.markdown(report)
    report = fewseg.evaluate("found", "truth", tolerance=2)["report"]
    about = report["sets"][0]["classes"]["1"]
    assert [about[key]["cases"] for key in ("dice", "surface_dice", "volume_error")] == [3, 2, 1]
    assert (about["volume_error"]["mean"], about["relative_volume_error"]["mean"]) == pytest.approx((0.108, 1))
    assert all(cases in " ".join(report["notes"]) for cases in ("1 case (bare)", "2 cases (bare, radiograph)"))


def test_slices_of_one_scan_are_one_patient_and_unlabelled_voxels_have_no_volume(put):
    for scan, number in np.ndindex(3, 3):
        truth = box(4)[2]
        truth[:, 3:] = 9
        put(Path(f"truth/hip_00{scan}_{number}.png"), truth)
        put(Path(f"found/hip_00{scan}_{number}.png"), box(6)[2])
    report = fewseg.evaluate("found", "truth", tolerance=2, not_labelled=9)["report"]
    about = report["sets"][0]["classes"]["1"]
    assert (report["patients"], about["dice"]["interval"], about["volume_error"]["mean"]) == (3, None, None)
    assert "only partly labelled" in " ".join(report["notes"])


@pytest.mark.parametrize("tolerance", [-1, float("nan"), float("inf"), "2"])
def test_a_wrong_tolerance_is_one_message(tolerance):
    with pytest.raises(FewsegError, match="--tolerance"):
        fewseg.evaluate("a", "b", tolerance=tolerance)


def test_the_command_needs_no_torch_and_without_a_folder_no_plots(cohort):
    code = "import sys; sys.modules.update(torch=None, matplotlib=None); from fewseg.cli import main; main()"
    arguments = "evaluate", "a", "set/labels", "--against", "b"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ("Dice (%) of A (a) against B (b)", "0.031", "12 cases of 6 patients"))
