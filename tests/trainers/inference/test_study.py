import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fewseg.trainers.inference.study import Study, describe, look_of


def studied(p, depth=1):
    study = Study(np.zeros((1, *p.shape[1:]), np.float16))
    assert torch.cat(list(study.watch(p.split(depth, dim=1))), dim=1).equal(p)
    return study


def test_soft_dice_is_the_expected_overlap():
    study = studied(torch.tensor([[0.99, 0.6, 0.2, 0.0], [0.01, 0.4, 0.8, 1.0]])[:, None, None])
    assert [*study.soft_dice, *study.confidence, *study.shares] == pytest.approx([(3.6 + 1) / (4.2 + 1), 0.9, 0.5])


@given(seed=st.integers(0, 99), background=st.sampled_from([0, 6, 60]), depth=st.integers(1, 4))
def test_skipping_the_background_and_slabs_change_nothing(seed, background, depth):
    logits = 3 * torch.randn(3, 4, 5, 6, generator=torch.Generator().manual_seed(seed))
    logits[0] += background
    p = logits.softmax(0)
    study, labels = studied(p, depth), p.argmax(0)
    for index in (1, 2):
        own, mass = p[index][labels == index].numpy(), p[index][p[index] > 0.05].sum().item()
        assert study.soft_dice[index - 1] == pytest.approx((2 * own.sum() + 1) / (len(own) + mass + 1), abs=1e-5)
    np.testing.assert_allclose(study.description(), describe(study.image, labels.byte().numpy(), 3)[:, 1:])


def test_a_description_has_size_place_and_intensity():
    labels = np.zeros((2, 4, 4), np.uint8)
    labels[1, :2] = 1
    found = describe(0.5 * labels[None], labels, 3)
    assert found[:, 1] == pytest.approx([np.log(9), 0.75, 0, 0.25, 0.125, 0.5, 0.2795, 0.5, 0], abs=1e-4)
    assert found[0, 2] == 0 and np.isnan(found[1:, 2]).all()


@given(st.tuples(*[st.integers(1, 9)] * 3))
def test_even_a_tiny_blank_image_has_a_look(shape):
    assert all(np.isfinite(values).all() for values in look_of(np.zeros((2, *shape), np.float16)).values())
