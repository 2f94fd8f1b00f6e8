"""`python -m benchmarks.gpu_memory`: the GPU memory of the `default` preset, counted on torch's meta device.

It needs no GPU. All is in fp32, as on cards without bf16, and cuDNN's workspaces are not counted.
"""

import weakref
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fewseg.imaging.planning.plan import Plan
from fewseg.trainers.data.augment import Augment
from fewseg.trainers.data.cache import Prepared
from fewseg.trainers.data.pool import Pool
from fewseg.trainers.data.sampler import Sampler
from fewseg.trainers.engine.step import Step
from fewseg.trainers.inference.sliding_window import WHOLE_PATCHES, Segmenter
from fewseg.trainers.methods import Kit, method_class
from fewseg.trainers.networks import Frame, build_network
from fewseg.trainers.runtime import Runtime
from fewseg.trainers.spec import resolve_spec

META = torch.device("meta")


class MetaRuntime(Runtime):
    def autocast(self) -> Any:
        return nullcontext()

    def place(self, module: Any, training: bool = True) -> Any:
        return module.to(self.device)


class Peak(TorchDispatchMode):
    """The most bytes that the tensors made within it held at once."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes, self._alive = 0, {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "_fused_" in func.__name__:  # The optimiser's kernels work in place, and not on the meta device.
            return None
        result = func(*args, **kwargs or {})
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)):
            if id(storage) not in self._alive:
                self._alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._alive.pop, id(storage))
                self.bytes = max(self.bytes, sum(self._alive.values()))
        return result


def needs(dims: int, classes: int, batch: int | None = None) -> tuple[int, int]:
    """The bytes of a step with unlabelled scans, with its networks and optimiser; and of inference's least pass."""
    spec, runtime = resolve_spec("scans", settings={"device": "cuda", "batch": batch}), MetaRuntime(META, False)
    patch, ones = (spec.plan.patch_2d,) * 2 if dims == 2 else (spec.plan.patch_3d,) * 3, (1,) * dims
    sizes = {"dims": dims, "spacing": ones, "zoom": ones, "typical": patch, "patch": patch}
    plan = Plan(**sizes, windows=[None], foreground=0.5, flips=("x", "y"), turns=False)
    frame, batch = Frame(1, classes, patch), spec.total_batch(dims, 1)
    pool = Pool([Prepared("", (1, 1, 1), Path(), None)], plan, batch, 100, 0, META)
    with Peak() as training:
        kit = Kit(frame, lambda: build_network(spec.network, frame), torch.zeros((), device=META))
        with META:
            method = runtime.place(method_class(spec.method.name)(spec.method, kit))
        Step(method, Sampler(pool, pool, Augment(spec.augment, plan, META), plan, batch), spec, runtime)(True)
    longest = int(WHOLE_PATCHES[dims] * patch[-1])
    with Peak() as inference:
        segmenter = Segmenter(method.teacher, plan, runtime)
        list(segmenter.probabilities(torch.zeros(1, *[1] * (dims == 2), *patch[:-1], longest, device=META)))
    return training.bytes, inference.bytes


if __name__ == "__main__":
    print("| Dimensions | Classes | Batch | Step, GB | Inference, GB |\n|---|--:|--:|--:|--:|")
    for dims, classes, batch in [(2, 4, 8), (2, 16, 8), (2, 64, 8), (3, 4, 2), (3, 16, 2), (3, 32, 2), (3, 32, 1)]:
        step, inference = needs(dims, classes, batch)
        print(f"| {dims}D | {classes} | {batch} | {step / 1e9:.2f} | {inference / 1e9:.2f} |", flush=True)
