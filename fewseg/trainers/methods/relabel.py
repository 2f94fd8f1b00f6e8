"""Relabel: the teacher labels whole volumes, averaged over flips and cleaned, and the student trains on them.

The student thus learns what averaging and cleaning add, and a step needs no pass of the teacher.
"""

import math
from typing import Any

from pydantic import Field

from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.inference.pseudo_labels import PseudoLabeller
from fewseg.trainers.losses import self_training_loss
from fewseg.trainers.methods.base import Kit, Losses, Method, MethodSettings, together

_SHARED = {"method.labelled_share": 0.5, "method.least_size": 0.2}
_RECIPES = {
    "quick": {"method.rounds": 4, "method.effort": 1.5} | _SHARED,
    "default": {"method.rounds": 6} | _SHARED,
}


class RelabelOptions(MethodSettings):
    rounds: int = Field(8, ge=1)
    """How often the unlabelled scans are labelled anew."""
    first_share: float = Field(0.4, gt=0, le=1)
    """Share of the labelled scans, most confident first, kept in the first round."""
    last_share: float = Field(1, gt=0, le=1)
    """The same in the last round."""
    least_size: float = Field(0, ge=0, le=1)
    """A scan is left out if it has less of a class than this share of the least that a labelled case has. The teacher
    has then missed the structure, and would teach the student to miss it."""
    effort: float = Field(1, gt=0)
    """Voxels that a round may pass through the teacher for each that it trains on; beyond that it takes a sample."""
    labelled_share: float = Field(1, gt=0, le=1)
    """Share of `batch` that stays labelled (two patches at least) once pseudo-labels can take the place of the rest."""


class Relabel(Method):
    Options = RelabelOptions

    def __init__(self, options: RelabelOptions, kit: Kit) -> None:
        super().__init__(options, kit)
        self.labelled_share = options.labelled_share

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return {"warmup.shape": "constant"} | _RECIPES.get(preset, {})

    def between(self, elapsed: int, remaining: int, labeller: PseudoLabeller) -> None:
        options = self.options
        period = math.ceil(remaining / options.rounds)
        if elapsed % period:
            return
        round_ = elapsed // period
        scans = labeller.label(self.teacher, options.effort * period, round_)
        share = options.first_share + (options.last_share - options.first_share) * round_ / max(1, options.rounds - 1)
        scans.sort(key=lambda scan: (scan.size < options.least_size, -scan.confidence))
        plausible = sum(scan.size >= options.least_size for scan in scans)
        labeller.adopt(scans[: math.ceil(min(share * len(scans), max(plausible, options.first_share * len(scans))))])

    @classmethod
    def labelled_between_steps(cls, options: RelabelOptions, trained: float, unlabelled: float) -> float:
        return min(options.effort * trained, options.rounds * unlabelled)

    def losses(self, batch: Batch) -> Losses:
        labelled, unlabelled = together(self.student, batch.labelled, batch.unlabelled)
        return {
            "supervised": batch.loss(labelled),
            "pseudo": self_training_loss(unlabelled, batch.drafts),
        }
