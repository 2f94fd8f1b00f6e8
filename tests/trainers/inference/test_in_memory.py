"""A scan in memory gets the labels that its file gets."""

import tempfile
from functools import cache
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import fewseg
from fewseg import FewsegError
from fewseg.imaging.classes import build_table
from fewseg.imaging.io.in_memory import read_in_memory
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.planning.plan import Plan
from fewseg.platform.answering import answer
from fewseg.trainers.networks.unet import UNetOptions

VALUES = (0, 7, 300)


@cache
def model(channels=1, dims=3, spaced=True):
    """A random lopsided filter, whose labels change with any flip, swap of axes or change of scale."""
    torch.manual_seed(0)
    network = (torch.nn.Conv3d if dims == 3 else torch.nn.Conv2d)(channels, 3, 3, padding=1)
    with torch.no_grad():
        network.weight -= network.weight.flatten(1).mean(1).view(-1, *[1] * (dims + 1))
        network.bias.zero_()
    sizes = {"spacing": (1.5,) * dims if spaced else None, "zoom": (1,) * dims, "typical": (8,) * dims}
    windows = ((0, 100),) * channels
    plan = Plan(dims=dims, **sizes, windows=windows, patch=(16,) * dims, foreground=0, flips=(), turns=False)
    return fewseg.Model(network.eval(), UNetOptions(), plan, build_table(VALUES[1:], {}))


def noise(*shape, holes=False):
    voxels = np.random.default_rng(0).uniform(0, 100, shape).astype(np.float32)
    if holes:
        voxels.flat[[3, 20]] = np.nan, np.inf
    return voxels


def through_file(labeller, name, save, load):
    """What `load` makes of the label map that `fewseg.predict` writes for the file that `save` writes."""
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder, name))
        result = fewseg.predict(labeller, Path(folder, name), Path(folder, "out"))
        assert result["failed"] == []
        return load(result["outputs"][0])


def read_nifti(path):
    return nibabel.Nifti1Image.from_bytes(Path(path).read_bytes())


@st.composite
def directions(draw, axes=3):
    """Any order of the axes, any of them reversed, and perhaps a tilt."""
    order = draw(st.permutations(range(axes)))
    signs = [draw(st.sampled_from([1, -1])) for _ in order]
    tilt = Rotation.from_euler("z", draw(st.sampled_from([0, 0.3]))).as_matrix()[:axes, :axes]
    return tilt @ np.eye(axes)[:, order] * signs


@given(st.data(), st.sampled_from([2, 3]), st.sampled_from([1, 2]), st.booleans())
def test_a_simpleitk_image_is_labelled_as_its_file(data, axes, channels, holes):
    voxels = noise(*(5, 7, 9)[-axes:], channels, holes=holes)
    image = sitk.GetImageFromArray(voxels if channels > 1 else voxels[..., 0], isVector=channels > 1)
    image.SetDirection(data.draw(directions(axes)).ravel().tolist())
    image.SetSpacing((1.0, 2.0, 3.5)[:axes])
    image.SetOrigin((4.0, -5.0, 6.0)[:axes])
    image.SetMetaData("PatientName", "Doe")
    labeller, before = model(channels, data.draw(st.sampled_from([2, axes]))), sitk.Hash(image)
    found = labeller.predict(image)
    expected = through_file(labeller, "a.mha", lambda path: sitk.WriteImage(image, path), sitk.ReadImage)
    assert np.array_equal(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(expected))
    assert set(np.unique(sitk.GetArrayFromImage(found))) == set(VALUES)
    for part in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(found, part)() == getattr(image, part)()
    assert found.GetMetaDataKeys() == ()
    assert sitk.Hash(image) == before


@given(
    directions(),
    st.sampled_from([((9, 7), 1), ((9, 7, 5), 1), ((9, 7, 5, 1), 1), ((9, 7, 5, 2), 2), ((9, 7, 5, 1, 2), 2)]),
    st.sampled_from([("mm", 1), ("meter", 1e-3), ("micron", 1e3)]),
    st.sampled_from([(1, 1), (0, 1), (2, 0), (0, 0)]),
    st.booleans(),
)
def test_a_nibabel_image_is_labelled_as_its_file(direction, layout, unit, codes, holes):
    (shape, channels), (name, scale) = layout, unit
    affine = nibabel.affines.from_matvec(direction * [1, 2, 3.5] * scale, [4, -5, 6])
    image = nibabel.Nifti1Image(noise(*shape, holes=holes), affine)
    image.set_qform(affine, codes[0])
    image.set_sform(affine, codes[1])
    image.header.set_xyzt_units(name)
    image.header["descrip"] = b"Doe"
    labeller, before = model(channels, min(len(shape), 3)), image.to_bytes()
    found, expected = labeller.predict(image), through_file(labeller, "a.nii", image.to_filename, read_nifti)
    assert np.array_equal(found.dataobj, expected.dataobj)
    assert set(np.unique(found.dataobj)) == set(VALUES)
    assert np.array_equal(found.affine, image.affine)
    expected.header["descrip"] = ""  # a file is marked as fewseg's
    assert found.to_bytes() == expected.to_bytes()
    assert b"Doe" not in found.to_bytes()
    assert image.to_bytes() == before


