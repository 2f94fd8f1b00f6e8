import subprocess
import sys

import pytest
import torch
from torch import nn

from fewseg.errors import FewsegError
from fewseg.trainers.inference.sliding_window import for_inference
from fewseg.trainers.networks import NETWORKS, Frame, build_network
from fewseg.trainers.networks.unet import UNetOptions


def build(name, patch=(16, 16), channels=1, classes=4, **settings):
    torch.manual_seed(0)
    return build_network(UNetOptions(name=name, **{"width": 2} | settings), Frame(channels, classes, patch))


def size(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("patch", "channels", "classes", "norm"),
    [((8, 8), 1, 2, "instance"), ((37, 20), 5, 7, "batch"), ((8, 8, 8), 3, 3, "batch"), ((9, 18, 8), 1, 2, "instance")],
)
@pytest.mark.parametrize("name", NETWORKS)
def test_takes_any_patch_channels_and_classes(name, patch, channels, classes, norm):
    network, images = build(name, patch, channels, classes, norm=norm, dropout=0), torch.rand(1, channels, *patch)
    logits = network(images)
    assert logits.shape == (1, classes, *patch)
    logits.square().mean().backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters())
    # `network.start_from` takes the last weights for the layer that depends on the classes.
    assert len(next(reversed(network.state_dict().values()))) == classes


@pytest.mark.parametrize("name", NETWORKS)
def test_width_and_dropout_change_it_and_folding_does_not(name):
    network, images = build(name, dropout=0.9), torch.rand(4, 1, 16, 16)
    assert size(build(name, width=10)) > 2 * size(network)
    assert not torch.equal(network(images), network(images))
    torch.testing.assert_close(for_inference(network)(images), network.eval()(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "patch", "published"), [("vnet", (112,) * 3, 9_448_900), ("pnet", (256,) * 2, 486_596)]
)
def test_has_the_weights_of_the_benchmark_but_for_biases_that_normalisation_removes(name, patch, published):
    with torch.device("meta"):
        network = build(name, patch, width=16)
    biases = sum(layer.num_features for layer in network.modules() if hasattr(layer, "running_mean"))
    assert size(network) + biases == published


def test_enet_has_the_size_of_the_benchmark():
    assert size(build("enet", width=16)) == pytest.approx(349_284, rel=0.01)


def test_monai_is_imported_only_for_its_networks():
    code = "import sys, fewseg.trainers.networks; sys.exit('monai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


class Shrinking(nn.Conv2d):
    def __init__(self, settings, frame):
        super().__init__(frame.channels, frame.classes, 3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("v-net", "Did you mean 'vnet'"),
        ("no_such_module:Net", "PYTHONPATH"),
        ("pathlib:Path", "not a subclass"),
        ("builtins:print", "not a subclass"),
        ("fewseg.__main__:main", "FEWSEG_TRUST"),
        ("../net:Net", "module:Class"),
        ("torch.nn:Conv2d", r"Conv2d\(settings, frame\)"),
        (f"{__name__}:Shrinking", r"gave \(1, 4, 14, 14\)"),
    ],
)
def test_an_unfit_network_is_refused_with_the_cause(name, message, monkeypatch):
    monkeypatch.setenv("FEWSEG_TRUST", "no_such_module")
    with pytest.raises(FewsegError, match=message):
        build(name)
