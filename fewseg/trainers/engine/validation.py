"""Quick scores during a run, on the device and on the plan's grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fewseg.imaging.planning.plan import Plan
from fewseg.trainers import workers
from fewseg.trainers.data.cache import Prepared
from fewseg.trainers.data.pool import voxel_bytes
from fewseg.trainers.data.sampler import Sampler
from fewseg.trainers.inference.sliding_window import Segmenter
from fewseg.trainers.losses import hard, overlaps
from fewseg.trainers.runtime import Runtime

_FIT_BATCHES = 6


class Validator:
    def __init__(self, cases: Sequence[Prepared], plan: Plan, classes: int, runtime: Runtime, budget: int) -> None:
        self.cases, self.plan, self.classes, self.runtime = workers.share(cases), plan, classes, runtime
        fits = sum(math.prod(case.shape) for case in self.cases) * voxel_bytes(plan) <= budget
        self._resident = [self._read(case) for case in self.cases] if fits else None

    def _read(self, case: Prepared) -> tuple[Tensor, Tensor]:
        device = self.runtime.device
        return torch.tensor(case.image(), device=device), torch.tensor(case.labels(), device=device)

    def __call__(self, network: nn.Module) -> list[float]:
        """Each foreground class's mean Dice over the cases in which it was sought and is true or found; else NaN."""
        segmenter, counts = Segmenter(network, self.plan, self.runtime, tta=False), []
        for case, (image, labels) in zip(self.cases, self._resident or map(self._read, self.cases), strict=True):
            start, found = 0, []
            for slab in segmenter.probabilities(image):  # Counting takes many bytes a voxel, so not all at once.
                truth = labels[start : (start := start + slab.shape[1])].to(slab.device)
                found.append(overlaps(hard(slab[None])[0], truth, self.classes))
            counts.append(torch.stack(found).sum(0).cpu())
            counts[-1][:, [index - 1 for index in case.undrawn]] = 0
        shared, sizes = torch.stack(workers.gather(counts)).unbind(1)
        return (shared / sizes).nanmean(0).tolist()


@torch.no_grad()
def labelled_fit(teacher: nn.Module, sampler: Sampler, classes: int, runtime: Runtime) -> list[float]:
    """The teacher's Dice on some labelled patches, for each class that they hold."""
    counts = []
    for _ in range(_FIT_BATCHES):
        images, labels = sampler.patches(sampler.labelled, sampler.batch)
        with runtime.autocast():
            counts.append(overlaps(hard(teacher(images)), labels, classes))
    shared, sizes = workers.total(torch.stack(counts).sum(0))
    return (shared / sizes)[sizes > 0].tolist()
