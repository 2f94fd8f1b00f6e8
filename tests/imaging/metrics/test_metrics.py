import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from medpy.metric import binary
from scipy import ndimage

import fewseg
from fewseg.imaging.classes import IGNORE, build_table
from fewseg.imaging.metrics.scores import score_case, summarise


@given(st.integers(0, 999), st.sampled_from([1, 14]), st.tuples(*[st.floats(0.3, 8)] * 3), st.sampled_from([0.02, 2]))
def test_scores_equal_medpy(seed, depth, spacing, disagreement):
    rng = np.random.default_rng(seed)
    field, error = ndimage.gaussian_filter(rng.normal(size=(2, depth, 30, 26)), (0, 3, 3, 3))
    truth, found = (np.digitize(x, np.quantile(x, [0.4, 0.8])) for x in (field, field + disagreement * error))
    for index, ours in enumerate(score_case(found, truth, spacing, 3).classes, 1):
        masks, steps = (found.squeeze() == index, truth.squeeze() == index), spacing[depth == 1 :]
        theirs = {"dice": binary.dc(*masks), "iou": binary.jc(*masks), "recall": binary.recall(*masks)}
        theirs |= {"hd95": binary.hd95(*masks, steps), "asd": binary.asd(*masks, steps)}
        assert ours == pytest.approx(theirs | {"accuracy": np.equal(*masks).mean(), "missed": 0, "spurious": 0})


@pytest.mark.parametrize("kind", ["shifted", "far apart", "noise", "specks"])
def test_distances_of_any_length_equal_medpy(kind):
    """Each kind is left to another of the ways to find a nearest voxel."""
    shape, spacing = (30, 70, 150), (2.5, 0.7, 0.9)
    truth = np.linalg.norm(np.indices(shape).T - [15, 35, 24], axis=-1).T < 22
    chance = np.random.default_rng(0).random(shape)
    found = {"shifted": np.roll(truth, 3, 2), "far apart": np.roll(truth, 90, 2), "noise": chance < 0.3}
    found = (found | {"specks": truth | (chance < 1e-4)})[kind]
    (ours,) = score_case(found, truth, spacing, 2).classes
    theirs = binary.hd95(found, truth, spacing), binary.asd(found, truth, spacing)
    assert (ours["hd95"], ours["asd"]) == pytest.approx(theirs)


def test_missed_spurious_and_absent_classes():
    truth, found = np.zeros((2, 2, 3, 6), np.uint8)
    truth[0, 0, :3], found[0, 0, :3] = [1, 2, 0], [1, 0, 3]
    scores = summarise([("a", "a", score_case(found, truth, (2, 2, 2), 5))], build_table([1, 2, 3, 4], {}))
    rows = [[row[key] for key in ("dice", "hd95", "missed", "spurious")] for row in scores["classes"].values()]
    assert rows == [[1, 0, 0, 0], [0, 14, 1, 0], [0, 14, 0, 1], [None, None, 0, 0]]
    assert (scores["mean"]["dice"], scores["mean"]["hd95"], scores["missed"]) == pytest.approx((1 / 3, 28 / 3, 1))


def test_what_is_not_labelled_is_not_scored(volume):
    truth = volume()[1].astype(np.uint8)
    found = truth.copy()
    truth[2], found[2] = IGNORE, 1
    assert [(row["dice"], row["hd95"], row["accuracy"]) for row in score_case(found, truth, None, 3).classes] == [
        (1, None, 1)
    ] * 2


def test_evaluate_pairs_by_name_and_geometry(tmp_path, put, volume, cli):
    label = volume(values=(5, 300))[1]
    for name in "ab":
        put(tmp_path / f"truth/{name}_gt.nii.gz", label.astype(np.float32))
    put(tmp_path / "found/a.nii.gz", np.roll(label, 1, axis=0)[:, ::-1], spacing=(3, -2, 1), origin=(0, 22, 0))
    refused = cli("evaluate", tmp_path / "found", tmp_path / "truth")
    assert refused.returncode == 2
    assert "no prediction for 1 case: b_gt" in refused.stderr
    scores = json.loads(cli("evaluate", tmp_path / "found", tmp_path / "truth", "--partial", "--json").stdout)
    assert scores == fewseg.evaluate(tmp_path / "found", tmp_path / "truth", partial=True)
    assert (list(scores["classes"]), scores["unit"], scores["unscored"]) == (["5", "300"], "mm", ["b_gt"])
    assert (scores["mean"]["dice"], scores["mean"]["hd95"]) == pytest.approx((2 / 3, 3))
    in_voxels = fewseg.evaluate(tmp_path / "found/a.nii.gz", tmp_path / "truth/b_gt.nii.gz", voxels=True)
    assert (in_voxels["unit"], in_voxels["mean"]["hd95"]) == ("voxels", 1)


def test_evaluate_counts_a_value_that_the_truth_lacks(tmp_path, put, volume):
    found, truth = put(tmp_path / "a.npy", volume(values=(1, 2, 9))[1]), put(tmp_path / "b.npy", volume()[1])
    assert fewseg.evaluate(found, truth)["classes"]["9"]["spurious"] == 1
    assert fewseg.evaluate(found, truth, classes=[[1, 2]])["mean"]["dice"] == 1


def test_evaluate_needs_whole_splits_of_a_data_set(tmp_path, put, volume):
    for seed, name in enumerate("abc"):
        image, label = volume(seed)
        put(tmp_path / f"set/{name}.h5", image, label=label)
    (tmp_path / "set/train.list").write_text("a")
    (tmp_path / "set/test.list").write_text("b\nc")
    put(tmp_path / "found/b.npy", label)
    with pytest.raises(fewseg.FewsegError, match="1 case: c"):
        fewseg.evaluate(tmp_path / "found", tmp_path / "set")
    put(tmp_path / "found/c.npy", label)
    scores = fewseg.evaluate(tmp_path / "found", tmp_path / "set")
    assert (scores["mean"]["dice"], scores["unscored"]) == (1, ["a"])
    report = fewseg.evaluate(tmp_path / "found", tmp_path / "set", tolerance=0.5)["report"]
    assert (report["split"], report["left_out"]) == ("test", {})  # a whole split lacks nothing
    assert "less than a voxel in 2 cases" in " ".join(report["notes"])
    (tmp_path / "set/c.h5").write_text("damaged")
    with pytest.raises(fewseg.FewsegError, match=r"c\.h5"):
        fewseg.evaluate(tmp_path / "found", tmp_path / "set")
