"""Pseudo-label whole unlabelled scans with a network, the workers sharing the work, and train on the result."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.cleaning import remove_stray_pieces
from fewseg.trainers import workers
from fewseg.trainers.data.cache import Prepared
from fewseg.trainers.data.pool import Pool
from fewseg.trainers.inference.sliding_window import Segmenter
from fewseg.trainers.runtime import Runtime

_LEAST_CASES = 4


@dataclass(frozen=True)
class PseudoLabel:
    case: int
    labels: bytes
    confidence: float
    """Mean probability of the structures that cleaning kept, counting what it removed as zero."""
    size: float
    """Its most stunted class, as a share of the least that a labelled case has of that class; 1 at the most."""


def _class_voxels(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels[labels > 0], minlength=IGNORE + 1)[:IGNORE]


def keep_to_marks(labels: np.ndarray, marks: np.ndarray, undrawn: tuple[int, ...]) -> None:
    """Make the prediction for a partly labelled scan agree with what was drawn, in place."""
    settled = (marks != IGNORE) & ~((marks == 0) & np.isin(labels, (*undrawn, IGNORE) if undrawn else ()))
    labels[settled] = marks[settled]


@dataclass(frozen=True)
class PseudoLabeller:
    pool: Pool
    runtime: Runtime
    step_voxels: int
    labelled: Pool

    @cached_property
    def _least_voxels(self) -> np.ndarray:
        return np.min([_class_voxels(np.asarray(case.labels())) for case in self.labelled.cases], axis=0)

    @cached_property
    def _labelled_by_name(self) -> dict[str, Prepared]:
        return {case.name: case for case in self.labelled.cases}

    def label(self, network: nn.Module, steps: float, round_: int) -> list[PseudoLabel]:
        """Pseudo-labels for as many cases as have the voxels of `steps` training steps. Each round starts elsewhere."""
        segmenter, cases = Segmenter(network, self.pool.plan, self.runtime), self.pool.cases
        cost = np.mean([math.prod(case.shape) for case in cases]) * len(segmenter.views)
        count = min(len(cases), max(_LEAST_CASES, int(steps * self.step_voxels / cost)))
        order = np.random.default_rng(self.pool.seed).permutation(len(cases))
        chosen = np.roll(order, -round_ * count)[:count].tolist()
        return workers.gather([self._label_case(segmenter, case) for case in workers.share(chosen)])

    def _label_case(self, segmenter: Segmenter, case: int) -> PseudoLabel:
        image = torch.from_numpy(self.pool.cases[case].image())
        found_in_slabs = (slab.max(0) for slab in segmenter.probabilities(image))
        # Off the GPU at once: a whole scan's peaks would take 12 bytes a voxel there.
        peaks = [torch.return_types.max((values.cpu(), indices.byte().cpu())) for values, indices in found_in_slabs]
        labels = torch.cat([peak.indices.byte() for peak in peaks]).cpu().numpy()
        certainty = torch.cat([peak.values for peak in peaks]).cpu().numpy()
        found = np.count_nonzero(labels)
        # A second piece that looks real may be, so it is taught neither as the class nor as background.
        remove_stray_pieces(labels, certainty, self.pool.plan.one_piece, spared_as=IGNORE)
        kept = (labels > 0) & (labels != IGNORE)
        always = self._least_voxels > 0
        size = (_class_voxels(labels)[always] / self._least_voxels[always]).min(initial=1)
        if marked := self._labelled_by_name.get(self.pool.cases[case].name):
            keep_to_marks(labels, np.asarray(marked.labels()), marked.undrawn)
        return PseudoLabel(case, Pool.pack(labels), float(certainty[kept].sum() / max(found, 1)), float(size))

    def adopt(self, chosen: list[PseudoLabel]) -> None:
        """From the next step, unlabelled patches come from these cases, with `Batch.drafts` as their labels."""
        self.pool.use_pseudo_labels({one.case: one.labels for one in chosen})
