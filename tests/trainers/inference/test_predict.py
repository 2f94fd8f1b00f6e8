"""`predict` holds back what cannot fit, says what it removed, and can be repeated."""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest

import fewseg
from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.data.profile import Profile
from fewseg.imaging.data.traits import traits_of
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.io.labels import read_label
from fewseg.platform.answering import answer
from fewseg.trainers.inference import out_folder
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.references import References
from fewseg.trainers.networks.unet import UNetOptions
from tests.imaging.io.rtstruct.series import oblique_series
from tests.trainers.data.test_sampling import plan_for
from tests.trainers.inference.test_inference import CLASSES, RUNTIME, Threshold
from tests.trainers.machines import pretend_machine

GRID = Grid.plain((16, 16, 16), (1, 1, 1))


def ct(side=6):
    image = np.random.default_rng(side).normal(-1000, 10, GRID.shape).astype(np.float32)
    image[1:15, 1:15, 1:15] += 1000
    image[2 : 2 + side, 2:8, 2:8] = 900
    return image


PLAN = plan_for((16, 16, 16), windows=((0, 1000),), one_piece=(1,))
PROFILE, ONE_SIDE = Profile.of([traits_of(Scan(ct()[None], GRID))]), References(presence=(1, 0))
MODEL = Model(Threshold(), UNetOptions(), PLAN, CLASSES, {}, RUNTIME, PROFILE, references=ONE_SIDE)
OTHER = replace(MODEL, plan=PLAN.model_copy(update={"one_piece": ()}))


def save(path, image):
    path.parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(image.T, np.eye(4)), path)


@pytest.fixture
def scans(tmp_path):
    for side in (3, 4, 5, 6):
        save(tmp_path / f"images/s{side}.nii.gz", ct(side))
    return tmp_path / "images"


def table(out):
    (path,) = out.glob("*.csv")
    rows = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    return [(row["case"], int(row["voxels"])) for row in rows if row["value"] == "7"]


WHOLE = [(f"s{side}", 36 * side) for side in (3, 4, 5, 6)]


def test_a_scan_that_cannot_fit_is_held_back_and_the_rest_are_labelled(scans, tmp_path):
    save(scans / "raw.nii.gz", ct() + 1024)
    result = fewseg.predict(MODEL, scans, out := tmp_path / "out")
    held, *others = result["cases"]
    assert (held["case"], held["output"], len(result["failed"])) == ("raw", None, 1)
    assert "Hounsfield" in held["flags"][0] and "--force" in held["flags"][0]
    assert (held["estimated_dice"], held["classes"]) == (0, [])
    assert [(case["output"], case["flags"]) for case in others] == [(str(out / f"{n}.nii.gz"), []) for n, _ in WHOLE]
    assert sorted(map(str, out.iterdir())) == result["outputs"]
    forced = fewseg.predict(MODEL, scans, out, force=True)
    assert forced["failed"] == [] and "Hounsfield" in forced["cases"][0]["flags"][0]


def test_in_memory_and_served_scans_are_held_back_too():
    request = {"image": ct() + 1024, "spacing": (1, 1, 1)}
    for label in (lambda **more: MODEL.predict(**request, **more), lambda **more: answer(MODEL, request | more)):
        with pytest.raises(fewseg.FewsegError, match="Hounsfield"):
            label()
        assert label(force=True).shape == GRID.shape


