import json
import subprocess
import sys
from dataclasses import replace

import nibabel
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import nn

import fewseg
from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.planning.plan import Plan
from fewseg.trainers.export import standalone
from fewseg.trainers.export.convert import export_model, recipe_of
from fewseg.trainers.inference.model import Model, frame_of
from fewseg.trainers.networks import build_network
from fewseg.trainers.networks.unet import UNetOptions
from fewseg.trainers.runtime import Runtime

CLASSES = ClassTable(values=(0, 7, 300), names=("background", "% fat", "$import os"))
# Rounding differs between runtimes, so a voxel at which two classes tie may go either way.
AGREEMENT = 0.998
WITHOUT_FEWSEG = "import sys; sys.modules['fewseg'] = None\n"


def make_model(dims, network="unet", **changes):
    """Random weights, scaled so that every class wins somewhere."""
    torch.manual_seed(0)
    patch = (12, 16, 16)[-dims:]
    plan = {"dims": dims, "spacing": (2.5, 1.4, 1.4)[-dims:], "zoom": (0.8,) * dims, "typical": patch, "patch": patch}
    plan |= {"windows": (None,), "foreground": 0, "flips": ("y", "x"), "turns": False, "one_piece": (2,)}
    plan, settings = Plan(**plan | changes), UNetOptions(name=network, width=4, slim=True, dropout=0)
    built, images = build_network(settings, frame_of(plan, CLASSES)), torch.rand(4, plan.channels, *patch)
    with torch.no_grad():
        for layer in built.modules():
            layer.momentum = 1.0
        list(built.parameters())[-1].sub_(built(images).transpose(0, 1).flatten(1).mean(1))
    return Model(built.eval(), settings, plan, CLASSES, {"source": "/patients"}, Runtime.choose("cpu", "fp32"))


def blobs(shape):
    return 900 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1).astype(np.float32)


def write_scan(path, shape=(30, 9, 26)):
    """Oblique, mirrored, and thickest along its second axis."""
    affine = np.eye(4)
    affine[:3] = np.c_[Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix() * [-1.1, 4, 1.3], [5, -8, 2]]
    image = nibabel.Nifti1Image(blobs(shape).astype(np.int16), affine)
    image.header["descrip"] = b"Jane Doe"
    path.parent.mkdir(exist_ok=True)
    nibabel.save(image, path)
    return path


def assert_same_labels(model, scan, found, **options):
    scan, found = read_scan(scan), read_scan(found)
    expected = model.classes.decode(model.segment(scan, **options).labels)
    assert found.grid == scan.grid
    assert np.unique(expected, return_counts=True)[1].max() < 0.95 * expected.size
    assert (found.array[0] == expected).mean() >= AGREEMENT


@given(
    dims=st.sampled_from([2, 3]),
    shape=st.tuples(st.sampled_from([1, 7, 20]), st.integers(6, 40), st.integers(6, 40)),
    spacing=st.sampled_from([None, (1.0, 1.0, 1.0), (4.0, 0.9, 1.2), (1.1, 3.5, 1.5)]),
    turn=st.none() | st.tuples(*[st.floats(-3, 3)] * 3),
    changes=st.sampled_from(
        [
            {},
            {"windows": ((-100, -20, 0, 200), None), "tolerance": 0.3, "median": 3, "flips": ()},
            {"scaling": "slice", "resize": True},
            {"crop": (20, 14), "spacing": None},
        ]
    ),
    enhanced=st.booleans(),
)
def test_the_recipe_is_that_of_predict_for_any_grid_and_plan(dims, shape, spacing, turn, changes, enhanced):
    model = make_model(dims, **changes)
    image, grid, directions = blobs((model.plan.channels, *shape)), Grid.plain(shape, spacing), None
    if spacing and turn:
        directions, affine = Rotation.from_rotvec(turn).as_matrix(), np.eye(4)
        affine[:3, :3] = np.diag([-1, -1, 1]) @ directions * spacing
        grid = Grid(shape, affine)

    @torch.no_grad()
    def network(windows):
        return model.network(torch.from_numpy(windows)).softmax(1).numpy()

    labeller = standalone.Labeller(network, json.loads(json.dumps(recipe_of(model))), enhanced, enhanced)
    expected = CLASSES.decode(model.segment(Scan(image, grid), tta=enhanced, clean=enhanced).labels)
    assert (labeller.label(image, spacing, directions) == expected).mean() >= AGREEMENT


