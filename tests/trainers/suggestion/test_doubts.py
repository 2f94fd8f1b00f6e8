import json
import shutil

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import fewseg
from fewseg.cli import app
from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers.inference.model import Model
from fewseg.trainers.suggestion.doubts import choose
from tests.trainers.jobs import tiny_spec, train


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("suggest") / "data", cases=9, labelled=5, shape=(8, 32, 32))


@pytest.fixture(scope="module")
def model(data):
    return train(tiny_spec(data, "supervised", steps=60, ema__decay=0.8), data.parent / "run")[0]["model"]


def names(result):
    return [row["name"] for row in result["cases"]]


def chosen(uncertainty, places, known, count, patients=None):
    patients = patients or [str(index) for index in range(len(places))]
    return [choice.index for choice in choose(np.array(uncertainty), np.array(places)[:, None], patients, known, count)]


def test_of_equally_new_scans_the_uncertain_comes_first():
    assert chosen([0.1, 0.2, 0.5], [0.0, -1, 1], 1, 2) == [2, 1]


def test_a_scan_like_a_labelled_or_a_chosen_one_waits():
    assert chosen([0, 0.9, 0.6, 0.59, 0.3], [0.0, 0.01, 5, 5.01, -4], 1, 2) == [2, 4]


def test_another_patient_comes_before_a_second_scan_of_one():
    assert chosen([0, 0.9, 0.2], [0.0, 5, 1], 1, 2, ["a", "a", "b"]) == [2, 1]


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(-5, 5) | st.just(np.nan)), min_size=2, max_size=9), st.data())
def test_every_unlabelled_scan_is_chosen_once(scans, data):
    known = data.draw(st.integers(0, len(scans) - 1))
    uncertainty, places = zip(*scans, strict=True)
    assert sorted(chosen(uncertainty, places, known, len(scans) - known)) == list(range(known, len(scans)))


def test_names_unlabelled_scans_and_writes_their_drafts(data, model, tmp_path):
    before = sorted(data.rglob("*"))
    run = CliRunner().invoke(app, ["suggest", model, str(data), "--count", "3", "--out", str(tmp_path), "--json"])
    result, loaded = json.loads(run.stdout), Model.load(model)
    assert len(set(names(result)) & {f"synthetic_00{number}" for number in range(6, 10)}) == 3
    for row in result["cases"]:
        scan, draft = read_scan(row["image"]), read_scan(row["draft"])
        assert draft.grid == scan.grid and draft.array.any() and 0 < row["uncertainty"] < 1
        assert row["plane"] == "axial" and 0 < len(row["slices"]) == len(row["positions"])
        assert (draft.array[0] == loaded.classes.decode(loaded.segment(scan).labels)).all()
    assert "model-labelled" in (tmp_path / "README.txt").read_text()
    assert sorted(data.rglob("*")) == before
    assert names(fewseg.suggest(model, data, 2)) == names(result)[:2]


def test_hidden_labels_are_candidates_and_held_out_scans_never(data, model, tmp_path):
    found = names(fewseg.suggest(model, data, 6, labelled=2))
    assert not set(found) & set(open_dataset(data).split()["validation"])
    shutil.copytree(data, tmp_path / "all", ignore=lambda _, files: [name for name in files if name[12:13] > "5"])
    assert set(names(fewseg.suggest(model, tmp_path / "all", 2))) == {name for name in found if name[-1] <= "5"}


def test_scans_with_no_label_at_all_can_be_ranked(data, model, tmp_path):
    shutil.copytree(data / "images", tmp_path / "new" / "images")
    assert fewseg.suggest(model, tmp_path / "new", 2)["candidates"] == 9


def test_scans_of_another_kind_or_look_are_reported(data, model, tmp_path):
    images = shutil.copytree(data, tmp_path / "mixed") / "images"
    rng = np.random.default_rng(0)
    noise = np.where(rng.random((40, 40, 40)) < 0.05, -1000, rng.normal(0, 100, (40, 40, 40)))
    nibabel.save(nibabel.Nifti1Image(noise, np.diag([4, 4, 4, 1])), images / "noise.nii.gz")
    nibabel.save(nibabel.Nifti1Image(np.abs(noise), np.diag([4, 4, 4, 1])), images / "mri.nii.gz")
    result = fewseg.suggest(model, images.parent, 4)
    causes = {row["name"]: row["cause"] for row in result["intruders"]}
    assert causes.keys() == {"noise", "mri"} and "Hounsfield" in causes["mri"] and "looks unlike" in causes["noise"]
    assert all(name.startswith("synthetic") for name in names(result))


@pytest.mark.parametrize("count", [0, 5])
def test_the_count_must_fit(data, model, count):
    with pytest.raises(FewsegError, match="4 unlabelled training scans"):
        fewseg.suggest(model, data, count)


def test_drafts_go_neither_into_the_data_nor_over_other_files(data, model, tmp_path):
    (tmp_path / "link").symlink_to(data / "labels")
    for out in (data / "labels", data / "images" / "drafts", tmp_path / "link"):
        with pytest.raises(FewsegError, match="part of the data set"):
            fewseg.suggest(model, data, 1, out=out)
    with pytest.raises(FewsegError, match="not an empty folder"):
        fewseg.suggest(model, data, 1, out=tmp_path)
