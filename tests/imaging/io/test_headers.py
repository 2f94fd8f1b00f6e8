"""What the header of a NIfTI, NRRD, MetaImage, TIFF or HDF5 file states is used, and the rest is unknown."""

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

import fewseg
from fewseg import FewsegError
from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.io.in_memory import read_in_memory
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import Source, find_scans, read_scan
from fewseg.imaging.io.writing import write_labels, write_maps

VOXELS = np.random.default_rng(0).integers(0, 200, (5, 6, 7), np.uint8)
LABEL = (VOXELS > 99).astype(np.uint8)
UNKNOWN, MICRONS, FLAT = (None, None, None), (0.03, 0.02, 0.01), (None, 0.02, 0.01)
STEPS = "space directions: (10,0,0) (0,20,0) (0,0,30)\n"


def nrrd(fields):
    start = f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 7 6 5\n{fields}encoding: raw\n\n"
    return ".nrrd", lambda path: path.write_bytes(start.encode() + VOXELS.tobytes())


def meta(fields):
    start = (
        f"ObjectType = Image\nNDims = 3\nDimSize = 7 6 5\n{fields}ElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    )
    return ".mha", lambda path: path.write_bytes(start.encode() + VOXELS.tobytes())


def nifti(sizes, qform=0):
    header = nibabel.Nifti1Header()
    header.set_data_shape(VOXELS.T.shape)
    header.set_data_dtype(np.uint8)
    header["pixdim"][1:4], header["qform_code"], header["vox_offset"] = sizes, qform, 352
    return ".nii", lambda path: path.write_bytes(header.binaryblock + bytes(4) + VOXELS.tobytes())


def tiff(**options):
    return ".tif", lambda path: tifffile.imwrite(path, VOXELS, **options)


def imagej(resolution=(0.1, 0.05), **metadata):
    return tiff(imagej=True, resolution=resolution, metadata={"axes": "ZYX", **metadata})


def hdf5(**attributes):
    def save(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("image", data=VOXELS).attrs.update(attributes)

    return ".h5", save


OME = {"axes": "ZYX", "PhysicalSizeX": 10, "PhysicalSizeY": 20, "PhysicalSizeZ": 0.03, "PhysicalSizeZUnit": "mm"}
FILES = {
    "nrrd microns": (nrrd(f'space dimension: 3\n{STEPS}space units: "microns" "um" "µm"\n'), MICRONS),
    "nrrd cm": (nrrd(f'space: RAS\n{STEPS}space units: "cm" "cm" "cm"\n'), (300, 200, 100)),
    "nrrd spacings": (nrrd('spacings: 10 20 30\nunits: "um" "um" "um"\n'), MICRONS),
    "nrrd no gap": (nrrd("spacings: 0.01 0.02 nan\n"), FLAT),
    "nrrd bare": (nrrd(""), UNKNOWN),
    "meta microns": (meta("ElementSpacing = 10 20 30\nOffset = 1 2 3\nDistanceUnits = um\n"), MICRONS),
    "meta size": (meta("ElementSize = 0.01 0.02 0.03\n"), MICRONS),
    "meta placed": (meta("Offset = 1 2 3\n"), UNKNOWN),
    "meta bare": (meta(""), UNKNOWN),
    "nifti zero": (nifti([0, 0, 0]), UNKNOWN),
    "nifti zero qform": (nifti([0, 0, 0], 1), UNKNOWN),
    "nifti no gap": (nifti([0.01, 0.02, 0]), FLAT),
    "nifti untouched": (nifti([1, 1, 1]), UNKNOWN),
    "imagej nm": (imagej((1e-4, 5e-5), unit="nm", spacing=30, zunit="micron"), MICRONS),
    "imagej no gap": (imagej(unit="um"), FLAT),
    "imagej pixels": (imagej(unit="pixel"), UNKNOWN),
    "ome": (tiff(ome=True, metadata=OME), MICRONS),
    "tiff cm": (tiff(resolution=(1000, 500), resolutionunit="CENTIMETER"), FLAT),
    "tiff printed": (tiff(resolution=(300, 300), resolutionunit="INCH"), UNKNOWN),
    "hdf5 fiji": (hdf5(element_size_um=[30, 20, 10]), MICRONS),
}


def saved(folder, file):
    suffix, save = file
    save(folder / f"a{suffix}")
    return folder / f"a{suffix}"


@pytest.mark.parametrize("name", FILES)
def test_sizes_are_the_stated_ones_and_outputs_read_back(tmp_path, name):
    file, sizes = FILES[name]
    (item,) = find_scans([path := saved(tmp_path, file)])
    grid = read_scan(path).grid
    assert grid.sizes == pytest.approx(sizes)
    written = write_labels(LABEL, item, tmp_path / "out")
    maps = write_maps(np.stack([LABEL, 1 - LABEL]), item, tmp_path / "out", "probabilities")
    for result in (read_label(written), read_scan(Source((maps,), channels=2))):
        assert result.grid.sizes == pytest.approx(sizes)
        assert np.allclose(result.grid.matrix, grid.matrix)
    assert np.array_equal(read_label(written, grid).array, LABEL)
    assert fewseg.evaluate(written, written)["unit"] == ("voxels" if None in sizes else "mm")
    if path.suffix in (".nrrd", ".mha"):  # they also lie on each other in programs that ignore the unit
        assert len({(image.GetSpacing(), image.GetOrigin()) for image in map(sitk.ReadImage, (path, written))}) == 1


@pytest.mark.parametrize("name", ["nrrd spacings", "nifti zero", "nifti zero qform", "nifti no gap"])
def test_an_image_in_memory_has_the_grid_of_its_file(tmp_path, name):
    path = saved(tmp_path, FILES[name][0])
    image = nibabel.load(path) if path.suffix == ".nii" else sitk.ReadImage(path)
    assert read_in_memory(image, 1)[0].grid == read_scan(path).grid
    assert read_scan(path).grid.sizes == pytest.approx(FILES[name][1])


def test_a_label_that_lost_the_unit_of_its_image_still_fits(tmp_path):
    path = saved(tmp_path, FILES["nrrd cm"][0])
    sitk.WriteImage(sitk.ReadImage(path) > 99, tmp_path / "label.nii")
    label = read_label(tmp_path / "label.nii", read_scan(path).grid)
    assert (label.array.tolist(), label.grid.spacing) == (LABEL.tolist(), (300, 200, 100))


def test_an_unknown_unit_is_refused(tmp_path):
    with pytest.raises(FewsegError, match=r"'furlong'.*Give it in mm"):
        read_scan(saved(tmp_path, imagej(unit="furlong")))


def test_a_tiff_is_read_as_it_is_shown(tmp_path, put):
    def read(pixels, **options):
        return read_scan(put(tmp_path / "a.tif", pixels, **options)).array[:, 0]

    plane, colour = VOXELS[0], VOXELS[:3]
    assert np.array_equal(read(255 - plane, photometric="miniswhite"), [plane])
    assert np.array_equal(read(65535 - plane.astype(np.uint16), photometric="miniswhite"), [plane])
    assert np.array_equal(read(np.dstack([plane, plane]), photometric="minisblack", extrasamples=[2]), [plane])
    assert np.array_equal(read(np.dstack([*(255 - colour), 0 * plane]), photometric="separated"), colour)
    with pytest.raises(FewsegError, match="CIELAB"):
        read(np.dstack(colour), photometric="cielab")
    assert np.array_equal(read_label(put(tmp_path / "b.tif", LABEL[0] > 0, photometric="miniswhite")).array, LABEL[:1])
    assert read_scan(put(tmp_path / "c.tif", plane, extratags=[(274, "H", 1, 3)])).turned


def test_a_picture_under_the_stated_limit_is_read_whatever_pillow_allows(tmp_path, put, monkeypatch):
    path = put(tmp_path / "a.png", VOXELS[0])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(read_scan(path).array[0], VOXELS[:1])


def test_a_manifest_of_hdf5_files_finds_their_spacing(tmp_path, put):
    put(tmp_path / "set/data/a.h5", VOXELS, label=LABEL)
    (tmp_path / "set/cases.csv").write_text("case,spacing_z,spacing_y,spacing_x\na,3,2,1\n")
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/manifest.csv").write_text("image,label\n../set/data/a.h5,../set/data/a.h5\n")
    assert open_dataset(tmp_path / "lists").labelled[0].grid.spacing == (3, 2, 1)
