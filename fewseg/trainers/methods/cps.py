"""Cross pseudo supervision: two networks from different starts, each learning the other's labels."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import PseudoLossKind, hard, pseudo_label_loss
from fewseg.trainers.methods.base import Kit, Losses, MethodSettings, together
from fewseg.trainers.methods.parts.ssl4mis import Ssl4misMethod


class CpsOptions(MethodSettings):
    cross_loss: PseudoLossKind = "ce"
    """The loss against the other network's labels: `dice`, `ce`, `both` or `tempered`."""
    clean_view: bool = False
    """Whether each network labels a patch before its intensities are changed, at the cost of a further pass."""


class Cps(Ssl4misMethod):
    Options: ClassVar[type[CpsOptions]] = CpsOptions
    uses_teacher = False

    def __init__(self, options: CpsOptions, kit: Kit) -> None:
        super().__init__(options, kit)
        self.rival = self.build_rival()

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return super().recipe(preset) or {
            "method.cross_loss": "tempered",
            "method.clean_view": True,
            "warmup.peak": 0.3,
        }

    def build_rival(self) -> nn.Module:
        return self.kit.network()

    def supervised(self, batch: Batch) -> Losses:
        return self.fit(batch, self.student(batch.labelled), self.rival(batch.labelled))

    def losses(self, batch: Batch) -> Losses:
        labelled_a, a = together(self.student, batch.labelled, batch.unlabelled)
        labelled_b, b = together(self.rival, batch.labelled, batch.unlabelled)
        return self.fit(batch, labelled_a, labelled_b) | self.cross(batch, a, b)

    def fit(self, batch: Batch, a: Tensor, b: Tensor) -> Losses:
        return {"supervised": batch.loss(a) + batch.loss(b)}

    def cross(self, batch: Batch, a: Tensor, b: Tensor) -> Losses:
        by_a, by_b = a, b
        if self.options.clean_view:
            with torch.no_grad():
                by_a, by_b = self.student(batch.clean), self.rival(batch.clean)
        loss = partial(pseudo_label_loss, kind=self.options.cross_loss, coverage=self.kit.coverage)
        return {"cross": loss(a, hard(by_b)) + loss(b, hard(by_a))}
