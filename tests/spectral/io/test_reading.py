import zipfile

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from scipy.io import savemat
from spectral.io import envi

from fewseg import FewsegError
from fewseg.spectral import SpectralSettings, load_bins, load_mask

CUBE = np.random.default_rng(0).integers(1, 900, (11, 24, 30)).astype(np.float32) / 4
LAST = np.moveaxis(CUBE, 0, -1)
HUGE = (8, 10**6, 10**6)


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(f"entry/{name}", data=array, chunks=(2, *array.shape[1:]), compression="gzip")
        file["exposure"] = 0.5


def mat73(path, array):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["image"] = array.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def pages(path, cube):
    for plane in cube:
        tifffile.imwrite(path, plane, append=True)


STACKS = {
    "first.npy": lambda path: np.save(path, CUBE),
    "last.npy": lambda path: np.save(path, np.asfortranarray(LAST.astype(">f8"))),
    "a.npz": lambda path: np.savez_compressed(path, bins=CUBE, edges=np.arange(12)),
    "v5.mat": lambda path: savemat(path, {"image": LAST, "kV": 120, "note": "text"}),
    "v73.mat": lambda path: mat73(path, LAST),
    "a.h5": lambda path: hdf5(path, data=CUBE),
    "a.TIF": lambda path: tifffile.imwrite(path, CUBE),
    "pages.tiff": lambda path: pages(path, CUBE),
    "imagej.tif": lambda path: tifffile.imwrite(path, CUBE, imagej=True),
    "bare.tif": lambda path: tifffile.imwrite(path, CUBE, metadata=None),
    "packed.tif": lambda path: tifffile.imwrite(path, CUBE, compression="zlib"),
    "a.ome.tif": lambda path: tifffile.imwrite(path, CUBE),
    "packed.mat": lambda path: savemat(path, {"image": LAST}, do_compression=True),
    "a.nii": lambda path: nibabel.save(nibabel.Nifti1Image(LAST[:, :, None], np.eye(4)), path),
    "a.nii.gz": lambda path: nibabel.save(nibabel.Nifti1Image(LAST[:, :, None], np.eye(4)), path),
    **{f"{order}.hdr": lambda path: envi.save_image(str(path), LAST, interleave=path.stem) for order in ("bsq", "bil")},
}


@pytest.mark.parametrize("name", STACKS)
def test_every_stack_gives_the_same_bins_and_obeys_the_limit(tmp_path, name):
    STACKS[name](tmp_path / name)
    assert np.array_equal(load_bins(tmp_path / name).values, CUBE)
    with pytest.raises(FewsegError, match="too large"):
        load_bins(tmp_path / name, limit=CUBE.nbytes - 1)


def test_numbered_files_go_in_their_order_and_others_as_given(tmp_path):
    for number, plane in enumerate(CUBE, 1):
        tifffile.imwrite(tmp_path / f"bin{number}.tif", plane)
    (tmp_path / "LICENSE.txt").write_text("free")
    assert np.array_equal(load_bins(tmp_path).values, CUBE)
    assert np.array_equal(load_bins(sorted(tmp_path.glob("*.tif"))).values, CUBE)
    np.save(tmp_path / "low.npy", CUBE[0].astype(np.uint8))
    np.save(tmp_path / "high.npy", CUBE[1])
    assert np.array_equal(load_bins([tmp_path / "low.npy", tmp_path / "high.npy"]).values[1], CUBE[1])
    with pytest.raises(FewsegError, match="lowest energy first"):
        load_bins(tmp_path)


def test_an_ambiguous_axis_is_asked_for(tmp_path):
    np.save(path := tmp_path / "a.npy", cube := CUBE[:8, :9, :10])
    with pytest.raises(FewsegError, match="--bin-axis"):
        load_bins(path)
    assert np.array_equal(load_bins(path, settings=SpectralSettings(bin_axis="1")).values, cube.swapaxes(0, 1))
    assert load_bins(path, settings=SpectralSettings(bin_axis="none")).values.shape == (1, 8, 9, 10)
    assert load_bins(path, settings=SpectralSettings(edges=range(20, 31))).values.shape == (10, 8, 9)


def test_an_ambiguous_variable_is_asked_for(tmp_path):
    hdf5(path := tmp_path / "a.h5", counts=CUBE, flat=2 * CUBE)
    with pytest.raises(FewsegError, match=r"entry/counts.*entry/flat"):
        load_bins(path)
    with pytest.raises(FewsegError, match="Did you mean 'entry/flat'"):
        load_bins(f"{path}:entry/flot")
    bins = load_bins(path, f"{path}:/entry/flat", SpectralSettings(variable="entry/counts"))
    assert np.array_equal(bins.air, 2 * bins.values)


def test_a_table_of_pixels_is_folded_as_matlab_counts(tmp_path):
    savemat(path := tmp_path / "a.mat", {"Z": LAST.reshape(-1, 11, order="F")})
    with pytest.raises(FewsegError, match="--shape"):
        load_bins(path)
    assert np.array_equal(load_bins(path, settings=SpectralSettings(shape="24,30")).values, CUBE)
    savemat(path, {"BW": (CUBE[0] > 99).reshape(-1, 1, order="F")})
    assert np.array_equal(load_mask(path, (24, 30)), CUBE[0] > 99)


def test_envi_gives_its_no_data_value(tmp_path):
    envi.save_image(str(tmp_path / "a.hdr"), LAST, metadata={"data ignore value": -9999})
    assert load_bins(tmp_path / "a.img").no_data == load_bins(sorted(tmp_path.iterdir())).no_data == -9999


