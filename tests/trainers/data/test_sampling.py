import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.planning.plan import Plan
from fewseg.trainers.data.augment import Augment, AugmentSettings
from fewseg.trainers.data.cache import Prepared
from fewseg.trainers.data.pool import Pool
from fewseg.trainers.data.sampler import Sampler, read_points
from fewseg.trainers.losses import segmentation_loss

CPU = torch.device("cpu")
STILL = {name: (0, 0) if name == "zoom" else 0 for name in AugmentSettings.model_fields} | {"rotation_chance": 1}


def plan_for(patch, **changes):
    ones = (1,) * len(patch)
    values = {"dims": len(patch), "spacing": ones, "zoom": ones, "typical": patch, "windows": [None], "patch": patch}
    return Plan(**values | {"foreground": 0.5, "flips": (), "turns": False} | changes)


def stored(folder, image, labels):
    name = str(len(list(folder.iterdir())))
    np.save(folder / f"{name}.npy", image.astype(np.float16))
    np.save(folder / f"{name}-labels.npy", labels.astype(np.uint8))
    return Prepared(name, labels.shape, folder / f"{name}.npy", folder / f"{name}-labels.npy")


def sampler_for(cases, plan, batch=16, budget=10**9, **augment):
    pool = Pool(cases, plan, batch, budget, 0, CPU)
    pool.advance(0)
    torch.manual_seed(0)
    return Sampler(pool, None, Augment(AugmentSettings(**augment), plan, CPU), plan, batch)


@given(shape=st.tuples(*[st.integers(1, 7)] * 3), seed=st.integers(0, 99))
def test_points_are_read_as_scipy_reads_them(tmp_path_factory, shape, seed):
    rng = np.random.default_rng(seed)
    image, labels = rng.random((2, *shape)).astype(np.float16), rng.integers(1, 4, shape)
    case = stored(tmp_path_factory.mktemp("pool"), image, labels)
    pool = sampler_for([case], plan_for((8, 8, 8), windows=[None, None])).labelled
    points = rng.uniform(-1.5, np.add(shape, 0.5)[:, None], (3, 200)).astype(np.float32)
    values, classes = read_points(pool, pool.offsets, pool.shapes, torch.from_numpy(points)[None])
    inside = (np.abs(points - (np.array(shape)[:, None] - 1) / 2) <= np.array(shape)[:, None] / 2).all(0)
    for channel in (0, 1):
        expected = ndimage.map_coordinates(image[channel].astype(float), points, order=1, mode="nearest")
        np.testing.assert_allclose(values[0, :, channel], expected * inside, atol=1e-5)
    np.testing.assert_array_equal(classes[0], ndimage.map_coordinates(labels, points, order=0, mode="nearest") * inside)


@pytest.mark.parametrize("patch", [(16, 24), (8, 16, 16)])
def test_images_and_labels_get_the_same_warp(tmp_path, patch):
    labels = np.kron(np.random.default_rng(0).integers(0, 2, (3, 4, 5)), np.ones((6, 6, 6)))
    plan = plan_for(patch, flips=("y", "x"), turns=len(patch) == 2)
    sampler = sampler_for([stored(tmp_path, labels[None], labels)], plan, elastic=0.06)
    images, maps = sampler.patches(sampler.labelled, 16)
    assert ((images[:, 0] > 0.5) == maps).float().mean() > 0.98


@pytest.mark.parametrize("flips", [(), ("x",)])
def test_only_the_planned_flips_happen(flips):
    matrices, _ = Augment(AugmentSettings(), plan_for((8, 8, 8), flips=flips), CPU).warps(200)
    assert (matrices.diagonal(dim1=1, dim2=2) < 0).any(0).tolist() == [False, False, bool(flips)]


