"""Damaged files and caches end in one message or in the right result, never in another."""

import gzip
import json
import os
import struct
import zlib

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image
from pydicom import uid

import fewseg
from fewseg import FewsegError
from fewseg.files import home
from fewseg.imaging.data.dataset import open_dataset, read_case
from fewseg.imaging.io.reading import find_scans, read_scan
from fewseg.imaging.planning.plan import PlanSettings
from fewseg.imaging.planning.planner import make_plan

IMAGE = np.random.default_rng(0).integers(0, 200, (5, 40, 40), np.int16)


def refusals(path, file, damaged):
    """How many of the `damaged` contents of `file` are refused. The others must read as the whole file does."""
    whole, count = read_scan(path).array, 0
    for data in damaged:
        file.write_bytes(data)
        try:
            assert np.array_equal(read_scan(path).array, whole)
        except FewsegError as error:
            assert path.name in str(error)
            count += 1
    return count


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".tif", ".png", ".h5"])
def test_a_flipped_bit_in_compressed_voxels_never_gives_other_voxels(tmp_path, put, suffix):
    path = file = tmp_path / f"a{suffix}"
    if suffix == ".h5":
        with h5py.File(path, "w") as store:
            store.create_dataset("image", data=IMAGE, compression=4, chunks=IMAGE.shape)
    elif suffix in (".nii.gz", ".png", ".tif"):
        put(path, IMAGE[0].view(np.uint16), **({"compression": "zlib"} if suffix == ".tif" else {}))
    else:
        sitk.WriteImage(sitk.GetImageFromArray(IMAGE), path, True)
        file = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    data = file.read_bytes()
    places = np.linspace(0.5 * len(data), len(data) - 13, 80).astype(int)
    assert refusals(path, file, (data[:i] + bytes([data[i] ^ 16]) + data[i + 1 :] for i in places)) > 70


@pytest.mark.parametrize("suffix", [".nhdr", ".mhd", ".jpg", ".bmp"])
def test_cut_voxels_are_refused(tmp_path, put, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(IMAGE[0].astype(np.uint8)).save(path) if suffix in (".jpg", ".bmp") else put(path, IMAGE)
    file = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    data = file.read_bytes()
    assert refusals(path, file, [b"", data[: len(data) // 2], data[:-9]]) == 3
    file.unlink()
    with pytest.raises(FewsegError, match=file.name):
        read_scan(path)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
@pytest.mark.parametrize("syntax", [None, uid.RLELossless, uid.JPEGLSLossless])
def test_a_cut_last_slice_neither_shortens_nor_blanks_a_series(tmp_path, put_series, syntax):
    folder = put_series(tmp_path / "ct", IMAGE, syntax=syntax)
    assert np.array_equal(read_scan(folder).array[0], IMAGE)
    last = max(folder.iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2])
    data = last.read_bytes()
    cuts = [*range(0, 900, 23), *range(900, len(data), 211), len(data) - 9]
    assert refusals(folder, last, (data[:cut] for cut in cuts)) == len(cuts)
    (item,) = find_scans([folder])
    with pytest.raises(FewsegError, match=last.name):
        read_scan(item.source)


def test_free_text_in_a_header_does_not_point_to_other_voxels(tmp_path):
    (tmp_path / "other.gz").write_bytes(gzip.compress(bytes(IMAGE.nbytes)))
    image = sitk.GetImageFromArray(IMAGE)
    for key in ("datafile", "elementdatafile"):
        image.SetMetaData(key, "other.gz")
    sitk.WriteImage(image, tmp_path / "a.mha", True)
    assert np.array_equal(read_scan(tmp_path / "a.mha").array[0], IMAGE)


def test_a_small_header_on_a_vast_stream_is_not_inflated_to_its_end(tmp_path, put):
    surplus = bytes(20_000_000)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(put(tmp_path / "a.nii", IMAGE).read_bytes() + surplus, 1))
    header = b"NDims = 2\nDimSize = 3 3\nCompressedData = True\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_bytes(header + zlib.compress(surplus, 1))
    for name in ("a.nii.gz", "a.mha"):
        with pytest.raises(FewsegError, match="far more than its header says"):
            read_scan(tmp_path / name)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


@pytest.mark.parametrize(
    "suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".npy", ".h5", ".tif", ".png", ".bmp", ".jpg", ".dcm"]
)
def test_a_header_that_claims_too_much_is_refused_for_its_size(tmp_path, put_series, suffix):
    path, side = tmp_path / f"a{suffix}", 30000
    if ".nii" in suffix:
        header = nibabel.Nifti1Header()
        header.set_data_shape((side,) * 3)
        path.write_bytes((gzip.compress if suffix == ".nii.gz" else bytes)(header.binaryblock + bytes(99)))
    elif suffix == ".nrrd":
        path.write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 30000 30000 30000\nencoding: gzip\n\nvoxels")
    elif suffix == ".mha":
        path.write_text("NDims = 3\nDimSize = 30000 30000 30000\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n0")
    elif suffix == ".npy":
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<i2", "fortran_order": False, "shape": (side,) * 3})
    elif suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("image", (side,) * 3, "i2", chunks=(8, 8, 8))
    elif suffix == ".tif":
        tifffile.imwrite(path, IMAGE[0], metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages.first.tags[tag].overwrite(2_000_000)
    elif suffix == ".png":
        size = png_chunk(b"IHDR", struct.pack(">II5B", 2_000_000, 2_000_000, 8, 0, 0, 0, 0))
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + size + png_chunk(b"IDAT", b""))
    elif suffix == ".dcm":
        header = pydicom.dcmread(next(put_series(tmp_path / "ct", IMAGE, syntax=uid.RLELossless).iterdir()))
        header.Rows = header.Columns = header.NumberOfFrames = side
        header.save_as(path)
    else:
        Image.new("L", (77, 77)).save(path)
        form, side = ("<II", 2_000_000) if suffix == ".bmp" else (">HH", 65000)
        path.write_bytes(path.read_bytes().replace(struct.pack(form, 77, 77), struct.pack(form, side, side)))
    with pytest.raises(FewsegError, match=rf"a\{suffix}: .*(between 1 and|exceeds limit|greater than file size)"):
        read_scan(path)


@pytest.fixture
def data(tmp_path, put, volume, monkeypatch):
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path / "my hôme"))
    for number, suffix in enumerate([".nii.gz", ".nrrd", ".mhd"]):
        for part, array in zip(("images", "labels"), volume(number), strict=True):
            put(tmp_path / "mes données" / part / f"cas é {number}{suffix}", array)
    return tmp_path / "mes données"


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:-40], lambda old: b"[1]", lambda old: old.replace(b"1", b"7")],
    ids=["empty", "cut", "other JSON", "other digits"],
)
def test_damaged_caches_are_made_again(data, damage):
    before = fewseg.check(data)
    files = [path for path in (home() / "cache").rglob("*") if path.is_file()]
    assert sorted(path.parent.name for path in files) == ["inspections", "plans", "sheets"]
    whole = [path.read_bytes() for path in files]
    for path in files:
        path.write_bytes(damage(path.read_bytes()))
    assert fewseg.check(data) == before
    assert [path.read_bytes() for path in files] == whole


