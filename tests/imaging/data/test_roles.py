"""Who is held out stays so as labels are added, and slices of one scan are one patient."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import ndimage

from fewseg.imaging.data.dataset import DataSettings, open_dataset
from fewseg.imaging.data.learnt import Learnt
from fewseg.imaging.data.splits import split_patients

SIZES = st.sampled_from([None, 0, 0.1, 0.2])


@given(st.permutations(range(60)), st.lists(st.integers(1, 7), min_size=20, max_size=20), SIZES, SIZES)
@example(list(range(60)), [1] * 20, None, None)
def test_added_patients_change_no_role_and_never_shrink_training(arrivals, batches, validation, test):
    roles = {}
    for total in 2 + np.cumsum(batches):
        patients = [f"p{number}" for number in sorted(arrivals[:total])]
        split = split_patients(patients, {}, None, validation, test, roles)
        assert roles.items() <= split.drawn.items()
        assert sorted([*split.labelled, *split.validation, *split.test]) == sorted(patients)
        afresh = split_patients(patients, {}, None, validation, test)
        assert (len(split.validation), len(split.test)) == (len(afresh.validation), len(afresh.test))
        roles = split.drawn


@given(SIZES, SIZES)
def test_a_first_draw_of_more_patients_trains_on_no_fewer(validation, test):
    splits = (split_patients(list(map(str, range(total))), {}, None, validation, test) for total in range(3, 80))
    counts = [len(split.labelled) for split in splits]
    assert counts == sorted(counts)


@pytest.fixture
def label(tmp_path, put, volume):
    """Give the first `count` of 16 scans a label, and open the data set."""
    for number in range(16):
        put(tmp_path / f"data/images/c{number}.npy", volume(number)[0])

    def add(count, root=tmp_path / "data", **options):
        for number in range(count):
            put(root / f"labels/c{number}.npy", volume()[1])
        return open_dataset(root, **options)

    return add


def kept(before, after):
    return all({*before.split()[part]} <= {*after.split()[part]} for part in ("labelled", "validation", "test"))


def test_roles_stay_as_labels_are_added_and_the_data_moves(label, tmp_path):
    before = label(3)
    for count in range(4, 13):
        assert kept(before, before := label(count))
    after = label(16, (tmp_path / "data").rename(tmp_path / "moved"))
    assert kept(before, after)
    assert [len(after.labelled), len(after.validation), len(after.test)] == [11, 2, 3]


def test_the_first_labelled_patients_stay_the_first(label):
    few = DataSettings(labelled=3)
    assert label(5, settings=few).labelled == label(16, settings=few).labelled


def test_nobody_is_held_out_whom_an_earlier_model_has_learnt_from(label, tmp_path, monkeypatch):
    learnt = Learnt().and_from(first := label(9), uses_unlabelled=False)
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path / "another machine"))
    later = label(12, learnt=learnt.scans)
    assert {*first.labelled} <= {*later.labelled}
    assert (len(later.validation), len(later.test)) == (2, 2)


def test_a_given_hold_out_that_was_learnt_from_is_refused(label, tmp_path):
    learnt = Learnt().and_from(label(2), uses_unlabelled=False)
    rows = "image,label,split\nimages/c0.npy,labels/c0.npy,train\nimages/c1.npy,labels/c1.npy,test\n"
    (manifest := tmp_path / "data/study.csv").write_text(rows)
    assert "learnt from the patients of c1" in open_dataset(manifest, learnt=learnt.scans).problems[0]


def test_a_saved_split_is_kept_whatever_was_added(label):
    saved = {"labelled": ["c0", "c1"], "unlabelled": ["c4"], "validation": ["c2"], "test": ["c3"]}
    before, after = label(4, split=saved), label(12, split=saved)
    assert (after.split(), after.fingerprint, after.problems) == (saved, before.fingerprint, [])
    assert "began with gone" in label(4, split=saved | {"test": ["gone"]}).problems[0]


def pictures(root, put, names_and_pictures):
    for name, picture in names_and_pictures:
        put(root / f"images/{name}.png", picture)
        put(root / f"labels/{name}.png", (picture > 128).astype(np.uint8))
    return open_dataset(root)


def smooth(seed, slices):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(slices, 24, 24)), 2.5, mode="wrap")
    return (255 * (field - field.min()) / np.ptp(field)).astype(np.uint8)


@pytest.mark.parametrize(
    ("form", "step"),
    [
        ("hippocampus_{scan:03}_{z}", 1),
        ("z{z}_of_{scan}", 1),
        ("{word}-{z}", 1),
        ("{through:04}", 1),
        ("{scan}_{z}", 5),
    ],
)
def test_the_slices_of_one_scan_are_one_patient(tmp_path, put, form, step):
    slices = {
        form.format(scan=scan, z=z, word="abcdef"[scan] * 3, through=12 * scan + z): (scan, volume[z])
        for scan in range(6)
        for volume in [smooth(scan, 12)]
        for z in range(0, 12, step)
    }
    dataset = pictures(tmp_path, put, ((name, picture) for name, (_, picture) in slices.items()))
    trained, held = ({slices[case.name][0] for case in part} for part in (dataset.labelled, dataset.validation))
    assert (len(trained), len(held), trained & held, dataset.test) == (4, 2, set(), ())


@pytest.mark.parametrize("form", ["benign_{number:03}", "site{site}_{rest}"])
def test_numbered_pictures_of_different_patients_stay_apart(tmp_path, put, form):
    names = (form.format(number=number, site=number % 3, rest=number // 3) for number in range(30))
    dataset = pictures(tmp_path, put, ((name, smooth(seed, 1)[0]) for seed, name in enumerate(names)))
    assert len({case.patient for part in dataset.parts().values() for case in part}) == 30
