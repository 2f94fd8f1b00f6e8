import gzip
import io
import tempfile

import h5py
import nibabel
import numpy as np
import pytest
from PIL import Image

from fewseg import FewsegError
from fewseg.platform.ui import uploads
from fewseg.spectral.settings import SpectralSettings
from tests.imaging.conftest import put_series  # noqa: F401

COLOURED = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def sent(name, contents):
    file = io.BytesIO(contents)
    file.name = name
    return file


def saved(name, array, save=np.save):
    file = sent(name, b"")
    save(file, array)
    return file


def save_png(file, array):
    Image.fromarray(array).save(file, "PNG")


@pytest.fixture(autouse=True)
def _leaves_nothing(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert not list(scratch.iterdir())


def test_a_scan_is_limited_by_its_unpacked_size():
    header = nibabel.Nifti1Header()
    header.set_data_shape((512, 512, 1025))
    header["vox_offset"] = 352
    with pytest.raises(FewsegError, match=r"^Cannot read big\.nii\.gz: .* 268,435,456"):
        uploads.read_upload([sent("big.nii.gz", gzip.compress(header.binaryblock + bytes(4)))], 1)


def test_bins_are_limited_as_sent_and_unpacked(monkeypatch):
    monkeypatch.setattr(uploads, "MAX_MB", 1)
    blank = np.zeros((4, 512, 512), np.float32)
    with pytest.raises(FewsegError, match=r"^bins\.npz is too large: 4 MB unpacked"):
        uploads.read_spectral([saved("bins.npz", blank, np.savez_compressed)], [], [], SpectralSettings())
    with pytest.raises(FewsegError, match="These files have 4 MB"):
        uploads.read_spectral([saved("bins.npy", blank)], [], [], SpectralSettings())


@pytest.mark.parametrize("kind", ["mha", "nrrd", "h5"])
def test_a_scan_may_not_draw_on_other_files(kind, tmp_path):
    other = tmp_path / "other.raw"
    other.write_bytes(bytes(64))
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.create_dataset("image", (4, 4, 4), "u1", external=[(other, 0, 64)])
    contents = {
        "mha": f"NDims = 3\nDimSize = 4 4 4\nElementType = MET_UCHAR\nElementDataFile = {other}\n".encode(),
        "nrrd": f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 4 4\nencoding: raw\ndata file: {other}\n".encode(),
        "h5": (tmp_path / "scan.h5").read_bytes(),
    }
    with pytest.raises(FewsegError, match=f"^scan.{kind} keeps its voxels in other files"):
        uploads.read_upload([sent(f"scan.{kind}", contents[kind])], 1)


@pytest.mark.parametrize("suffix", [".mha", ".nrrd"])
def test_a_scan_in_one_file_is_read(suffix, tmp_path):
    import SimpleITK as sitk

    voxels = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
    sitk.WriteImage(sitk.GetImageFromArray(voxels), tmp_path / f"scan{suffix}", useCompression=True)
    scan = uploads.read_upload([sent(f"../../scan{suffix}", (tmp_path / f"scan{suffix}").read_bytes())], 1)
    assert np.array_equal(scan.array[0], voxels)


def test_each_series_has_a_name_of_its_own_that_is_not_the_patient_s(put_series, tmp_path):  # noqa: F811
    folders = [put_series(tmp_path / name, np.zeros((3, 4, 4), np.int16), patient="Doe") for name in "ab"]
    read = [
        uploads.open_upload([sent(one.name, one.read_bytes()) for one in folder.iterdir()], 1) for folder in folders
    ]
    names = {upload.label_name("pict") for upload in read}
    assert len(names) == 2 and "Doe" not in str(names)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([sent("a.nii", b"")], "^a.nii is empty"),
        ([sent("notes.docx", b"words")], "^Cannot read notes.docx: it is not a scan"),
        ([sent("a.mha", b"ObjectType = Image\nNDi")], "^Cannot read a.mha: its header is damaged"),
        ([saved("a.png", COLOURED, save_png)], "^a.png is in colour, .* Save it as greyscale"),
        ([saved("a.npy", np.ones((4, 4)))] * 2, "^a.npy was sent twice"),
        ([saved(name, np.ones((4, 4))) for name in ("a.npy", "b.npy")], "hold 2 scans"),
    ],
)
def test_a_bad_upload_is_named_with_its_cause(files, cause):
    with pytest.raises(FewsegError, match=cause):
        uploads.read_upload(files, 1)