def test_a_model_of_format_1_is_checked_by_its_plan(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/model", tmp_path / "model")
    record = json.loads((folder / "model.json").read_text())
    record["plan"] |= {"windows": [[-160, 240]], "spacing": [1, 1]}
    (folder / "model.json").write_text(json.dumps(record))
    model = Model.load(folder)
    assert model.predict(ct(), spacing=(1, 1, 1)).shape == GRID.shape
    for image, mm, cause in ((ct() + 1024, 1, "Hounsfield"), (ct(), 0.001, "metres")):
        with pytest.raises(fewseg.FewsegError, match=cause):
            model.predict(image, spacing=(mm,) * 3)


@pytest.mark.parametrize(("labels", "cleaned"), [({}, (1,)), ({"sparse": True}, ()), ({"not_labelled": 9}, ())])
def test_a_model_of_format_1_cleans_by_no_shape_that_it_took_from_partial_labels(labels, cleaned, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/model", tmp_path / "model")
    record = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(record | {"classes": record["classes"] | labels}))
    assert Model.load(folder).plan.one_piece == cleaned


def test_what_cleaning_removed_is_flagged_in_ml(tmp_path):
    image = ct()
    image[12:14, 12:14, 12:14] = 900
    save(tmp_path / "a.nii", image)
    flags = fewseg.predict(MODEL, tmp_path / "a.nii", tmp_path / "out")["cases"][0]["flags"]
    assert flags == ["Cleaning removed 1 small or doubtful piece of =left: 0.008 ml."]


def test_a_spacing_that_had_to_be_assumed_is_flagged(tmp_path):
    np.save(tmp_path / "a.npy", ct())
    (case,) = fewseg.predict(MODEL, tmp_path / "a.npy", tmp_path / "out")["cases"]
    assert case["output"] and "states no spacing" in case["flags"][0]


@pytest.mark.parametrize("published", range(5))
def test_repeating_a_stopped_command_finishes_it(scans, tmp_path, monkeypatch, published):
    def publish(draft, path, left=iter(range(published)), real=out_folder._publish):  # noqa: B008
        if next(left, None) is None:
            raise KeyboardInterrupt
        real(draft, path)

    options = {"out": tmp_path / "out", "volumes": True, "uncertainty": True}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(out_folder, "_publish", publish)
        fewseg.predict(MODEL, scans, **options)
    result = fewseg.predict(MODEL, scans, **options)
    assert (len(result["outputs"]), len(result["extras"]), result["failed"]) == (4, 5, [])
    assert table(tmp_path / "out") == WHOLE
    monkeypatch.setattr(Model, "segment", None)
    assert fewseg.predict(MODEL, scans, **options) == result


def test_more_scans_and_more_files_can_be_added(scans, tmp_path):
    fewseg.predict(MODEL, scans / "s3.nii.gz", out := tmp_path / "out", volumes=True)
    result = fewseg.predict(MODEL, scans, out, volumes=True, probabilities=True)
    assert (result["failed"], table(out), len(list(out.iterdir()))) == ([], WHOLE, 9)


def test_other_work_is_neither_overwritten_nor_taken_for_done(scans, tmp_path):
    fewseg.predict(MODEL, scans, out := tmp_path / "out")
    save(out / "s3.nii.gz", np.ones(GRID.shape, np.uint8))
    save(scans / "s4.nii.gz", ct(7))
    save(scans / "s5.nii.gz", ct(5))  # the same scan, saved again
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert [bool(case["output"]) for case in fewseg.predict(MODEL, scans, out)["cases"]] == [False, False, True, True]
    assert fewseg.predict(OTHER, scans, out)["outputs"] == fewseg.predict(MODEL, scans, out, tta=False)["outputs"] == []
    assert {path: path.read_bytes() for path in out.iterdir()} == before


@pytest.mark.parametrize(("second", "outputs"), [(MODEL, 8), (OTHER, 4)])
def test_two_commands_at_once_overwrite_nothing(scans, tmp_path, second, outputs):
    def run(model):
        return fewseg.predict(replace(model), scans, tmp_path / "out", uncertainty=True)["outputs"]

    with ThreadPoolExecutor(2) as pool:
        ours, theirs = pool.map(run, [MODEL, second])
    assert (len(ours + theirs), len({*ours, *theirs}), len(list((tmp_path / "out").iterdir()))) == (outputs, 4, 8)


def test_predictions_among_the_labels_are_not_labels(scans, tmp_path):
    save(tmp_path / "labels/s3.nii.gz", (ct(3) > 500).astype(np.uint8))
    fewseg.predict(MODEL, scans, tmp_path / "labels")
    split = {"labelled": ["s3"], "unlabelled": ["s4", "s5", "s6"], "validation": ["s3"], "test": []}
    assert open_dataset(tmp_path).split() == split


def test_an_rtstruct_holds_the_label_map_and_is_known_as_a_prediction(tmp_path, scans):
    series = oblique_series(tmp_path / "data/images/a", ct().astype(np.int16), spacing=(1, 1, 1))
    result = fewseg.predict(MODEL, [series, min(scans.iterdir())], tmp_path / "out", rtstruct=True)
    (plain,), (contours,) = result["outputs"], result["extras"]
    assert "Leave out --rtstruct" in result["failed"][0]["error"]
    label = read_label(plain)
    assert label.array.any() and np.array_equal(read_label(contours, label.grid).array, label.array)
    (tmp_path / "data/labels").mkdir()
    shutil.copy(contours, tmp_path / "data/labels")
    assert open_dataset(tmp_path / "data").model_labelled == ("a",)


def test_the_device_can_be_chosen(scans, tmp_path, monkeypatch):
    folder = Path(__file__).parents[1] / "stored/format-1/model"
    pretend_machine(monkeypatch, tmp_path, [8.6], 580, "13.0")  # whose GPU fails at any use
    assert fewseg.predict(folder, scans, tmp_path / "out", device="cpu", force=True)["outputs"]
    with pytest.raises(fewseg.FewsegError, match="has its device already"):
        fewseg.predict(fewseg.load_model(folder, "cpu"), scans, tmp_path / "out", device="cuda")
    with pytest.raises(fewseg.FewsegError, match="Unknown device 'gpu'"):
        fewseg.predict(folder, scans, tmp_path / "out", device="gpu")
    monkeypatch.undo()
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(fewseg.FewsegError, match="The device is 'cuda'"):
        fewseg.predict(folder, scans, tmp_path / "out", device="cuda")