@pytest.mark.parametrize("order", "<>")
def test_a_scaled_nifti_has_the_voxels_of_its_file(order, tmp_path):
    header = nibabel.Nifti1Header(endianness=order)
    image = nibabel.Nifti1Image(noise(9, 7, 5).astype(np.int16), np.eye(4), header, dtype=np.int16)
    image.header.set_slope_inter(0.37, -11.3)
    image.to_filename(path := tmp_path / "a.nii")
    expected = read_scan(path).array
    assert expected.min() < 0
    for held in (image, nibabel.load(path)):
        assert np.array_equal(read_in_memory(held, 1)[0].array, expected)


@pytest.mark.parametrize("kind", [nibabel.Nifti2Image, nibabel.Nifti1Pair, nibabel.MGHImage])
def test_other_nibabel_classes_come_back_as_themselves(kind, tmp_path):
    voxels, affine = noise(9, 7, 5), np.diag([-1.0, 2, 3.5, 1])[:, [1, 0, 2, 3]]
    found = model().predict(kind(voxels, affine))
    assert type(found) is kind
    assert np.array_equal(found.affine, affine)
    assert np.array_equal(found.dataobj, model().predict(nibabel.Nifti1Image(voxels, affine)).dataobj)


@pytest.mark.parametrize(
    ("shape", "channels", "axes"),
    [((5, 7, 9), 1, 3), ((1, 7, 9), 1, 3), ((7, 9), 1, 2), ((2, 5, 7, 9), 2, 3), ((2, 7, 9), 2, 2), ((7, 9, 2), 2, 2)],
)
def test_an_array_is_labelled_as_its_file(shape, channels, axes):
    def save(path):
        with h5py.File(path, "w") as file:
            file["image"], file.attrs["spacing_zyx"] = voxels, (3.5, 2, 1)

    def load(path):
        with h5py.File(path) as file:
            return file["label"][()]

    voxels, labeller, spacing = noise(*shape, holes=True), model(channels, 2), (3.5, 2, 1)[-axes:]
    found = labeller.predict(voxels, spacing=spacing)
    assert found.ndim == axes
    assert np.array_equal(found, through_file(labeller, "a.h5", save, load))
    assert np.array_equal(found, answer(labeller, {"image": voxels, "spacing": spacing}))
    assert not np.array_equal(found, labeller.predict(voxels, spacing=(1.5,) * axes))
    assert np.isnan(voxels).any()


def test_only_a_model_that_knows_no_spacing_takes_a_bare_array():
    voxels = noise(5, 7, 9)
    with pytest.raises(FewsegError, match=r"Give spacing=\(z, y, x\)"):
        model().predict(voxels)
    assert model(spaced=False).predict(voxels).shape == voxels.shape
    assert answer(model(), voxels).shape == voxels.shape


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ("scan.nii.gz", {}, "For files, use fewseg.predict"),
        (noise(5, 7, 9), {"spacing": (1, 1)}, "must be 3 sizes"),
        (noise(5, 7, 9), {"spacing": (1, 0, 1)}, "must be 3 sizes"),
        (noise(7, 9), {"spacing": "fine"}, "must be 2 sizes"),
        (noise(7, 9), {"spacing": (1, 1), "overlap": 2}, "overlap"),
        (noise(9), {}, "it has 1 axes"),
        (noise(0, 9), {}, "0 x 9 voxels"),
        (noise(2, 5, 7, 9), {}, "4D"),
        (noise(7, 9) * np.nan, {}, "only NaN"),
        (sitk.Image([4, 4, 4], sitk.sitkComplexFloat32), {}, "complex64"),
        (sitk.Image([4, 4, 4], sitk.sitkVectorUInt8, 3), {}, "3 channel"),
        (sitk.Image([4, 4, 4], sitk.sitkUInt8), {"spacing": (1, 1, 1)}, "its own spacing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_one_message(image, options, message):
    with pytest.raises(FewsegError, match=message):
        model().predict(image, **options)