def huge_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", HUGE, "f4", chunks=(1, 99, 99))


def huge_npy(file):
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": HUGE})


def huge(path):
    """A few bytes whose header claims terabytes."""
    if path.suffix == ".h5":
        huge_hdf5(path)
    elif path.suffix == ".npy":
        with path.open("wb") as file:
            huge_npy(file)
    elif path.suffix == ".npz":
        with zipfile.ZipFile(path, "w") as archive, archive.open("bins.npy", "w") as file:
            huge_npy(file)
    elif path.suffix == ".nii":
        header = nibabel.Nifti1Header()
        header.set_data_shape((30_000, 30_000, 30_000, 8))
        header["vox_offset"] = 352
        path.write_bytes(header.binaryblock + bytes(4))
    elif path.suffix == ".tif":
        tifffile.imwrite(path, CUBE[0], metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:
            for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages.first.tags[name].overwrite(10**6, dtype="I")
    elif path.suffix == ".mat":
        savemat(path, {"image": LAST})
        path.write_bytes(path.read_bytes().replace(np.int32(LAST.shape).tobytes(), np.int32(HUGE).tobytes()))
    else:
        envi.save_image(str(path), LAST)
        path.write_text(path.read_text().replace("lines = 24", "lines = 9000000000"))


@pytest.mark.parametrize("suffix", ["h5", "npy", "npz", "nii", "tif", "mat", "hdr"])
def test_a_header_that_claims_terabytes_is_refused(tmp_path, suffix):
    huge(path := tmp_path / f"a.{suffix}")
    with pytest.raises(FewsegError, match=rf"a\.{suffix}.*(limit is 8,192 MB|shorter than (the|its) header says)"):
        load_bins(path)


@pytest.mark.parametrize("name", STACKS)
def test_a_file_that_is_cut_short_never_passes_for_fewer_bins(tmp_path, name):
    STACKS[name](tmp_path / name)
    data = tmp_path / name.replace(".hdr", ".img")
    whole = data.read_bytes()
    for share in (0, 0.01, 0.1, 0.5, 0.9):
        data.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(FewsegError, match=f"^Cannot read .*{name}: [^\n]+$"):
            load_bins(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.nii.gz", "packed.mat", "packed.tif"])
def test_changed_bytes_are_noticed_where_the_format_has_a_checksum(tmp_path, name):
    STACKS[name](path := tmp_path / name)
    whole = path.read_bytes()
    for place in (len(whole) // 2, len(whole) * 7 // 10, len(whole) * 9 // 10):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x5A]) + whole[place + 1 :])
        with pytest.raises(FewsegError, match=name):
            load_bins(path)


def test_a_tiff_may_have_a_thumbnail_but_no_page_of_another_size(tmp_path):
    pages(path := tmp_path / "a.tif", CUBE)
    tifffile.imwrite(path, CUBE[0, :5, :7], append=True, subfiletype=1)
    assert np.array_equal(load_bins(path).values, CUBE)
    tifffile.imwrite(path, CUBE[0, :23], append=True)
    with pytest.raises(FewsegError, match=r"shaped \(24, 30\) and \(23, 30\)"):
        load_bins(path)


def test_an_upload_may_not_draw_on_other_files(tmp_path):
    CUBE.tofile(tmp_path / "raw")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", CUBE.shape, "f4", external=[(str(tmp_path / "raw"), 0, CUBE.nbytes)])
    assert np.array_equal(load_bins(tmp_path / "a.h5").values, CUBE)
    with pytest.raises(FewsegError, match="other files"):
        load_bins(tmp_path / "a.h5", limit=10**6)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "a.h5", "a.tif", "a.nii.gz", "a.hdr", "a.csv", "a.doc"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"not an image")
    with pytest.raises(FewsegError, match=name):
        load_bins(tmp_path / name)


def test_pickles_and_unfitting_masks_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", CUBE.astype(object))
    with pytest.raises(FewsegError, match="Cannot read"):
        load_bins(tmp_path / "a.npy")
    with pytest.raises(FewsegError, match="own grid"):
        load_mask(np.ones((30, 24)), (24, 30))
    with pytest.raises(FewsegError, match="whole numbers"):
        load_mask(CUBE[0], (24, 30))


def test_envi_bad_bands_are_left_out_of_the_bins_and_the_air_scan(tmp_path):
    good = np.arange(len(CUBE)) % 4 != 1
    envi.save_image(str(tmp_path / "a.hdr"), LAST, metadata={"bbl": good.astype(int).tolist()})
    np.save(tmp_path / "air.npy", 2 * CUBE)
    bins = load_bins(tmp_path / "a.hdr", air=tmp_path / "air.npy")
    assert np.array_equal([bins.values, bins.air], [CUBE[good], 2 * CUBE[good]])


def test_stated_gains_and_marks_of_no_data_are_applied(tmp_path):
    gains, mark = np.arange(1, len(CUBE) + 1), CUBE[0, 0, 0]
    marked = np.where(mark == CUBE, np.nan, CUBE)
    envi.save_image(str(tmp_path / "a.hdr"), LAST, metadata={"data gain values": gains, "data ignore value": mark})
    assert np.array_equal(load_bins(tmp_path / "a.hdr").values, (marked.T * gains).T, equal_nan=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=CUBE).attrs.update({"_FillValue": mark, "scale_factor": 2, "add_offset": 1})
    assert np.array_equal(load_bins(tmp_path / "a.h5").values, 2 * marked + 1, equal_nan=True)
