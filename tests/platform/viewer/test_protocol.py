"""Labelling, through the real client."""

import hashlib
import json
import shutil
from pathlib import Path

import h5py
import nibabel
import numpy as np
import psutil
import pytest
import requests
import SimpleITK as sitk
from PIL import Image

from fewseg import FewsegError
from fewseg.imaging.classes import IGNORE
from fewseg.imaging.data.dataset import open_dataset, read_case
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.phantom import NAMES
from fewseg.platform.ui import uploads
from fewseg.platform.viewer.storing import HISTORY
from tests.imaging.conftest import put_series  # noqa: F401
from tests.imaging.io.rtstruct.series import oblique_series, square, structure_set

CLASSES = list(NAMES[1:])


def refusal(slicer, call, *args, **options):
    with pytest.raises(slicer.error) as raised:
        call(*args, **options)
    return raised.value.msg


def as_trained(data, name):
    """The scan, and each class's mask, as training reads them."""
    dataset = open_dataset(data)
    assert dataset.problems == []
    (case,) = {case for part in dataset.parts().values() for case in part if case.name == name}
    scan, indices = read_case(case, dataset.classes)
    return scan, {name: indices == index for index, name in enumerate(dataset.classes.names) if index}


def same(ours, theirs):
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_from_no_labels_to_three(served, data, segments):
    with served(data) as slicer:
        info = slicer.client.info()
        assert (info["labels"], info["models"], info["datastore"]) == ([], {}, {"total": 6, "completed": 0})
        assert not slicer.client.auth_enabled() and not slicer.client.train_status(check_if_running=True)
        assert "No training scan has a label" in refusal(slicer, slicer.train)
        assert "no model yet" in refusal(slicer, slicer.client.infer, "fewseg", "synthetic_001", {})
        names = []
        for turn in range(3):
            names.append(slicer.next_sample())
            order = CLASSES[turn:] + CLASSES[:turn]
            slicer.submit({"background": None} | {name: segments(names[-1])[name] for name in order})
        info, listed = slicer.client.info(), slicer.client.datastore()["objects"]
        assert (info["labels"], info["datastore"]["completed"]) == (CLASSES, 3)
        assert {name for name in listed if listed[name]["labels"]} == set(names)
        assert read_label(slicer.client.download_label(names[0], "final")).segments == dict(enumerate(CLASSES, 1))
        rest = [slicer.next_sample() for _ in range(4)]
        assert len({*names, *rest}) == 6 and rest[3] == rest[0]
    assert all(same(as_trained(data, name)[1], segments(name)) for name in names)


def test_a_download_is_the_file_that_its_checksum_names(served, data):
    with served(data) as slicer:
        name = slicer.next_sample("first")
        got = requests.get(f"{slicer.client.get_server_url()}/datastore/image", {"image": name}).content
        assert got == (data / "images" / slicer.sample["name"]).read_bytes()
        assert slicer.sample["checksum"] == f"SHA256:{hashlib.sha256(got).hexdigest()}"
        assert "Did you mean 'random'" in refusal(slicer, slicer.next_sample, "rondom")