@pytest.mark.parametrize("name", [name for name in STILL if name not in ("rotation_chance", "ending")])
def test_each_augmentation_setting_changes_the_batch(tmp_path, name):
    image = np.random.default_rng(0).random((1, 2, 20, 20))
    cases, plan = [stored(tmp_path, image, image[0] > 0.5)], plan_for((16, 16))
    still = sampler_for(cases, plan, **STILL).draw(False).labelled
    assert sampler_for(cases, plan, **STILL).draw(False).labelled.equal(still)
    default = getattr(AugmentSettings(), name) or 0.2
    assert not sampler_for(cases, plan, **STILL | {name: default}).draw(False).labelled.allclose(still, atol=1e-3)


def test_augmentation_fades_towards_the_end_and_for_uniform_sets(tmp_path):
    fade_at = AugmentSettings(ending=0.5).fade_at
    assert [fade_at(progress, epochs=10) for progress in (0, 0.6, 0.75, 1)] == pytest.approx([1, 1, 0.75, 0.5])
    assert [fade_at(1, epochs) for epochs in (30, 95, 300)] == pytest.approx([0.5, 0.75, 1], abs=0.01)
    image = np.random.default_rng(0).random((1, 2, 16, 16)) * 0.8 + 0.1
    cases, strong = [stored(tmp_path, image, image[0] > 0.5)], {"elastic": 0.1, "bias": 0.5, "curve": 0.2}
    faded = sampler_for(cases, plan_for((16, 16)), rotation=0, shift=0, **strong)
    faded.augment.fade.fill_(0)
    uniform = sampler_for(cases, plan_for((16, 16), variety=0), **STILL | strong)
    for sampler in (faded, uniform):
        patches = sampler.draw(False).labelled
        assert ((patches - torch.from_numpy(image)).abs().amax((2, 3)).amin(1) < 1e-3).all()


def test_small_structures_are_oversampled_and_unlabelled_slices_avoided(tmp_path):
    labels = np.full((20, 200, 200), IGNORE)
    labels[7], labels[7, 30, 150] = 0, 1
    sampler = sampler_for([stored(tmp_path, np.ones((1, 20, 200, 200)), labels)], plan_for((16, 16)), 400, **STILL)
    maps = sampler.draw(False).labels
    assert not (maps == IGNORE).any()
    assert 0.4 < (maps == 1).flatten(1).any(1).float().mean() < 0.6


def test_a_rotating_window_stays_in_budget_and_visits_every_slice(tmp_path):
    shapes = [(6 + index, 16, 12 + index) for index in range(10)]
    marks = np.split(np.arange(1, 1 + sum(shape[0] for shape in shapes)), np.cumsum([shape[0] for shape in shapes]))
    volumes = [np.broadcast_to(mark[:, None, None], shape) for mark, shape in zip(marks, shapes, strict=False)]
    budget = 3 * sum(map(math.prod, shapes)) // 10
    cases = [stored(tmp_path, volume[None], volume) for volume in volumes]
    sampler, seen = sampler_for(cases, plan_for((8, 8)), 32, budget, **STILL), set()
    assert sampler.labelled.image.nbytes + sampler.labelled.labels.nbytes <= budget
    for step in range(200):
        sampler.advance(step)
        batch = sampler.draw(False)
        assert batch.labelled[:, 0].allclose(batch.labels.float())
        seen |= set(batch.labels.unique().tolist())
    assert seen == set(np.concatenate(marks))


def test_voxels_that_are_not_labelled_change_neither_loss_nor_gradient():
    torch.manual_seed(0)
    logits, labels = torch.randn(2, 3, 4, 6, requires_grad=True), torch.randint(3, (2, 4, 6), dtype=torch.uint8)
    labels[..., 4:] = IGNORE
    loss = segmentation_loss(logits, labels)
    loss.backward()
    torch.testing.assert_close(loss, segmentation_loss(logits[..., :4], labels[..., :4]))
    assert logits.grad[..., :4].all()
    assert not logits.grad[..., 4:].any()
