import json
import os

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fewseg import FewsegError
from fewseg.imaging.classes import IGNORE, ClassTable, build_table
from fewseg.imaging.data import inspection
from fewseg.imaging.data.dataset import DataSettings, open_dataset, read_case
from fewseg.imaging.data.splits import split_patients
from fewseg.imaging.naming import pair, patient_of


def opened(path, **settings):
    return open_dataset(path, DataSettings(**settings))


@pytest.fixture
def plain(tmp_path, put, volume):
    def make(count, values=(1, 2)):
        for number in range(count):
            for part, array in zip(("images", "labels"), volume(number, values), strict=True):
                put(tmp_path / part / f"c{number}.nii", array)
        return tmp_path

    return make


@pytest.fixture
def ssl4mis(tmp_path, put, volume):
    names = [f"patient{patient:03d}_frame0{frame}" for patient in (9, 3, 5, 1, 2) for frame in (1, 2)]
    for seed, name in enumerate(names):
        image, label = volume(seed)
        put(tmp_path / "data" / f"{name}.h5", image, label=label)
    for part, members in {"train": names[:6], "val": names[6:8], "test": names[8:]}.items():
        (tmp_path / f"{part}.list").write_text("\r\n".join(members), "utf-8-sig")
    return tmp_path


@given(st.integers(1, 300), st.data())
def test_splits_are_disjoint_and_nested(total, data):
    patients, count = [f"p{number}" for number in range(total)], data.draw(st.integers(1, total))
    usual, split = split_patients(patients, {}), split_patients(patients, {}, count)
    assert split.labelled == patients[:count]
    members = [*split.labelled, *split.validation, *split.test]
    assert len(members) == len(set(members))
    assert (split.note is None) == ((split.validation, split.test) == (usual.validation, usual.test))
    assert (split.note is None) == (count <= len(usual.labelled))


@pytest.mark.parametrize(
    ("total", "sizes"), [(2, (2, 0, 0)), (3, (2, 1, 0)), (9, (7, 2, 0)), (10, (7, 2, 1)), (500, (380, 20, 100))]
)
def test_hold_out_sizes(total, sizes):
    split = split_patients(list(map(str, range(total))), {})
    assert (len(split.labelled), len(split.validation), len(split.test)) == sizes


def test_with_two_labels_the_scores_say_what_they_rest_on(plain):
    dataset = opened(plain(2))
    assert (dataset.held_out, dataset.validation, dataset.problems) == (False, dataset.labelled, [])
    assert "training data" in dataset.basis


def test_runs_that_differ_only_in_labelled_share_a_cohort(plain):
    root = plain(10)
    two, five, other = opened(root, labelled=2), opened(root, labelled=5), opened(root, labelled=2, split_seed=1)
    assert two.cohort == five.cohort != other.cohort
    assert two.fingerprint != five.fingerprint
    with pytest.raises(FewsegError, match="only 10 patients"):
        opened(root, labelled=11)


def test_hidden_label_files_are_never_read(plain):
    root = plain(10)
    before = opened(root, labelled=2)
    for case in before.unlabelled:
        assert read_case(case, before.classes)[1] is None
        (root / "labels" / f"{case.name}.nii").write_text("scrambled")
    assert len(before.unlabelled) == 5
    assert opened(root, labelled=2) == before


def test_labels_hidden_inside_hdf5_change_nothing(ssl4mis):
    before = opened(ssl4mis, labelled=2)
    assert [case.patient for case in before.labelled] == ["patient009"] * 2 + ["patient003"] * 2
    for case in before.unlabelled:
        with h5py.File(case.image.paths[0], "r+") as file:
            file["label"][...] = 77
    assert opened(ssl4mis, labelled=2) == before
    assert 77 in opened(ssl4mis).classes.values