def test_no_label_is_lost(served, data, drawn, segments):
    (data / "labels").mkdir()
    first = sitk.ReadImage(drawn / "labels" / "synthetic_001.nii.gz")
    sitk.WriteImage(first, data / "labels" / "synthetic_001_mask.mhd")
    with served(data) as slicer:
        assert slicer.client.info()["labels"] == ["class 1", "class 2", "class 3", "class 4"]
    with served(data, classes=CLASSES) as slicer:
        slicer.sample, slicer.volume, masks = {"id": "synthetic_001"}, first, segments("synthetic_001")
        histories = [
            Path(slicer.submit(masks | {"bladder": np.roll(masks["bladder"], by)})["history"]) for by in (1, 2)
        ]
        said = refusal(slicer, slicer.submit, masks | {"blader": masks["bladder"]})
        assert "'blader' is none of the classes" in said and str(data / HISTORY) in said
        slicer.volume = first[:16]
        assert "grids disagree" in refusal(slicer, slicer.submit, {"sacrum": masks["sacrum"][..., :16]})
    assert [path.name for path in (data / "labels").iterdir()] == ["synthetic_001.nii.gz"]
    assert np.array_equal(as_trained(data, "synthetic_001")[1]["bladder"], np.roll(masks["bladder"], 2))
    kept = [read_label(next((history / "replaced").glob("*.[mn]*"))).array == 4 for history in histories]
    assert np.array_equal(kept, [masks["bladder"], np.roll(masks["bladder"], 1)])
    assert len(list(data.glob(f"{HISTORY}/synthetic_001/*/sent.nii.gz"))) == 4
    assert open_dataset(data).label_files == (1, 5)
    assert (data / HISTORY).stat().st_mode & 0o077 == 0


def test_a_label_that_would_stop_training_is_saved_and_said_to(served, data, segments):
    with served(data, classes=CLASSES) as slicer:
        masks = segments(name := slicer.next_sample())
        said = refusal(slicer, slicer.submit, {key: mask & False for key, mask in masks.items()})
        assert "is saved as" in said and "nothing but background" in said
        assert "nothing but background" in refusal(slicer, slicer.train)
        slicer.submit(masks)
    assert same(as_trained(data, name)[1], masks)


def test_scribbles_slices_and_whole_labels_are_each_taken_for_what_they_are(served, tmp_path):
    z, y, x = np.ogrid[:24, :48, :48]
    ball = (z - 12) ** 2 * 2 + (y - 24) ** 2 + (x - 24) ** 2 < 15**2
    (images := tmp_path / "data" / "images").mkdir(parents=True)
    for seed, name in enumerate("abc"):
        voxels = np.random.default_rng(seed).normal(100 * ball, 5)
        sitk.WriteImage(sitk.GetImageFromArray(voxels), images / f"{name}.nrrd")
    stroke, around, nothing = ball & (z == 12) & (y == 24), (z == 12) & (y == 2) & (x >= 0), ball & False
    with served(images.parent, classes=["background", "ball"]) as slicer:
        assert slicer.client.info()["labels"] == ["ball", "Background"]
        notes = []
        for inside, outside in [(ball, nothing), (stroke, around), (ball & (z % 5 == 2), nothing)]:
            slicer.next_sample("first")
            notes.append(" ".join(slicer.submit({"Background": outside, "ball": inside})["notes"]))
    assert "Taken for" not in notes[0] and "Taken for scribbles" in notes[1] and "Taken for slices" in notes[2]
    dataset = open_dataset(images.parent)
    assert dataset.classes.names == ("background", "ball")
    (case,) = [case for case in (*dataset.labelled, *dataset.validation) if case.name == "b"]
    assert np.array_equal(read_case(case, dataset.classes)[1], np.select([stroke, around], [1, 0], IGNORE))
    with served(images.parent) as slicer:
        assert slicer.client.info()["labels"] == ["ball", "Background"]


