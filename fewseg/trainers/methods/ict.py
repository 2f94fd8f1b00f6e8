"""Interpolation consistency training: the prediction for a blend of images is the blend of their predictions."""

from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import consistency_loss, segmentation_loss
from fewseg.trainers.methods.base import Kit, Losses, together
from fewseg.trainers.methods.parts.mixup import BetaWeights, MixupOptions, mix
from fewseg.trainers.methods.parts.ssl4mis import Ssl4misMethod


class Ict(Ssl4misMethod):
    Options = MixupOptions

    def __init__(self, options: MixupOptions, kit: Kit) -> None:
        super().__init__(options, kit)
        self.beta = BetaWeights(options.alpha)

    def losses(self, batch: Batch) -> Losses:
        weights = self.beta(batch.clean)
        labelled, mixed = together(self.student, batch.labelled, mix(batch.unlabelled, weights))
        return {
            "supervised": segmentation_loss(labelled, batch.labels),
            "consistency": consistency_loss(mixed, mix(self.teach(batch.clean), weights)),
        }