def test_training_cases_that_exist_only_as_slices(ssl4mis, put, volume):
    before = opened(ssl4mis)
    for seed, case in enumerate(before.labelled):
        case.image.paths[0].unlink()
        for number, (image, label) in enumerate(zip(*volume(seed), strict=True), 8):
            put(ssl4mis / "data/slices" / f"{case.name}_slice_{number}.h5", image, label=label)
    assert opened(ssl4mis).fingerprint == before.fingerprint


def test_spacings_come_from_cases_csv(ssl4mis):
    (ssl4mis / "cases.csv").write_text("case;spacing_z;spacing_y;spacing_x\npatient009_frame01;10;1,5;1,25\n")
    assert [case.grid.spacing for case in opened(ssl4mis).labelled[:2]] == [(10, 1.5, 1.25), None]
    assert "No spacing is known for patient009_frame02" in opened(ssl4mis).notes[0]


def test_a_warm_open_reads_only_what_changed(plain, put, volume, monkeypatch):
    root = plain(3)
    before, read = opened(root), []
    monkeypatch.setattr(
        inspection, "read_scan", lambda source, real=inspection.read_scan: read.append(source) or real(source)
    )
    assert (opened(root), read) == (before, [])
    path = root / "images/c1.nii"
    stamp = path.stat()
    os.utime(put(path, volume(99)[0]), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert opened(root).fingerprint != before.fingerprint
    assert [source.paths for source in read] == [(path,)]


def test_every_problem_is_listed_at_once(plain, put, volume):
    root = plain(6)
    image, label = volume()
    put(root / "labels/orphan.nii", label)
    put(root / "labels/c0.nii", label, origin=(0, 40, 0))
    put(root / "labels/c1.nii", ndimage.gaussian_filter((label > 0) * 255.0, 0.8).astype(np.uint8))
    put(root / "labels/c2.nii", label / 3)
    (root / "images/c3.nii").write_text("nothing")
    put(root / "images/c4.mha", image)
    with pytest.raises(FewsegError, match="6 problems") as caught:
        opened(root).require_sound()
    for cause in (
        "orphan.nii has no image",
        "grids disagree",
        "anti-aliased",
        "whole numbers",
        "c3.nii",
        "both case c4",
    ):
        assert cause in str(caught.value)


def test_leaks_between_given_splits_are_problems(plain, put, volume):
    root = plain(5)
    put(root / "images/c3.mha", volume(0)[0].astype(np.float32))
    put(root / "labels/c4.nii", volume(4, (1, 2, 7))[1])
    rows = ["c0.nii,labels/c0.nii,A,train", "c1.nii,labels/c1.nii,B,train", "c2.nii,labels/c2.nii,b,test"]
    rows += ["c3.mha,labels/c3.nii,C,val", "c4.nii,labels/c4.nii,D,test"]
    (root / "manifest.csv").write_text("image,label,patient,split\n" + "\n".join(f"images/{row}" for row in rows))
    assert [problem[:25] for problem in opened(root).problems[:2]] == [
        "One patient is in two spl",
        "One image is duplicated i",
    ]


def test_a_class_absent_from_training_is_a_problem(plain, put, volume):
    root = plain(3)
    put(opened(root).validation[0].label.paths[0], volume(0, (1, 2, 7))[1])
    assert "Class 7" in opened(root).problems[0]
    assert not opened(root, classes=[1, 2]).problems


def test_nothing_of_a_held_out_patient_is_trained_on(plain, put, volume):
    root = plain(3)
    for number in range(3):
        put(root / f"images/c{number}_frame2.nii", volume(10 + number)[0])
        put(root / f"images/copy{number}.mha", volume(number)[0])
    dataset = opened(root)
    assert len(dataset.unlabelled) == 4
    assert not any(
        dataset.validation[0].name[1] == case.name.removesuffix("_frame2")[-1] for case in dataset.unlabelled
    )


@pytest.mark.parametrize("pattern", ["{kind}/{split}", "{split}/{kind}"])
def test_folders_named_for_splits_are_splits(tmp_path, put, volume, pattern):
    for number, split in enumerate(["train", "train", "val", "test"]):
        for kind, array in zip(("images", "labels"), volume(number), strict=True):
            put(tmp_path / pattern.format(kind=kind, split=split) / f"{number}.nii", array)
    put(tmp_path / "unlabelled/9.nii", volume(9)[0])
    split = {"labelled": ["0", "1"], "unlabelled": ["9"], "validation": ["2"], "test": ["3"]}
    assert opened(tmp_path).split() == split


def test_the_scans_of_one_subfolder_are_one_patient(tmp_path, put, volume):
    for number, name in enumerate(["anna/1", "anna/2", "ben/1"]):
        for kind, array in zip(("images", "labels"), volume(number), strict=True):
            put(tmp_path / kind / f"{name}.nii", array)
    (tmp_path / "labels/carl.mat").touch()
    dataset = opened(tmp_path)
    assert (len(dataset.labelled), dataset.labelled_patients) == (3, 2)
    assert "labels/carl.mat" in dataset.notes[0]


def test_dicom_cases_are_grouped_by_patient_id(tmp_path, put, put_series, volume):
    for number, patient in enumerate(["Smith", "Smith", "Jones"]):
        image, label = volume(number)
        put_series(tmp_path / f"images/s{number}", image, patient=patient)
        put(tmp_path / f"labels/s{number}.nii", label)
    assert [case.patient for case in opened(tmp_path).labelled] == ["s0", "s0", "s2"]


def test_nnunet_folders_with_channels_and_an_ignore_value(tmp_path, put, volume):
    for number, name in enumerate(["imagesTr/a_0000", "imagesTr/a_0001", "imagesTs/b_0000", "imagesTs/b_0001"]):
        put(tmp_path / f"{name}.nii.gz", volume(number)[0])
    put(tmp_path / "labelsTr/a.nii.gz", volume()[1])
    about = {"channel_names": {"0": "CT", "1": "PET"}, "labels": {"background": 0, "liver": 1, "ignore": 2}}
    (tmp_path / "dataset.json").write_text(json.dumps(about))
    dataset = opened(tmp_path)
    scan, indices = read_case(dataset.labelled[0], dataset.classes)
    assert (dataset.problems, dataset.split()["unlabelled"], dataset.classes.names[1:]) == ([], ["b"], ("liver",))
    assert (len(scan.array), scan.modality, set(indices.ravel())) == (2, None, {0, 1, IGNORE})


def test_numbered_pictures_are_cases_and_binary_masks_are_one_class(tmp_path, put, volume):
    for number, value in enumerate([1, 255]):
        image, label = (array[2].astype(np.uint8) for array in volume(number, (value,)))
        put(tmp_path / f"images/x_000{number}.png", np.dstack([image, image, 255 - image]) if number else image)
        put(tmp_path / f"masks/x_000{number}_mask.png", label)
    dataset = opened(tmp_path)
    assert (dataset.problems, dataset.classes.values) == ([], (0, 1))
    read = [read_case(case, dataset.classes) for case in dataset.labelled]
    assert [(len(scan.array), indices.sum()) for scan, indices in read] == [(3, 15), (3, 15)]


def test_segments_are_matched_by_name_and_may_be_cropped(tmp_path, put, volume):
    for number, (liver, spleen) in enumerate([(1, 2), (2, 1)]):
        image, label = volume(number, (liver, spleen))
        header = {"Segment0_Name": "Liver", "Segment0_LabelValue": liver}
        header |= {"Segment1_Name": "Spleen", "Segment1_LabelValue": spleen}
        put(tmp_path / f"images/{number}.nrrd", image)
        put(tmp_path / f"labels/{number}.seg.nrrd", label[1:4, 1:8, 2:], origin=(2, 2, 3), **header)
    dataset = opened(tmp_path)
    assert dataset.classes.names[1:] == ("Liver", "Spleen")
    assert [np.array_equal(read_case(c, dataset.classes)[1], volume()[1]) for c in dataset.labelled] == [True, True]


def test_classes_can_be_picked_merged_and_left_unjudged(plain):
    root = plain(1, values=(-1, 100, 300))
    assert "data.not_labelled=-1" in opened(root).problems[0]
    dataset = opened(root, not_labelled=-1, classes={"both": [300, 100]})
    indices = read_case(dataset.labelled[0], dataset.classes)[1]
    assert indices[2, [0, 2, 5, 8], 3].tolist() == [0, IGNORE, 1, 1]
    assert ClassTable.model_validate_json(dataset.classes.model_dump_json()) == dataset.classes
    assert "not a class" in opened(root, classes=[5]).problems[0]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_unannotated_slices_are_not_labelled(plain, put, axis):
    root, label = plain(1), np.zeros((5, 12, 14), np.uint8)
    np.moveaxis(label, axis, 0)[[1, 4], 1:4, 1:4] = 1
    put(root / "labels/c0.nii", label)
    dataset = opened(root, sparse=True)
    indices = np.moveaxis(read_case(dataset.labelled[0], dataset.classes)[1], axis, 0)
    assert np.flatnonzero((indices != IGNORE).any((1, 2))).tolist() == [1, 4]
    assert IGNORE not in indices[[1, 4]]


@given(st.sets(st.integers(1, 255) | st.integers(1, 70000), min_size=1, max_size=9))
def test_values_survive_encoding(values):
    raw = np.array([[0, *values]] * 2, np.min_scalar_type(max(values))).T
    table = build_table(values, {})
    assert table.encode(raw).max() == len(values)
    assert np.array_equal(table.decode(table.encode(raw)), raw)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffImage;Label;Patient;Split\r\nimages\\c0.nii;labels\\c0.nii;A;Train\r\nimages\\c1.nii;NA;B;\r\n;;;\r\n",
        'My study\n\n"split","patient","mask","image"\ntrain, A ,labels/c0.nii, images/c0.nii\n,B,,images/c1.nii',
        "image\tlabel\tpatient\nimages/c0.nii\tlabels/c0.nii\tA\nimages/c1.nii\t\tB\n",
        "image,label,patient\rimages/c0.nii,labels/c0.nii\u200b,A\rimages/c1.nii,,B\r",
    ],
)
def test_a_manifest_as_spreadsheets_save_it(plain, text):
    (path := plain(2) / "study.csv").write_bytes(text.encode())
    dataset = opened(path)
    assert (dataset.problems, dataset.labelled[0].patient, dataset.split()["unlabelled"]) == ([], "A", ["c1"])