def test_a_slicer_segmentation_is_cropped_layered_and_names_itself(served, data, drawn, segments):
    shutil.copy(drawn / "dataset.json", data)
    with served(data) as slicer:
        masks = segments(name := slicer.next_sample())
        layers = [masks["bladder"] + 2 * masks["left hip"], masks["sacrum"] + 2 * masks["right hip"]]
        image = sitk.GetImageFromArray(np.stack(layers, -1).astype(np.uint8), isVector=True)
        image.CopyInformation(slicer.volume)
        image = image[1:-1, 1:]
        for number, segment in enumerate(["bladder", "left hip", "sacrum", "right hip", "background_scribbles"]):
            fields = {"Name": segment, "Layer": min(number // 2, 1), "LabelValue": 1 + number % 2 + number // 4 * 2}
            for key, value in fields.items():
                image.SetMetaData(f"Segment{number}_{key}", str(value))
        sitk.WriteImage(image, path := str(slicer.folder / "tmp.seg.nrrd"))
        saved = slicer.client.save_label(name, path, params={"label_info": [{"name": "sacrum", "idx": 1}]})
    assert same(as_trained(data, name)[1], masks)
    assert read_label(saved["path"]).segments == dict(enumerate(CLASSES, 1))


def _two_headers(path, array):
    image = nibabel.Nifti1Image(array.T, np.diag([-1.0, 1, 2, 1]))
    image.set_qform(np.diag([1.0, 1, 2, 1]), 1)
    image.set_sform(None, 2)
    nibabel.save(image, path)


def _hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["image"] = array.astype(np.float16)


FORMS = {
    "images/a": None,
    "images/a.png": lambda path, array: Image.fromarray(array[2].astype(np.uint8)).save(path),
    "images/a.tif": lambda path, array: Image.fromarray(np.stack(array[1:4], -1).astype(np.uint8)).save(path),
    "images/a.h5": _hdf5,
    "images/p/a.nii": _two_headers,
    "imagesTr/a_0000.mha": lambda path, array: sitk.WriteImage(sitk.GetImageFromArray(array), path),
    "train/images/a.npy": np.save,
    "a.nrrd": lambda path, array: sitk.WriteImage(sitk.GetImageFromArray(array), path),
}


@pytest.mark.parametrize("form", FORMS)
def test_what_is_drawn_in_the_viewer_lies_on_the_same_voxels_in_training(served, tmp_path, put_series, form):  # noqa: F811
    array = np.random.default_rng(0).integers(0, 100, (5, 12, 16), np.int16)
    array[1:4, 2:7, 3:9] += 150
    (path := tmp_path / "data" / form).parent.mkdir(parents=True)
    (FORMS[form] or put_series)(path, array)
    with served(tmp_path / "data") as slicer:
        name, shown = slicer.next_sample(), sitk.GetArrayFromImage(slicer.volume)
        slicer.submit({"spot": (shown[..., 0] if shown.ndim == 4 else shown) > 120})
        assert slicer.next_sample() is None
    scan, masks = as_trained(tmp_path / "data", name)
    assert masks["spot"].any() and np.array_equal(masks["spot"], scan.array[0] > 120)


def test_the_channels_of_an_nnunet_folder_are_one_scan_before_it_has_a_label(served, tmp_path):
    (images := tmp_path / "data" / "imagesTr").mkdir(parents=True)
    for seed, name in enumerate(["a_0000", "a_0001", "b_0000", "b_0001"]):
        sitk.WriteImage(sitk.GetImageFromArray(np.random.default_rng(seed).random((4, 8, 8))), images / f"{name}.nii")
    with served(images.parent) as slicer:
        assert slicer.next_sample("first") == "a"
        saved = slicer.submit({"spot": np.pad(np.ones((2, 4, 4), bool), [(1, 1), (2, 2), (2, 2)])})
        assert (saved["path"], slicer.next_sample("first")) == (str(images.with_name("labelsTr") / "a.nii"), "b")


def test_an_uploaded_scan_replaces_none(served, data, segments):
    new = shutil.move(data / "images" / "synthetic_006.nii.gz", data.parent / "new.nii.gz")
    before = {path: path.read_bytes() for path in (data / "images").iterdir()}
    with served(data) as slicer:
        upload = slicer.client.upload_image
        assert upload(str(data / "images" / "synthetic_001.nii.gz"), "synthetic_001")["image"] == "synthetic_001"
        assert "has another scan called" in refusal(slicer, upload, str(new), "synthetic_001")
        assert "taken for a label" in refusal(slicer, upload, str(new), "synthetic_001_seg")
        assert "Include DICOM" in refusal(slicer, upload, shutil.copy(new, f"{slicer.folder}/IMG1.dcm"), "IMG1")
        slicer.sample, slicer.volume = {"id": "2: ../Head"}, sitk.ReadImage(new)
        upload(str(new), slicer.sample["id"])
        slicer.submit(segments("synthetic_006"))
    after = {path: path.read_bytes() for path in (data / "images").iterdir()}
    assert after == before | {data / "images" / "2_ .._Head.nii.gz": new.read_bytes()}
    assert same(as_trained(data, "2_ .._Head")[1], segments("synthetic_006"))


def test_only_programs_on_this_machine_are_answered(served, data, monkeypatch, assert_on_loopback):
    monkeypatch.setattr(uploads, "MAX_MB", 0.01)
    with served(data) as slicer:
        address = slicer.client.get_server_url()
        assert_on_loopback([psutil.Process()])
        for headers, status in [
            ({"Host": "localhost"}, 200),
            ({"Host": "rebound.invalid"}, 400),
            ({"Origin": "http://page.invalid"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Sec-Fetch-Site": "cross-site"}, 403),
        ]:
            assert requests.get(f"{address}/info/", headers=headers).status_code == status
        large = requests.put(f"{address}/datastore/label?image=synthetic_001", files={"label": bytes(20_000)})
        assert large.status_code == 413 and not (data / HISTORY).exists()
        for body in ("[1]", "{", json.dumps({"steps": -1})):
            assert requests.post(f"{address}/train/", body).status_code == 422


def test_nothing_outside_the_folder_is_served_or_written(served, data, drawn, segments):
    outside = shutil.move(data / "images" / "synthetic_006.nii.gz", data.parent / "outside.nii.gz")
    (data / "images" / "linked.nii.gz").symlink_to(outside)
    shutil.copytree(drawn / "labels", data.parent / "elsewhere", ignore=lambda _, names: sorted(names)[1:])
    (data / "labels").symlink_to(data.parent / "elsewhere")
    with served(data, classes=CLASSES) as slicer:
        for name in ("linked", "../../outside.nii.gz", str(outside)):
            assert requests.get(f"{slicer.client.get_server_url()}/datastore/image", {"image": name}).status_code == 404
        assert "linked" not in {slicer.next_sample("first") for _ in range(6)} | {*slicer.client.datastore()["objects"]}
        assert "leads out of" in refusal(slicer, slicer.client.download_label, "synthetic_001", "final")
        assert "leads out of" in refusal(slicer, slicer.submit, segments(slicer.sample["id"]))
        (header := slicer.folder / "label.nrrd").write_text(f"NRRD0004\ndata file: {outside}\n\n")
        assert "in other files" in refusal(slicer, slicer.client.save_label, "synthetic_002", str(header))
    assert len(list((data.parent / "elsewhere").iterdir())) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "s3://bucket/scans"}, "no folder on this machine"),
        ({"classes": ["liver", "Liver"]}, "a name of its own"),
        ({"settings": {"stepz": 3}}, "Did you mean 'steps'"),
        ({"settings": {"data.labelled": 2}}, "learns from all labels"),
        ({"model": "./nowhere"}, "no model at"),
        ({}, "CSV manifest layout"),
    ],
)
def test_a_mistake_is_refused_before_serving(served, data, options, message):
    (data / "manifest.csv").write_text("image,label\nimages/synthetic_001.nii.gz,\n")
    with pytest.raises(FewsegError, match=message), served(**{"data": data} | options):
        pass


def test_a_radiotherapy_export_is_refused(served, tmp_path):
    """A label saved beside its folders would make it another layout, in which its structure sets do not count."""
    series = oblique_series(tmp_path / "export/a", np.zeros((3, 8, 8), np.int16))
    structure_set(series / "RS.dcm", series, {"GTV": [square(1, 2, 2, 3)]})
    with pytest.raises(FewsegError, match="radiotherapy export layout"), served(data=series.parent):
        pass
