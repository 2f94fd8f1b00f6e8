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


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3\n4,,6\n",
        "\ufeff1,5;2;3\r\n4;;6\r\n\r\n",
        "Bin 1\n1.5\t2\t3\n4\tNaN\t6",
        '"1.5","2","3"\n"4","nan","6"',
        ",0,1,2\n0,1.5,2,3\n1,4,,6\n",
        "a,b,c,\n1.5,2,3,\n4,N/A,6,\n",
        "0,1,2\n1.5,2,3\n4,,6\n",
        "# exported\n 1.5  2 3\n 4 nan 6\n",
    ],
)
def test_text_as_programs_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, newline="")
    assert np.array_equal(load_bins(tmp_path / "a.csv").values, [[[1.5, 2, 3], [4, np.nan, 6]]], equal_nan=True)


def test_a_bad_cell_does_not_pass_for_a_heading(tmp_path):
    (tmp_path / "a.csv").write_text("#DIV/0!,2,3\n4,5,6\n7,8,9\n")
    with pytest.raises(FewsegError, match="#DIV/0!"):
        load_bins(tmp_path / "a.csv")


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


def test_a_huge_array_is_refused_from_its_header(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", (8, 10**5, 10**5), "f4", chunks=(1, 99, 99))
    with pytest.raises(FewsegError, match="limit is 8,192 MB"):
        load_bins(tmp_path / "a.h5")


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
