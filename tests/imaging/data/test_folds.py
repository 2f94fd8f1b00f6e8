"""Each labelled patient is scored by exactly one fold, which sees nothing else of them."""

import pytest

from fewseg import FewsegError
from fewseg.files import csv_text
from fewseg.imaging.data.dataset import DataSettings, open_dataset
from fewseg.imaging.data.folds import advised_folds
from fewseg.settings import validated


@pytest.fixture
def write(tmp_path, put, volume):
    """Patients with two labelled scans and an unlabelled one each, and two patients without a label."""

    def make(labelled):
        for patient in range(labelled + 2):
            for frame in range(3):
                image, labels = volume(3 * patient + frame)
                put(tmp_path / "images" / f"patient{patient:02}_frame{frame}.npy", image)
                if patient < labelled and frame < 2:
                    put(tmp_path / "labels" / f"patient{patient:02}_frame{frame}.npy", labels)
        return tmp_path

    return make


def opened(path, learnt=(), **settings):
    return open_dataset(path, DataSettings(**settings), learnt=learnt)


def patients(*parts):
    return {case.patient for part in parts for case in part}


def manifest(folder, splits):
    """Gives the first scan of each patient a split; a pair names whose scan stands there instead."""
    rows = []
    for number, split in enumerate(splits):
        split, owner = split if isinstance(split, tuple) else (split, number)
        name = f"patient{owner:02}_frame0.npy"
        image = folder / f"copy{number}.npy"
        image.write_bytes((folder / "images" / name).read_bytes())
        rows.append({"image": image.name, "label": f"labels/{name}", "patient": f"p{number}", "split": split})
    (folder / "manifest.csv").write_text(csv_text(rows))
    return folder / "manifest.csv"


@pytest.mark.parametrize(("labelled", "folds"), [(2, 2), (5, 5), (12, 5)])
def test_the_folds_share_out_every_labelled_patient(write, labelled, folds):
    path = write(labelled)
    before = opened(path).split()
    whole, scored = opened(path, folds=folds), []
    assert (whole.problems, whole.labelled_patients, whole.held_out, whole.test) == ([], labelled, False, ())
    assert len(whole.unlabelled) == labelled + 6
    for fold in range(1, folds + 1):
        dataset = opened(path, folds=folds, fold=fold)
        assert patients(dataset.test).isdisjoint(patients(dataset.labelled, dataset.unlabelled, dataset.validation))
        assert {*dataset.labelled, *dataset.test} == set(whole.labelled)
        assert len(patients(dataset.test)) in (labelled // folds, labelled // folds + 1)
        assert open_dataset(path, split=dataset.split()).fingerprint == dataset.fingerprint, "as on resuming"
        scored += dataset.test
    assert sorted(case.name for case in scored) == sorted(case.name for case in whole.labelled)
    assert opened(path).split() == before


@pytest.mark.parametrize("asked", [{"labelled": 3}, {"test": 2}, {"validation": 3}])
def test_whoever_the_user_holds_out_stays_so(write, asked):
    path = write(12)
    usual, whole, fold = (opened(path, **asked | more) for more in ({}, {"folds": 3}, {"folds": 3, "fold": 1}))
    kept = [part for part in ("validation", "test") if asked.keys() & {part, "labelled"}]
    assert all(whole.parts()[part] == usual.parts()[part] for part in kept)
    held = patients(*(usual.parts()[part] for part in kept))
    assert whole.labelled_patients == asked.get("labelled", 12 - len(held))
    assert held.isdisjoint(patients(fold.labelled, fold.unlabelled, fold.test))


def test_a_given_split_keeps_its_held_out_cases_and_may_not_leak_between_folds(write):
    path = write(5)
    given = manifest(path, ["train", "train", "train", "val", "test"])
    whole, fold = opened(given, folds=3), opened(given, folds=3, fold=2)
    assert [patients(part) for part in (whole.validation, whole.test, fold.validation)] == [{"p3"}, {"p4"}, {"p3"}]
    assert patients(fold.labelled, fold.test) == {"p0", "p1", "p2"}
    assert opened(manifest(path, ["train"] * 4 + ["test"]), folds=4).labelled_patients == 4
    (problem,) = opened(manifest(path, ["train", "train", ("train", 0), "val", "test"]), folds=3).problems
    assert "copy0, copy2 are copies of one image" in problem


def test_what_cannot_be_cross_validated_is_a_problem(write, put, volume):
    path = write(3)
    assert "Give --folds 3" in opened(path, folds=5).problems[0]
    whole = opened(path, folds=3)
    assert "has learnt from" in opened(path, {whole.unlabelled[0].voxels}, folds=3).problems[0]
    assert not opened(path, {whole.unlabelled[-1].voxels}, folds=3).problems
    put(path / "labels" / "patient01_frame0.npy", volume(values=(1, 2, 3))[1])
    faults = [problem for fold in (1, 2, 3) for problem in opened(path, folds=3, fold=fold).problems]
    assert len(faults) == 1 and "Class 3" in faults[0]
    for settings in ({"fold": 1}, {"folds": 2, "fold": 3}):
        with pytest.raises(FewsegError, match=r"data\.folds"):
            validated(DataSettings, settings)


@pytest.mark.parametrize(
    ("labelled", "settings", "advised"),
    [(1, {}, None), (3, {}, 3), (5, {}, 5), (5, {"labelled": 2}, 2), (5, {"folds": 5}, None), (16, {}, None)],
)
def test_folds_are_advised_while_few_patients_are_scored(write, labelled, settings, advised):
    path = write(labelled)
    assert advised_folds(opened(path, **settings), DataSettings(**settings)) == advised
    assert not (advised and opened(path, **settings, folds=advised).problems)
