"""fewseg's unedited label maps are never taken for a person's."""

import shutil
import time

import numpy as np
import pytest

import fewseg
from fewseg.imaging.classes import build_table
from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.data.inspection import voxel_digest
from fewseg.imaging.data.learnt import Learnt
from fewseg.imaging.data.own_output import note, origin_of
from fewseg.imaging.io.dicom_seg import write_dicom_seg
from fewseg.imaging.io.reading import find_scans, read_scan
from fewseg.imaging.io.writing import write_labels

CLASSES = build_table([1, 2], {})


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path / "home"))


def predict(image, values, out, learnt=None, write=None):
    (item,) = find_scans([image])
    scan = read_scan(item.source)
    values = values.astype(np.uint8).reshape(scan.grid.shape)
    note(origin := origin_of(values, scan.grid, voxel_digest(scan.array, scan.grid), learnt or Learnt(), item.name))
    if write:
        return write(values, item, out, CLASSES, origin.mark)
    return write_labels(values, item, out, scan.grid, CLASSES, origin.mark)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha", ".mhd", ".npy", ".h5", ".png", ".tif", ""])
def test_a_prediction_in_any_format_is_no_label_on_any_machine(tmp_path, put, put_series, volume, suffix):
    image, values = (array[2].astype(np.uint8) if suffix == ".png" else array for array in volume())
    path = put(tmp_path / f"data/images/a{suffix}", image) if suffix else put_series(tmp_path / "data/images/a", image)
    predict(path, values, tmp_path / "data/labels", write=None if suffix else write_dicom_seg)
    shutil.rmtree(tmp_path / "home")
    dataset = open_dataset(tmp_path / "data")
    assert (dataset.model_labelled, dataset.split()["unlabelled"], dataset.label_files) == (("a",), ["a"], (0, 1))


def test_a_converted_draft_is_no_label_until_it_is_edited(tmp_path, put, volume):
    image, values = volume()
    predict(put(tmp_path / "images/a.nii", image), values, tmp_path / "drafts")
    put(tmp_path / "labels/a.nrrd", values.astype(np.float32))
    assert open_dataset(tmp_path).split()["labelled"] == []
    values[0, 0, 0] = 1
    put(tmp_path / "labels/a.nrrd", values)
    assert open_dataset(tmp_path).split()["labelled"] == ["a"]


def test_an_edit_that_keeps_the_header_makes_a_label(tmp_path, put, volume):
    image, values = volume()
    path = predict(put(tmp_path / "images/a.nii", image), values, tmp_path / "labels")
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    assert open_dataset(tmp_path).split()["labelled"] == ["a"]


def test_a_label_stays_one_when_a_model_gets_it_exactly_right(tmp_path, put, volume):
    image, values = volume()
    path, label = put(tmp_path / "data/images/a.nii", image), put(tmp_path / "data/labels/a.nii", values)
    time.sleep(0.05)
    predict(path, values, tmp_path / "first")
    dataset = open_dataset(tmp_path / "data")
    assert dataset.split()["labelled"] == ["a"]
    predict(path, values, tmp_path / "second", Learnt().and_from(dataset, uses_unlabelled=False))
    put(label, values)
    assert open_dataset(tmp_path / "data").split()["labelled"] == ["a"]


def test_evaluate_leaves_out_predicted_truth_and_training_cases(tmp_path, put, volume):
    images = {name: put(tmp_path / f"data/images/{name}.nii", volume(seed)[0]) for seed, name in enumerate("abc")}
    truth, labels, out = volume()[1], tmp_path / "data/labels", tmp_path / "out"
    put(labels / "a.nii", truth)
    learnt = Learnt().and_from(open_dataset(tmp_path / "data"), uses_unlabelled=True)
    put(labels / "b.nii", truth)
    for shift, path in enumerate(images.values()):
        predict(path, np.roll(truth, shift, axis=2), out, learnt)
    shutil.copy(out / "c.nii", labels)
    for given in (labels, tmp_path / "data"):
        scores = fewseg.evaluate(out, given)
        assert (scores["learnt"], scores["model_labelled"], scores["mean"]["dice"]) == (["a"], ["c"], 0.8)
    assert fewseg.evaluate(out / "a.nii", labels / "a.nii")["learnt"] == ["a"]
    with pytest.raises(fewseg.FewsegError, match="own prediction"):
        fewseg.evaluate(out / "c.nii", labels / "c.nii")
