import csv
import json
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn import functional

from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.cleaning import Piece
from fewseg.imaging.geometry import Grid, Scan, reordered
from fewseg.trainers.data import prepare
from fewseg.trainers.data.resample import resize, restack
from fewseg.trainers.inference.model import Model, frame_of
from fewseg.trainers.inference.predict import predict
from fewseg.trainers.inference.sliding_window import Segmenter, for_inference, window_starts
from fewseg.trainers.networks import build_network
from fewseg.trainers.networks.unet import UNetOptions
from fewseg.trainers.runtime import Runtime
from tests.trainers.data.test_sampling import plan_for

RUNTIME = Runtime.choose("cpu", "fp32")
CLASSES = ClassTable(values=(0, 7, 200), names=("background", "=left", "right"))


def untrained(patch, **changes):
    """A random network, with its last layer set so that it predicts every class somewhere."""
    torch.manual_seed(0)
    plan, settings = plan_for(patch, **changes), UNetOptions(width=4, slim=True)
    network = build_network(settings, frame_of(plan, CLASSES))
    with torch.no_grad():
        for _ in range(30):
            logits = network(resize(torch.rand(4, 1, *(side // 2 for side in patch)), patch))
        spread, mean = torch.std_mean(logits.transpose(0, 1).flatten(1), 1)
        network.head.weight /= spread[:, None]
        network.head.bias.copy_((network.head.bias - mean) / spread)
    return Model(network.eval(), settings, plan, CLASSES, runtime=RUNTIME)


def blobs(shape):
    return ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1.5).astype(np.float32)[None]


MODELS = {2: untrained((16, 16), flips=("x",)), 3: untrained((16, 16, 16), flips=("x",))}


@given(
    dims=st.sampled_from([2, 3]),
    order=st.sampled_from(list(permutations(range(3)))),
    flips=st.tuples(*[st.booleans()] * 3),
    angles=st.tuples(*[st.floats(-180, 180)] * 3),
    spacing=st.tuples(*[st.floats(0.6, 2.5)] * 3),
)
def test_any_storage_order_gives_the_same_prediction_in_patient_space(dims, order, flips, angles, spacing):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing
    scan = Scan(blobs((9, 14, 17)), Grid((9, 14, 17), affine))
    expected = MODELS[dims].segment(scan, probabilities=True)
    other = Scan(*reordered(scan.array, scan.grid, order, flips))
    result = MODELS[dims].segment(other, probabilities=True)
    assert len(np.unique(expected.labels)) > 1
    np.testing.assert_array_equal(result.labels, reordered(expected.labels, scan.grid, order, flips)[0])
    np.testing.assert_array_equal(result.probabilities, reordered(expected.probabilities, scan.grid, order, flips)[0])


class Threshold(torch.nn.Module):
    def forward(self, images):
        return 50 * torch.cat([0.5 - images, images - 0.5, -torch.ones_like(images)], 1)


@given(dims=st.sampled_from([2, 3]), spacing=st.tuples(*[st.floats(0.4, 2)] * 3))
def test_any_spacing_puts_a_ball_where_it_is(dims, spacing):
    shape = tuple(round(30 / step) for step in spacing)
    points = np.indices(shape).T * spacing
    ball = (np.linalg.norm(points - (12, 16, 19), axis=-1) < 8).T
    model = Model(Threshold(), UNetOptions(), plan_for((16,) * dims, flips=("x",)), CLASSES, runtime=RUNTIME)
    labels = model.segment(Scan(ball[None].astype(np.float32), Grid.plain(shape, spacing))).labels
    assert 2 * (labels & ball).sum() / (labels.sum() + ball.sum()) > 0.95
    np.testing.assert_allclose(points[labels.T == 1].mean(0), points[ball.T].mean(0), atol=0.15)


@pytest.mark.parametrize("overlap", [0, 0.25, 0.75])
def test_streamed_windows_equal_a_plain_weighted_sum(overlap):
    model, image = MODELS[3], torch.rand(1, 45, 16, 37, generator=torch.manual_seed(0))
    bell = torch.exp(-0.5 * ((torch.arange(16) - 7.5) / 2) ** 2).double()
    weight = torch.einsum("i,j,k->ijk", bell, bell, bell)
    sums = torch.zeros(3, 45, 16, 37, dtype=torch.float64)
    for z, x in product(window_starts(45, 16, overlap), window_starts(37, 16, overlap)):
        window = image[None, :, z : z + 16, :, x : x + 16]
        both = model.network(window).softmax(1) + model.network(window.flip(-1)).softmax(1).flip(-1)
        sums[:, z : z + 16, :, x : x + 16] += both[0].detach() * weight
    slabs = list(Segmenter(model.network, model.plan, RUNTIME, overlap=overlap).probabilities(image))
    assert max(slab.shape[1] for slab in slabs) <= 16
    torch.testing.assert_close(torch.cat(slabs, 1), (sums / sums.sum(0)).float(), atol=1e-4, rtol=0)


@given(old=st.integers(1, 30), new=st.integers(1, 30), slab=st.integers(1, 9), limit=st.integers(1, 9))
def test_resampling_in_slabs_equals_torchs_in_one_piece(old, new, slab, limit):
    volume = torch.rand(2, old, 1, 3, generator=torch.manual_seed(0))
    expected = functional.interpolate(volume[None, :, :, 0], (new, 3), mode="bilinear", antialias=True)[0]
    torch.testing.assert_close(torch.cat(list(restack(volume.split(slab, 1), old, new, limit)), 1)[:, :, 0], expected)


def test_labels_are_the_likeliest_class_and_a_crop_is_background():
    model = untrained((16, 16), crop=(20, 30))
    scan = Scan(blobs((3, 40, 50)), Grid.plain((3, 40, 50), (5, 0.4, 0.4)))
    result = model.segment(scan, probabilities=True, uncertainty=True)
    assert (result.labels == result.probabilities.argmax(0)).mean() > 0.995  # Half precision makes ties.
    assert result.labels.any()
    assert result.labels.sum() == result.labels[:, 10:30, 10:40].sum()
    assert 0 < result.uncertainty.max() <= 1


def test_cleaning_touches_only_classes_of_one_piece():
    image = np.zeros((1, 16, 16, 16), np.float32)
    image[0, 2:8, 2:8, 2:8] = image[0, 12:14, 12:14, 12:14] = 1
    scan, found = Scan(image, Grid.plain((16, 16, 16), (1, 1, 1))), []
    for one_piece, clean in [((1,), True), ((1,), False), ((2,), True)]:
        model = Model(Threshold(), UNetOptions(), plan_for((16, 16, 16), one_piece=one_piece), CLASSES)
        result = model.segment(scan, clean=clean)
        found.append((result.labels.sum(), result.removed))
    assert found == [(216, [Piece(1, 8, doubtful=False)]), (224, []), (224, [])]


def test_cleaning_keeps_the_fragment_of_a_fracture():
    image = np.zeros((1, 16, 16, 16), np.float32)
    image[0, 1:8, 4:10, 4:10] = image[0, 10:15, 4:10, 4:10] = 1
    model = Model(Threshold(), UNetOptions(), plan_for((16, 16, 16), one_piece=(1,)), CLASSES)
    assert (model.segment(Scan(image, Grid.plain((16, 16, 16), (1, 1, 1)))).labels == image[0]).all()


def test_folding_normalisation_changes_no_output():
    network, images = MODELS[2].network, torch.rand(2, 1, 16, 16)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in for_inference(network).modules())
    torch.testing.assert_close(for_inference(network)(images), network(images), atol=1e-4, rtol=0)


def test_a_saved_model_opens_or_says_why_not(tmp_path):
    MODELS[3].save(folder := tmp_path / "model")
    loaded = Model.load(folder)
    assert (loaded.plan, loaded.classes) == (MODELS[3].plan, CLASSES)
    torch.testing.assert_close(loaded.network.state_dict(), MODELS[3].network.state_dict())
    (folder / "weights.safetensors").write_bytes(b"half a file")
    with pytest.raises(FewsegError, match="damaged"):
        Model.load(folder)
    (folder / "model.json").write_text(json.dumps({"format": 99, "fewseg": "9.0"}))
    with pytest.raises(FewsegError, match="Upgrade"):
        Model.load(folder)
    with pytest.raises(FewsegError, match="not a fewseg model"):
        Model.load(tmp_path)


def test_predict_keeps_grids_and_values_survives_a_bad_file_and_overwrites_nothing(tmp_path):
    (scans := tmp_path / "meine Scäns").mkdir()
    affine = np.array([[0, -1.2, 0, 5], [0.8, 0, 0, -7], [0, 0, 2, 11], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(blobs((20, 18, 10))[0], affine), scans / "good.nii.gz")
    (scans / "bad.nii.gz").write_bytes((scans / "good.nii.gz").read_bytes()[:2000])
    options = dict.fromkeys(("probabilities", "uncertainty", "volumes", "meshes"), True)
    result = predict(MODELS[3], [scans], tmp_path / "out", **options)

    assert result["outputs"] == [str(tmp_path / "out" / "good.nii.gz")]
    assert ["bad.nii.gz" in failure["input"] for failure in result["failed"]] == [True]
    written = nibabel.load(result["outputs"][0])
    np.testing.assert_allclose(written.affine, affine, atol=1e-6)
    assert written.shape == (20, 18, 10)
    assert set(np.unique(written.dataobj)) == {0, 7, 200}
    assert len(result["extras"]) == 5
    row = next(csv.DictReader((tmp_path / "out" / "volumes.csv").read_text("utf-8-sig").splitlines()))
    assert row["class"] == "'=left"
    assert float(row["ml"]) == pytest.approx((written.get_fdata() == 7).sum() * 1.92e-3, abs=1e-3)

    before = (scans / "good.nii.gz").read_bytes()
    assert predict(MODELS[3], [scans / "good.nii.gz"], scans)["outputs"] == []
    assert (scans / "good.nii.gz").read_bytes() == before


@given(spacing=st.tuples(*[st.sampled_from([0.4, 0.5, 1, 1.7])] * 3), slab=st.sampled_from([1, 2000, 2**22]))
def test_a_prepared_voxel_takes_the_class_that_fills_most_of_it(spacing, slab):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(13, 20, 17)), 2)
    values = np.array([3, 0, 1, 254], np.uint8)
    labels = values[np.digitize(field, np.quantile(field, [0.1, 0.7, 0.95]))]
    grid, plan = Grid.plain(labels.shape, spacing), plan_for((8, 8, 8), spacing=(1, 1, 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepare, "SLAB_VOXELS", slab)
        found = prepare.prepare_labels(labels, grid, plan)
    masks = torch.from_numpy(labels == values[:, None, None, None]).float()
    shares = resize(masks, plan.prepared_shape(grid)).numpy()
    chosen = (shares * (found == values[:, None, None, None])).sum(0)
    np.testing.assert_allclose(chosen, shares.max(0), atol=1e-3)
