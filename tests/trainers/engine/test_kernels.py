"""The fast forms of BatchNorm and Muon, against the plain ones."""

from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fewseg.trainers.engine.norms import FoldedBatchNorm, adapt_batch_norms
from fewseg.trainers.engine.optimiser import Optimiser, OptimiserSettings
from fewseg.trainers.runtime import channels_last


@given(
    channels=st.sampled_from([1, 3, 8, 300]),
    size=st.lists(st.sampled_from([2, 3, 8]), min_size=2, max_size=3),
    affine=st.booleans(),
    last=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_folded_batch_norm_equals_torchs(channels, size, affine, last, dtype):
    torch.manual_seed(0)
    plain = nn.Sequential({2: nn.BatchNorm2d, 3: nn.BatchNorm3d}[len(size)](channels, affine=affine), nn.ELU(1, True))
    for parameter in plain.parameters():
        nn.init.uniform_(parameter, 0.5, 2)
    adapt_batch_norms(folded := deepcopy(plain), torch.device("cpu"))
    assert type(folded[0]) is FoldedBatchNorm
    images, gradient = (3 + 2 * torch.randn(2, 3, channels, *size)).to(dtype)
    results = []
    for network in (plain, folded):
        given = (channels_last(images) if last else images).clone().requires_grad_()
        (output := network(given)).backward(gradient)
        found = [output, given.grad, *(parameter.grad for parameter in network.parameters())]
        results.append([*found, network[0].running_mean, network[0].running_var, network.eval()(images)])
    for theirs, ours in zip(*results, strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).norm() <= (1e-4 if dtype == torch.float32 else 0.02) * theirs.norm()


def plain_muon(weight, gradients, rate, decay):
    momentum = torch.zeros_like(weight)
    for gradient in gradients:
        momentum = 0.9 * momentum + 0.1 * gradient
        u, values, v = torch.linalg.svd((0.1 * gradient + 0.9 * momentum).flatten(1), full_matrices=False)
        values = values / (values.norm() + 1e-12)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        update = (u * values) @ v
        weight = weight - rate * (0.2 * max(update.shape) ** 0.5 * update.view(weight.shape) + decay * weight)
    return weight


@pytest.mark.parametrize("size", [1e-7, 1, 0])
def test_muon_equals_its_definition_by_singular_values(size):
    torch.manual_seed(0)
    shapes = [(8, 1, 3, 3), (16, 8, 3, 3), (8, 8, 3, 3, 3), (16, 1, 3, 3), (16, 4, 1, 1), (8,)]
    weights = [channels_last(torch.randn(shape)) for shape in shapes]
    # Some rows are faint, as those of real gradients are.
    steps = [
        [size * (torch.randn(w.shape).movedim(0, -1) * torch.logspace(0, -4, len(w))).movedim(-1, 0) for w in weights]
    ]
    steps.append([size * torch.randn(w.shape) for w in weights])
    expected = [plain_muon(w.double(), [s[i].double() for s in steps], 0.1, 0.05) for i, w in enumerate(weights[:-1])]
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    optimiser = Optimiser(OptimiserSettings(), weights, torch.tensor(0.1))
    for gradients in steps:
        torch._foreach_copy_([weight.grad for weight in weights], gradients)
        optimiser.step()
    torch.testing.assert_close(weights[:-1], [weight.float() for weight in expected], atol=2e-4, rtol=0)
