"""Whole jobs on a pretended GPU, which computes on the CPU but refuses to mix devices as a real one does.

This finds tensors left on the wrong side. It says nothing of CUDA's kernels, graphs or speed.
"""

from contextlib import nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers import runtime
from fewseg.trainers.engine.reporting import Stopped
from fewseg.trainers.inference import sliding_window
from fewseg.trainers.inference.model import Model
from fewseg.trainers.job import build_loop, inspect_job
from fewseg.trainers.methods import METHODS
from fewseg.trainers.suggestion.doubts import rank_cases
from tests.trainers.jobs import Recorder, tiny_spec, train

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
MAY_MIX = {"copy_", "__set__", "__setitem__", "_has_compatible_shallow_copy_type", "view_as"}


def on_gpu(value):
    return isinstance(value, torch.Tensor) and hasattr(value.untyped_storage(), "on_gpu")


def names_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


class PretendedGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__":
            return GPU if func.__self__.__name__ == "device" and on_gpu(args[0]) else func(*args)
        if name in ("_parse_to", "device"):
            return func(*args, **kwargs)
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        target = [torch.device(leaf) for leaf in leaves if names_device(leaf)] + [CPU] * (name == "cpu")
        gpu = target[0].type == "cuda" if target else any(map(on_gpu, tensors))
        host = [tensor for tensor in tensors if not on_gpu(tensor) and tensor.ndim]
        indexed_from_host = name == "__getitem__" and on_gpu(args[0])
        if gpu and not target and name not in MAY_MIX and not indexed_from_host:
            assert not host and name not in ("numpy", "__array__"), f"{name} mixes devices"
        args, kwargs = tree_map(lambda leaf: CPU if names_device(leaf) else leaf, (args, kwargs))
        result = func(*args, **kwargs)
        if name in ("to", "cpu") and gpu != on_gpu(result):
            result = result.clone()
        for leaf in tree_leaves(result) if gpu and name not in MAY_MIX else ():
            if isinstance(leaf, torch.Tensor):
                leaf.untyped_storage().on_gpu = True
        return result


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("devices") / "data", cases=5, shape=(10, 24, 24))


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(runtime.Runtime, "__init__", lambda self, *_: vars(self).update(device=GPU, bf16=False))
    monkeypatch.setattr(runtime.Runtime, "describe", lambda _: {})
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.cuda, "default_generators", [torch.default_generator])
    with PretendedGpu():
        yield


def spec_for(data, method, patch, **settings):
    rival = {"method.rival": "vnet", "method.rival_width": 2} if method == "cross-teaching" else {}
    common = {"graph": False, "steps": 4, "memory_gb": 1, "plan.patch": patch, "plan.flips": ["x"], "plan.context": 0}
    common |= {"network.width": 2, "scoring.validations": 1, "scoring.plain": False}
    return tiny_spec(data, method, **common | rival | settings)


def test_the_pretence_can_fail(gpu):
    there = torch.ones(2, device=GPU) + 1
    assert there.device == GPU and there.cpu().device == CPU
    for mistake in (lambda: there + torch.ones(2), there.numpy, lambda: torch.ones(2)[there > 0]):
        with pytest.raises(AssertionError, match="mixes devices"):
            mistake()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_its_step_on_the_device(data, tmp_path, gpu, method):
    spec = spec_for(data, method, [32, 32] if method == "urpc" else [16, 16], steps=2, optimiser__name="sgd")
    running = build_loop(spec, inspect_job(spec), tmp_path, Recorder())
    running.run()
    assert all(map(on_gpu, running.step.parameters))
    assert (running.progress.warmup_start == 1) == METHODS[method].uses_unlabelled


@pytest.mark.parametrize(("patch", "sums_on_device"), [([24, 24], True), ([8, 16, 16], True), ([8, 16, 16], False)])
def test_a_job_resumes_and_its_model_is_used(data, tmp_path, gpu, monkeypatch, patch, sums_on_device):
    monkeypatch.setattr(sliding_window, "_DEVICE_SUM_VALUES", 2**28 * sums_on_device)
    spec = spec_for(data, "relabel", patch, memory_gb=1 if sums_on_device else 4e-5, method__rounds=1)
    with pytest.raises(Stopped):
        train(spec, tmp_path, Recorder(2))
    outcome, _ = train(spec, tmp_path, checkpoint=tmp_path / "checkpoint.safetensors")
    model, dataset = Model.load(outcome["model"]), open_dataset(data, spec.data)
    with torch.no_grad():
        model.network.head.offsets[1] += 20  # So that there is something to paint.
    found = model.segment(read_scan(dataset.validation[0].image), probabilities=True, uncertainty=True)
    assert model.runtime.device == GPU and found.labels.all()
    assert len(rank_cases(model, dataset, 1)) == 1
