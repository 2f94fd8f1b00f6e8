"""Interpolation consistency training: the prediction for a blend of images is the blend of their predictions."""

from typing import Any, Literal

from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import consistency_loss, segmentation_loss, soft_dice_loss
from fewseg.trainers.methods.base import Kit, Losses, together
from fewseg.trainers.methods.parts.mixup import BetaWeights, MixupOptions, mix
from fewseg.trainers.methods.parts.ssl4mis import Ssl4misMethod


class IctOptions(MixupOptions):
    consistency_loss: Literal["mse", "dice"] = "mse"
    """`dice` sets each class's squared difference against its size, so that the background does not outweigh it."""


class Ict(Ssl4misMethod):
    Options = IctOptions

    def __init__(self, options: IctOptions, kit: Kit) -> None:
        super().__init__(options, kit)
        self.beta = BetaWeights(options.alpha)

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return super().recipe(preset) or {"method.consistency_loss": "dice"}

    def losses(self, batch: Batch) -> Losses:
        weights = self.beta(batch.clean)
        labelled, mixed = together(self.student, batch.labelled, mix(batch.unlabelled, weights))
        loss = soft_dice_loss if self.options.consistency_loss == "dice" else consistency_loss
        return {
            "supervised": segmentation_loss(labelled, batch.labels),
            "consistency": loss(mixed, mix(self.teach(batch.clean), weights)),
        }
