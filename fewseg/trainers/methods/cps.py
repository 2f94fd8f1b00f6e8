"""Cross pseudo supervision: two networks from different starts, each learning the other's labels."""

from typing import ClassVar

from torch import Tensor, nn

from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import LossKind, hard, segmentation_loss
from fewseg.trainers.methods.base import Kit, Losses, MethodSettings, together
from fewseg.trainers.methods.parts.ssl4mis import Ssl4misMethod


class Cps(Ssl4misMethod):
    cross_loss: ClassVar[LossKind] = "ce"
    uses_teacher = False

    def __init__(self, options: MethodSettings, kit: Kit) -> None:
        super().__init__(options, kit)
        self.rival = self.build_rival()

    def build_rival(self) -> nn.Module:
        return self.kit.network()

    def supervised(self, batch: Batch) -> Losses:
        return self.fit(batch, self.student(batch.labelled), self.rival(batch.labelled))

    def losses(self, batch: Batch) -> Losses:
        labelled_a, a = together(self.student, batch.labelled, batch.unlabelled)
        labelled_b, b = together(self.rival, batch.labelled, batch.unlabelled)
        return self.fit(batch, labelled_a, labelled_b) | self.cross(a, b)

    def fit(self, batch: Batch, a: Tensor, b: Tensor) -> Losses:
        return {"supervised": segmentation_loss(a, batch.labels) + segmentation_loss(b, batch.labels)}

    def cross(self, a: Tensor, b: Tensor) -> Losses:
        kind = self.cross_loss
        return {"cross": segmentation_loss(a, hard(b), kind) + segmentation_loss(b, hard(a), kind)}
