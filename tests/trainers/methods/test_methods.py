"""Every method inside the real loop."""

import os
import re
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fewseg.errors import FewsegError
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers.engine.assembly import inspect_job
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.inference.model import Model
from fewseg.trainers.job import build_loop
from fewseg.trainers.methods import METHODS, check_pairing
from fewseg.trainers.presets import PRESETS
from fewseg.trainers.spec import resolve_spec
from tests.trainers.jobs import Recorder, tiny_spec, train

NAMES = list(METHODS)
PATCHES = {"2d": [16, 16], "3d": [8, 16, 16]}
DOCS = Path(__file__).parents[3] / "docs" / "methods.md"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("phantom") / "data", cases=8, shape=(12, 32, 32))


def spec_for(data, name, **settings):
    rival = {"method.rival": "vnet", "method.rival_width": 4} if name == "cross-teaching" else {}
    scales = {"network.stride": 1} if name == "urpc" and "network__name" not in settings else {}
    return tiny_spec(data, name, **{"data.validation": 2, "warmup.shape": "constant"} | rival | scales | settings)


def loop_after(steps, spec, folder):
    loop = build_loop(spec, inspect_job(spec), folder, Reporter())
    for _ in range(steps):
        loop.take_step()
    return loop


class Operators(TorchDispatchMode):
    """Every operator that runs, with its tensors' shapes and its plain arguments, which a graph would freeze."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        self.calls.append((str(func), [leaf.shape if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]))
        return func(*args, **kwargs or {})


def operators_of_a_step(loop):
    """What a graph would hold; the optimiser is left out, as on a CPU it reads its rate."""
    loop.step.optimiser.step = lambda: None
    with Operators() as operators:
        loop.step(loop.progress.warmup_start is not None)
    return operators.calls


def assert_fit_for_a_graph(loop, allowed=()):
    first = operators_of_a_step(loop)
    loop.take_step()
    assert first == operators_of_a_step(loop)
    barred = {"_local_scalar_dense", "nonzero", "lift_fresh", "masked_select", "bincount", "equal"} - set(allowed)
    assert not barred & {name.split(".")[1] for name, _ in first}


@pytest.mark.parametrize(("patch", "precision"), [("2d", "bf16"), ("3d", "fp32")])
@pytest.mark.parametrize("name", NAMES)
def test_both_phases_train_and_are_fit_for_a_graph(data, tmp_path, name, patch, precision):
    spec = spec_for(data, name, plan__patch=PATCHES[patch], precision=precision, network__dropout=0.1)
    loop = loop_after(1, spec, tmp_path)
    assert_fit_for_a_graph(loop)
    while loop.progress.step < 5:
        loop.take_step()
    assert (loop.progress.warmup_start is not None) == METHODS[name].uses_unlabelled
    assert_fit_for_a_graph(loop)
    assert all(parameter.grad.isfinite().all() for parameter in loop.step.parameters)
    losses = loop.step.mean_losses()
    assert all(0 <= value < 100 for value in losses.values())
    assert (len(losses) > 2) == METHODS[name].uses_unlabelled


@pytest.mark.parametrize("network", ["enet", "pnet", "vnet", "segresnet", "swin"])
def test_every_network_is_fit_for_a_graph_in_bf16(data, tmp_path, network):
    settings = {"network.name": network, "network.dropout": 0.1, "precision": "bf16", "optimiser.name": "sgd"}
    loop = loop_after(1, spec_for(data, "supervised", plan__patch=[16, 16], **settings), tmp_path)
    # MONAI fills Swin's mask by `mask[box] = number`. That number is lifted, but on a GPU it is a kernel's argument.
    assert_fit_for_a_graph(loop, ["lift_fresh"] if network == "swin" else [])
    assert all(parameter.grad.isfinite().all() for parameter in loop.step.parameters)


@pytest.mark.gpu
@pytest.mark.parametrize("patch", PATCHES)
@pytest.mark.parametrize(
    ("name", "network"),
    [*((name, "unet") for name in NAMES), *(("pict", n) for n in ("enet", "pnet", "vnet", "segresnet", "swin"))],
)
def test_a_gpu_replays_the_step_from_a_graph(data, tmp_path, name, network, patch):
    settings = {"device": "cuda", "precision": "auto", "network.name": network, "network.dropout": 0.1}
    spec = tiny_spec(data, name, plan__patch=PATCHES[patch], steps=20, **settings)
    loop = loop_after(12, spec, tmp_path)
    assert loop.runner.graphed, loop.runner.failure
    assert all(parameter.isfinite().all() for parameter in loop.step.parameters)


def changes(data, name, folder):
    """Gradients, statistics and losses of a step in each phase. The rate is tiny, so rounding does not compound."""
    settings = {"batch": 4, "steps": 4, "plan.patch": [32, 16], "optimiser.name": "sgd", "optimiser.rate": 1e-7}
    eager = {"unimatch": {"method.threshold": 0.5}, "pict": {"method.balance": True}}
    loop, found = loop_after(0, spec_for(data, name, **settings | eager.get(name, {})), folder), {}
    for step in range(2):
        loop.take_step()
        found[f"gradient {step}"] = torch.cat([parameter.grad.flatten() for parameter in loop.step.parameters])
        found |= {f"{term} {step}": torch.tensor(value) for term, value in loop.step.mean_losses().items()}
    assert (loop.progress.warmup_start == 1) == METHODS[name].uses_unlabelled
    found["statistics"] = torch.cat([value for key, value in loop.method.named_buffers() if "running" in key])
    return {f"{name}: {key}": value for key, value in found.items()}


def _worker(rank, data, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / "store"), 2), rank=rank, world_size=2)
    found = {key: value for name in NAMES for key, value in changes(data, name, folder).items()}
    save_file(found, folder / f"{rank}.safetensors")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def two_workers(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    torch.multiprocessing.spawn(_worker, (data, folder), nprocs=2)
    return [load_file(folder / f"{rank}.safetensors") for rank in range(2)]


@pytest.mark.parametrize("name", NAMES)
def test_two_workers_match_one(data, tmp_path, two_workers, name):
    for key, alone in changes(data, name, tmp_path).items():
        first, second = (found[key] for found in two_workers)
        assert torch.equal(first, second), key
        assert (first - alone).norm() <= 0.01 * alone.norm(), key


@pytest.fixture(scope="module")
def finer_data(tmp_path_factory):
    """On the coarser phantom Dice soon levels off, so that later progress would be lost in rounding."""
    return write_phantom(tmp_path_factory.mktemp("finer") / "data", cases=8, shape=(12, 48, 48))


@pytest.mark.parametrize("name", NAMES)
def test_learns_the_phantom(finer_data, tmp_path, name):
    settings = {"steps": 250, "batch": 4, "network.width": 8, "plan.patch": [32, 32], "plan.context": 0.66}
    settings |= {"warmup.start": 0.2, "warmup.shape": "linear", "warmup.peak": 0.3}
    settings |= {"ema.decay": 0.9, "scoring.validations": 5}
    spec, reporter = spec_for(finer_data, name, **settings), Recorder()
    loop = build_loop(spec, inspect_job(spec), tmp_path, reporter)
    loop.run()
    at_start, *_, last = (row["validation/dice"] for row in reporter.rows if "validation/dice" in row)
    assert last > max(0.45, at_start + 0.05)
    if METHODS[name].uses_unlabelled:
        terms = {key: value for key, value in reporter.rows[-1].items() if key.startswith("loss/")}
        assert loop.progress.warmup_start == 50 and reporter.rows[-1]["weight"] >= 0.3
        assert len(terms) > 2 and min(terms.values()) > 0


def test_cross_teaching_trains_a_transformer_and_saves_the_convolutional_network(data, tmp_path):
    spec = tiny_spec(data, "cross-teaching", steps=4, optimiser__name="sgd")
    loop = loop_after(2, spec, tmp_path)
    attention = [weight for key, weight in loop.method.rival.named_parameters() if "attn.qkv.weight" in key]
    assert attention and all(weight.grad.any() for weight in attention)
    assert type(loop.network).__name__ == "UNet"


@pytest.mark.parametrize("name", NAMES)
def test_every_preset_resolves_with_the_weights_of_the_source(name):
    specs = {preset: resolve_spec("data", method=name, preset=preset) for preset in PRESETS}
    own = {"unimatch": (0.5, 0.5, "constant"), "bcp": (1, 0.5, "constant"), "relabel": (2, 1, "constant")}
    own |= dict.fromkeys(["pict", "cpict", "supervised"], (2, 1, "gaussian"))
    paper = specs.pop("paper")
    assert (paper.supervised_weight, paper.warmup.peak, paper.warmup.shape) == own.get(name, (1, 0.1, "gaussian"))
    assert all(spec.warmup.fit > 0 and spec.warmup.start > 0 for spec in specs.values())


@pytest.mark.parametrize("name", NAMES)
def test_runs_under_the_paper_preset(data, tmp_path, name):
    settings = {"steps": 4, "plan.patch_2d": 16, "network.width": 2, "batch": 2, "device": "cpu"}
    settings |= {"method.rival": "vnet", "method.rival_width": 2} if name == "cross-teaching" else {}
    loop = loop_after(2, resolve_spec(data, method=name, preset="paper", labelled=2, settings=settings), tmp_path)
    assert (loop.progress.warmup_start is not None) == METHODS[name].uses_unlabelled
    assert 0 < loop.step.mean_losses()["total"] < 100


@pytest.mark.parametrize("name", ["urpc", "unimatch"])
def test_methods_that_need_features_take_a_vnet_and_refuse_an_enet(data, tmp_path, name):
    assert loop_after(5, spec_for(data, name, network__name="vnet"), tmp_path).progress.warmup_start
    with pytest.raises(FewsegError, match=f"{name} .* features.* unet or vnet"):
        check_pairing(name, "enet")
    with pytest.raises(FewsegError, match="unet or vnet"):
        loop_after(0, spec_for(data, name, network__name="enet"), tmp_path)


def test_urpc_refuses_a_patch_with_one_scale(data, tmp_path):
    with pytest.raises(FewsegError, match=r"plan\.patch"):
        loop_after(0, spec_for(data, "urpc", plan__patch=[8, 8]), tmp_path)


def test_the_examples_in_the_docs_train(data, tmp_path, monkeypatch):
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", DOCS.read_text(), re.DOTALL):
        (tmp_path / name).write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FEWSEG_TRUST", "my_method,my_network")
    spec = tiny_spec(
        data, "my_method:MinimumEntropy", network={"name": "my_network:Shallow", "kernel": 7}, method__scale=0.5
    )
    reporter = Recorder()
    outcome, _ = train(spec, tmp_path / "run", reporter)
    assert reporter.rows[-1]["loss/entropy"] > 0
    network = Model.load(outcome["model"]).network
    assert (type(network).__name__, network[0].kernel_size) == ("Shallow", (7, 7))
    with pytest.raises(FewsegError, match="network: Unknown setting 'kernel'"):
        tiny_spec(data, network__kernel=7)
    assert_fit_for_a_graph(loop_after(5, spec, tmp_path))
