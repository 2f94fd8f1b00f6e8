"""CPICT, the PICT paper's ablation: cross pseudo supervision beside interpolation consistency."""

from typing import Any

from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import consistency_loss
from fewseg.trainers.methods.base import Kit, Losses, together
from fewseg.trainers.methods.cps import Cps, CpsOptions
from fewseg.trainers.methods.parts.mixup import BetaWeights, MixupOptions, mix


class CpictOptions(CpsOptions, MixupOptions):
    pass


class Cpict(Cps):
    Options = CpictOptions
    uses_teacher = True

    def __init__(self, options: CpictOptions, kit: Kit) -> None:
        super().__init__(options, kit)
        self.beta = BetaWeights(options.alpha)

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return {}  # Its source is the paper itself.

    def losses(self, batch: Batch) -> Losses:
        weights = self.beta(batch.clean)
        labelled_a, a, mixed = together(self.student, batch.labelled, batch.unlabelled, mix(batch.unlabelled, weights))
        labelled_b, b = together(self.rival, batch.labelled, batch.unlabelled)
        consistency = consistency_loss(mixed, mix(self.teach(batch.clean), weights))
        return self.fit(batch, labelled_a, labelled_b) | self.cross(batch, a, b) | {"consistency": consistency}
