"""Our BatchNorm and Muon, against the plain ones."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fewseg.trainers import workers
from fewseg.trainers.engine.norms import CpuSyncBatchNorm, make_synchronous, synchronise_batch_norms
from fewseg.trainers.engine.optimiser import Optimiser, OptimiserSettings, parameter_groups
from fewseg.trainers.inference.sliding_window import for_inference
from fewseg.trainers.losses import segmentation_loss
from fewseg.trainers.networks import NETWORKS, Frame, build_network, network_options
from fewseg.trainers.runtime import Runtime, channels_last

CPU = Runtime.choose("cpu")


@given(
    channels=st.sampled_from([1, 3, 8, 300]),
    size=st.lists(st.sampled_from([2, 3, 8]), min_size=2, max_size=3),
    affine=st.booleans(),
    last=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_synchronous_batch_norm_equals_torchs(channels, size, affine, last, dtype):
    torch.manual_seed(0)
    plain = nn.Sequential({2: nn.BatchNorm2d, 3: nn.BatchNorm3d}[len(size)](channels, affine=affine), nn.ELU(1, True))
    for parameter in plain.parameters():
        nn.init.uniform_(parameter, 0.5, 2)
    make_synchronous((synchronous := deepcopy(plain))[0], CPU)
    images, gradient = (3 + 2 * torch.randn(2, 3, channels, *size)).to(dtype)
    results = []
    for network in (plain, synchronous):
        given = (channels_last(images) if last else images).clone().requires_grad_()
        (output := network(given)).backward(gradient)
        found = [output, given.grad, *(parameter.grad for parameter in network.parameters())]
        results.append([*found, network[0].running_mean, network[0].running_var, network.eval()(images)])
    for theirs, ours in zip(*results, strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).norm() <= (1e-4 if dtype == torch.float32 else 0.02) * theirs.norm()


@given(kernel=st.sampled_from([3, 5]), size=st.permutations([6, 4]), depth=st.integers(1, 6))
def test_a_convolution_in_bf16_has_the_right_gradient_on_thin_input(kernel, size, depth):
    torch.manual_seed(0)
    layer, images, gradients = nn.Conv3d(32, 32, kernel, padding=kernel // 2), torch.randn(2, 32, depth, *size), []
    for precision in ("fp32", "bf16"):
        runtime = Runtime.choose("cpu", precision)
        with runtime.autocast():
            output = (placed := runtime.place(deepcopy(layer)))(channels_last(images))
        output.float().square().sum().backward()
        gradients.append(placed.weight.grad)
    assert (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_has_a_sane_gradient_in_bf16_on_a_real_patch(name):
    """The deepest levels of this patch, which hippocampus gets, are thinner than a kernel."""
    frame, norms = Frame(1, 3, (8, 16, 16) if name == "pnet" else (32, 48, 32)), []  # pnet never shrinks its input
    for precision in ("fp32", "bf16"):
        torch.manual_seed(0)
        runtime = Runtime.choose("cpu", precision)
        network = runtime.place(build_network(network_options(name)(name=name, slim=True, dropout=0), frame))
        images = torch.rand(2, 1, *frame.patch)
        with runtime.autocast():
            segmentation_loss(network(channels_last(images)), (3 * images[:, 0]).byte()).backward()
        norms.append(torch.nn.utils.get_total_norm([part.grad for part in network.parameters()]).item())
    assert norms[1] == pytest.approx(norms[0], rel=0.25)


class NormAndRelu(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


class ConvAndRelu(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).relu()


@pytest.mark.parametrize(
    "layers",
    [
        (nn.Conv2d(1, 3, 3), NormAndRelu(3)),
        (ConvAndRelu(1, 3, 3), nn.BatchNorm2d(3)),
        (nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3, track_running_stats=False)),
    ],
)
def test_folding_for_inference_changes_no_unusual_layer(layers):
    network, images = nn.Sequential(*layers), torch.randn(2, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    network(3 + images)
    torch.testing.assert_close(for_inference(network)(images), network.eval()(images))


def test_a_subclass_of_batch_norm_is_kept_and_named(monkeypatch, capsys):
    monkeypatch.setattr(workers, "count", lambda: 2)
    synchronise_batch_norms(network := nn.Sequential(nn.BatchNorm2d(3), NormAndRelu(3)), CPU)
    assert list(map(type, network)) == [CpuSyncBatchNorm, NormAndRelu]
    assert "NormAndRelu" in capsys.readouterr().err


@pytest.mark.parametrize("rule", ["adamw", "sgd"])
def test_each_group_moves_at_its_own_rate_as_under_torchs_optimiser(rule):
    torch.manual_seed(0)
    theirs = deepcopy(ours := [torch.randn(4, 3), torch.randn(5)])
    groups = [{"params": ours[:1], "rule": rule}, {"params": ours[1:], "rule": rule, "lr": torch.tensor(0.01)}]
    groups_of_torch = [{"params": theirs[:1]}, {"params": theirs[1:], "lr": 0.01}]
    plain = partial(torch.optim.SGD, momentum=0.9) if rule == "sgd" else torch.optim.AdamW
    optimisers = (
        Optimiser(groups, OptimiserSettings(), torch.tensor(0.1)),
        plain(groups_of_torch, 0.1, weight_decay=0.05),
    )
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad, other.grad = torch.randn_like(one).expand(2, *one.shape).clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs)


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
    optimiser = Optimiser(parameter_groups(weights, OptimiserSettings()), OptimiserSettings(), torch.tensor(0.1))
    for gradients in steps:
        torch._foreach_copy_([weight.grad for weight in weights], gradients)
        optimiser.step()
    torch.testing.assert_close(weights[:-1], [weight.float() for weight in expected], atol=2e-4, rtol=0)
