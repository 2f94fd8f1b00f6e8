"""The memory of the GPU's `default`, counted on the meta device."""

import pytest
import torch

from benchmarks.gpu_memory import META, Peak, needs
from fewseg.trainers.engine.fitting import HEADROOM

CARD, CONTEXT = 8 * 2**30, 1e9  # the second is for CUDA's own needs, and a desktop's


def test_the_count_follows_tensors_that_autograd_keeps_and_frees():
    x = torch.zeros(1000, device=META, requires_grad=True)
    with Peak() as kept:
        x.exp().exp().exp().exp()
    with Peak() as freed, torch.no_grad():
        x.exp().exp().exp().exp()
    assert (kept.bytes, freed.bytes) == (16_000, 8_000)


@pytest.mark.parametrize("dims", [2, 3])
def test_the_default_fits_8_gb_with_16_classes_and_its_usual_batch(dims):
    step, inference = needs(dims, classes=16)
    assert inference < step
    assert max(HEADROOM * step, step + inference) < CARD - CONTEXT
