"""Interpolation consistency training: the prediction for a blend of images is the blend of their predictions."""

from functools import partial
from typing import Any, Literal

from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import consistency_loss, tempered_dice_loss
from fewseg.trainers.methods.base import Kit, Losses, together
from fewseg.trainers.methods.parts.mixup import BetaWeights, MixupOptions, mix
from fewseg.trainers.methods.parts.ssl4mis import Ssl4misMethod


class IctOptions(MixupOptions):
    consistency_loss: Literal["mse", "tempered"] = "mse"
    """`tempered` sets each class's squared difference against its size, so that the background does not outweigh it."""


class Ict(Ssl4misMethod):
    Options = IctOptions

    def __init__(self, options: IctOptions, kit: Kit) -> None:
        super().__init__(options, kit)
        self.beta = BetaWeights(options.alpha)

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return super().recipe(preset) or {"method.consistency_loss": "tempered", "warmup.peak": 0.3}

    def losses(self, batch: Batch) -> Losses:
        weights = self.beta(batch.clean)
        labelled, mixed = together(self.student, batch.labelled, mix(batch.unlabelled, weights))
        tempered = partial(tempered_dice_loss, coverage=self.kit.coverage)
        loss = tempered if self.options.consistency_loss == "tempered" else consistency_loss
        return {
            "supervised": batch.loss(labelled),
            "consistency": loss(mixed, mix(self.teach(batch.clean), weights)),
        }
