"""Whole jobs on a pretended GPU, which computes on the CPU but refuses to mix devices as a real one does.

This finds tensors left on the wrong side. It says nothing of CUDA's kernels, graphs or speed.
"""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers import job, runtime
from fewseg.trainers.engine import fitting
from fewseg.trainers.engine.graph import Runner
from fewseg.trainers.engine.reporting import Stopped
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.sliding_window import Segmenter
from fewseg.trainers.job import build_loop, inspect_job
from fewseg.trainers.methods import METHODS
from fewseg.trainers.suggestion.doubts import rank_cases
from tests.trainers.data.test_sampling import plan_for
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
    """The bytes that it has free, and that any work on it takes."""
    card = SimpleNamespace(free=10**10, peak=1000)
    monkeypatch.setattr(runtime.Runtime, "__init__", lambda self, *_: vars(self).update(device=GPU, bf16=False))
    monkeypatch.setattr(runtime.Runtime, "describe", lambda _: {})
    monkeypatch.setattr(runtime.Runtime, "data_budget", lambda _: 10**9)
    monkeypatch.setattr(runtime.Runtime, "free_memory", lambda _: card.free)
    monkeypatch.setattr(runtime.Runtime, "with_peak_memory", lambda _, work: (work(), card.peak))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.cuda, "default_generators", [torch.default_generator])
    with PretendedGpu():
        yield card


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
def test_a_job_resumes_and_its_model_is_used(data, tmp_path, gpu, patch, sums_on_device):
    gpu.free = 10**10 if sums_on_device else 10**4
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


class Cramped(torch.nn.Module):
    """Runs out of memory on more than `room` voxels."""

    def __init__(self, room=10**9):
        super().__init__()
        self.room, self.passes = room, []

    def forward(self, images):
        self.passes.append(images.numel())
        if images.numel() > self.room:
            raise torch.OutOfMemoryError
        return torch.cat([images, -images], 1)


def labelled_by(network, image, patch):
    segmenter = Segmenter(network, plan_for(patch, flips=("x", "y")), runtime.Runtime())
    slabs = list(segmenter.probabilities(image))
    torch.testing.assert_close(torch.cat(slabs, 1).cpu(), torch.cat([image, -image]).softmax(0))
    return slabs, segmenter.network.passes


@given(dims=st.sampled_from([2, 3]), depth=st.integers(1, 9), side=st.integers(4, 14), free=st.integers(10, 21))
def test_a_scans_slabs_are_on_one_device_whatever_is_free(gpu, dims, depth, side, free):
    gpu.free = 2**free
    slabs, _ = labelled_by(Cramped(), torch.rand(1, depth, side, side), (8,) * dims)
    assert len({slab.device for slab in slabs}) == 1
    assert all(80 * slab[0].numel() <= gpu.free / 2 for slab in slabs if on_gpu(slab))


@pytest.mark.parametrize(("peak", "most"), [(10**6, 64 * 40), (10**7, 64 * 4), (10**9, 64)])
def test_a_pass_is_as_large_as_the_network_and_the_card_allow(gpu, peak, most):
    gpu.free, gpu.peak = 8 * 10**7, peak
    assert max(labelled_by(Cramped(), torch.rand(1, 20, 8, 8), (8, 8))[1]) == most


@pytest.mark.parametrize("patch", [(8, 8), (4, 4, 4)])
def test_a_pass_that_runs_out_of_memory_is_halved_for_good(gpu, monkeypatch, patch):
    monkeypatch.setattr(runtime.Runtime, "pass_voxels", 512)
    image = torch.rand(1, 9, 8, 12)
    passes = labelled_by(Cramped(room=130), image, patch)[1]
    assert 0 < sum(size > 130 for size in passes) <= 3 and passes[-1] == 128
    segmenter = Segmenter(Cramped(), plan_for(patch), runtime.Runtime())
    segmenter.network.room = 63
    with pytest.raises(torch.OutOfMemoryError):
        list(segmenter.probabilities(image))


@pytest.mark.parametrize(
    ("free_gb", "settings", "batch", "memory_gb"),
    [(9, {}, None, None), (7, {}, None, 0.5), (4, {}, 2, 0.5), (1, {}, 1, 0.1), (4, {"batch": 4}, 4, 0.1)],
)
def test_the_batch_and_the_data_are_fitted_to_the_card(data, gpu, monkeypatch, free_gb, settings, batch, memory_gb):
    gpu.free = free_gb * 10**9
    monkeypatch.setattr(fitting, "_step_bytes", lambda *given: 1e9 * given[-1])
    asked = spec_for(data, "pict", [16, 16], **{"batch": None, "memory_gb": None} | settings)
    spec, warnings = fitting.fit_to_gpu(asked, SimpleNamespace(plan=plan_for((16, 16))), runtime.Runtime())
    assert (spec.batch, spec.memory_gb, bool(warnings)) == (batch, memory_gb, batch != asked.batch)


def test_a_job_that_runs_out_halves_its_batch_says_so_and_scores_without_its_graph(data, tmp_path, gpu, monkeypatch):
    build, events = fitting.build_step, []

    def cramped(spec, *rest):
        if spec.batch > 4:  # labelled patches, and those that stand in for the unlabelled
            raise torch.OutOfMemoryError
        return build(spec, *rest)

    monkeypatch.setattr(fitting, "build_step", cramped)
    monkeypatch.setattr(Runner, "close", lambda _: events.append("closed"))
    monkeypatch.setattr(job, "with_references", lambda model, _: events.append("scoring") or model)
    spec = spec_for(data, "relabel", [24, 24], batch=None, steps=1, optimiser__name="sgd")
    outcome, _ = train(spec, tmp_path, recorder := Recorder())
    assert recorder.facts["runtime"]["batch"] == 2 and "the batch is 2" in outcome["warnings"][0]
    assert events == ["closed", "scoring"]