def test_an_onnx_export_labels_a_file_without_fewseg(tmp_path):
    model, scan, out = make_model(2), write_scan(tmp_path / "scan.nii.gz"), tmp_path / "labels.nii.gz"
    model.save(tmp_path / "model")
    result = fewseg.export(tmp_path / "model", "onnx", tmp_path / "net.onnx")
    assert result["classes"] == [0, 7, 300]
    code = WITHOUT_FEWSEG + "import runpy; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [sys.executable, "-c", code, result["script"], result["out"], scan, out]
    subprocess.run(command, check=True)
    assert_same_labels(model, scan, out)
    assert not nibabel.load(out).header["descrip"].item()
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 2 and "nothing is overwritten" in again.stderr

    proto = onnx.load(result["out"])
    onnx.checker.check_model(proto)
    (recipe,) = (json.loads(entry.value) for entry in proto.metadata_props)
    assert Plan(**recipe["plan"]) == model.plan and recipe["classes"]["names"] == list(CLASSES.names)
    assert not any(path in proto.SerializeToString() for path in (b"/patients", b"site-packages", b".py"))


def test_onnx_takes_whole_small_scans_and_windows_of_large_ones_in_3d(tmp_path):
    model = make_model(3)
    export_model(model, "onnx", tmp_path / "net.onnx")
    for name, shape in {"small": (22, 7, 14), "large": (40, 12, 30)}.items():
        scan, out = write_scan(tmp_path / f"{name}.nii", shape), tmp_path / "out" / f"{name}.nii"
        standalone.from_onnx(tmp_path / "net.onnx", tta=False, clean=False).label_file(str(scan), out)
        assert_same_labels(model, scan, out, tta=False, clean=False)


def test_a_bundle_runs_in_monai_without_fewseg(tmp_path):
    model, scan = make_model(3), write_scan(tmp_path / "scans" / "a.nii.gz")
    export_model(model, "monai", tmp_path / "bundle")
    code = "from monai.bundle import run; run(config_file='bundle/configs/inference.json', dataset_dir='scans')"
    subprocess.run([sys.executable, "-c", WITHOUT_FEWSEG + code], check=True, cwd=tmp_path)
    assert_same_labels(model, scan, tmp_path / "predictions" / "a.nii.gz")
    metadata = json.loads((tmp_path / "bundle" / "configs" / "metadata.json").read_text())
    assert metadata["fewseg"]["classes"] == {"values": [0, 7, 300], "names": ["background", " % fat", " $import os"]}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("network", ["vnet", "pnet", "enet", "segresnet", "swin"])
def test_every_network_goes_into_a_bundle(tmp_path, network):
    model, scan = make_model(2, network), write_scan(tmp_path / "scan.nii", (30, 4, 20))
    export_model(model, "monai", tmp_path / "bundle")
    traced = torch.jit.load(tmp_path / "bundle" / "models" / "model.ts")
    labeller = standalone.from_torch(traced, "cpu", tmp_path / "bundle" / "configs" / "metadata.json", False, False)
    labeller.label_file(str(scan), tmp_path / "labels.nii")
    assert_same_labels(model, scan, tmp_path / "labels.nii", tta=False, clean=False)


class Branching(nn.Conv2d):
    def forward(self, images):
        return super().forward(images) * (5 if images.sum() > 200 else -5)


@pytest.mark.parametrize("format", ["onnx", "monai"])
def test_a_network_that_does_not_convert_is_refused(tmp_path, format):
    with pytest.raises(FewsegError, match="cannot be converted"):
        export_model(replace(make_model(2), network=Branching(1, 3, 1)), format, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("format", "taken"), [("onnx", "net.onnx"), ("onnx", "net_segment.py"), ("monai", "net.onnx")])
def test_nothing_is_overwritten(tmp_path, format, taken):
    (tmp_path / taken).write_text("mine")
    with pytest.raises(FewsegError, match="already exists"):
        export_model(make_model(2), format, tmp_path / "net.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(FewsegError, match="Did you mean 'onnx'"):
        export_model(make_model(2), "onxx", tmp_path / "net")