def test_a_cache_that_cannot_be_written_costs_only_time(data):
    (home() / "cache").write_text("in the way")
    report = fewseg.check(data)
    assert (report["problems"], report["plan"]["network"], report["sheet"]) == ([], "2D", None)


def test_nothing_is_written_into_the_data(data):
    def times():  # root ignores file modes, but a folder's time shows even a file that was removed again
        return {path: path.stat().st_ctime_ns for path in [data, *data.rglob("*")]}

    before = times()
    assert fewseg.check(data)["problems"] == []
    assert fewseg.evaluate(data / "labels", data)["mean"]["dice"] == 1
    assert times() == before


def test_an_edit_of_the_voxels_behind_a_header_is_noticed(data):
    header = data / "images/cas é 2.mhd"
    voxels = header.with_suffix(".raw").rename(data / "images/voxels.raw")
    header.write_text(header.read_text().replace("cas é 2.raw", voxels.name))
    before = open_dataset(data).fingerprint
    voxels.write_bytes(voxels.read_bytes()[::-1])
    assert open_dataset(data).fingerprint != before


@pytest.mark.parametrize("part", ["image", "label"])
def test_a_file_that_changes_after_its_check_is_not_cached_as_the_old_one(data, put, volume, part):
    dataset = open_dataset(data)
    path = getattr(case := dataset.labelled[0], part).paths[0]
    os.utime(path, (1, 1))
    assert np.array_equal(read_case(case, dataset.classes)[1], volume()[1])
    put(path, volume(values=(2, 1))[1])
    with pytest.raises(FewsegError, match=f"{case.name} have changed"):
        make_plan(dataset, PlanSettings())


def test_a_plan_follows_a_change_of_dataset_json(data):
    assert make_plan(open_dataset(data), PlanSettings()).windows == (None,)
    (data / "dataset.json").write_text(json.dumps({"channel_names": {"0": "CT"}}))
    assert make_plan(open_dataset(data), PlanSettings()).windows[0]


def test_a_path_that_is_not_unicode_is_read_or_named(data):
    problems = fewseg.check(data.rename(data.with_name(os.fsdecode(b"donn\xe9es"))))["problems"]
    assert ["is not UTF-8" in problem for problem in problems] == [True, True]  # ITK's two formats; NIfTI is read