def test_a_misspelt_patient_column_is_refused(plain):
    (path := plain(1) / "manifest.csv").write_text("image,label,patinet\nimages/c0.nii,labels/c0.nii,A\n")
    with pytest.raises(FewsegError, match="patinet"):
        opened(path)


def test_names_show_pairs_and_patients():
    images = ["a", "img0002", "c_0000", "set6_CLINIC_1_data", "d", "d_img"]
    labels = ["a", "label0002", "c", "set6_CLINIC_1_mask_4label", "d_seg"]
    assert pair(images, labels) == dict(zip(images[:4], labels, strict=False))
    names = {"patient7_frame2": "patient7", "sub-ab_T1w": "sub-ab", "12_slice_3": "12", "ct_slice_3": "ct_slice_3"}
    assert {name: patient_of(name) for name in names} == names
    assert patient_of("hippocampus_001") == "hippocampus_001"
    assert patient_of("12-a", r"^(\d+)-") == "12"


def test_acdc_follows_the_published_protocol(shared):
    dataset = opened(shared / "acdc", labelled=7)
    assert sum(case.grid.shape[0] for case in dataset.labelled) == 136
    assert ([len(names) for names in dataset.split().values()], dataset.problems) == ([14, 126, 20, 40], [])
    assert opened(shared / "acdc", labelled=70).labelled_patients == 70
