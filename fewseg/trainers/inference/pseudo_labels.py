"""Label whole unlabelled scans with a network, the workers sharing the work, and train on the result."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fewseg.imaging.planning.anatomy import keep_largest
from fewseg.trainers import workers
from fewseg.trainers.data.pool import Pool
from fewseg.trainers.inference.sliding_window import Segmenter
from fewseg.trainers.runtime import Runtime

_LEAST_CASES = 4


@dataclass(frozen=True)
class Draft:
    case: int
    labels: bytes
    confidence: float
    """Mean probability of the structures that cleaning kept, counting what it removed as zero."""


@dataclass(frozen=True)
class Drafter:
    pool: Pool
    runtime: Runtime
    step_voxels: int

    def draft(self, network: nn.Module, steps: float, round_: int) -> list[Draft]:
        """Drafts of as many cases as have the voxels of `steps` training steps. Each round starts elsewhere."""
        segmenter, cases = Segmenter(network, self.pool.plan, self.runtime), self.pool.cases
        cost = np.mean([math.prod(case.shape) for case in cases]) * len(segmenter.views)
        count = min(len(cases), max(_LEAST_CASES, int(steps * self.step_voxels / cost)))
        order = np.random.default_rng(self.pool.seed).permutation(len(cases))
        chosen = np.roll(order, -round_ * count)[:count].tolist()
        return workers.gather([self._draft(segmenter, case) for case in workers.share(chosen)])

    def _draft(self, segmenter: Segmenter, case: int) -> Draft:
        image = torch.from_numpy(self.pool.cases[case].image())
        peaks = [slab.max(0) for slab in segmenter.probabilities(image)]
        labels = torch.cat([peak.indices.byte() for peak in peaks]).cpu().numpy()
        certainty = torch.cat([peak.values for peak in peaks]).cpu().numpy()
        found = np.count_nonzero(labels)
        keep_largest(labels, self.pool.plan.one_piece)
        return Draft(case, Pool.pack(labels), float(certainty[labels > 0].sum() / max(found, 1)))

    def adopt(self, drafts: list[Draft]) -> None:
        """From the next step, unlabelled patches come from these cases, with `Batch.drafts` as their labels."""
        self.pool.use_drafts({draft.case: draft.labels for draft in drafts})
