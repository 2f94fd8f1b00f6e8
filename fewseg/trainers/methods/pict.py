"""PICT: interpolation consistency (equation 5) beside pseudo-labels from the teacher (equation 7)."""

from typing import Any

import torch
from torch import nn

from fewseg.trainers import workers
from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import PseudoLossKind, consistency_loss, hard, pseudo_label_loss
from fewseg.trainers.methods.base import Kit, Losses, Method, together
from fewseg.trainers.methods.parts.mixup import BetaWeights, MixupOptions, mix


class PictOptions(MixupOptions):
    pseudo_loss: PseudoLossKind = "dice"
    """The loss against the teacher's labels: `dice`, `ce`, `both` or `tempered`."""
    balance: bool = False
    """Rescale the two unlabelled terms to equal running means, keeping their sum."""


class Pict(Method):
    Options = PictOptions
    sizes: torch.Tensor

    def __init__(self, options: PictOptions, kit: Kit) -> None:
        super().__init__(options, kit)
        self.beta = BetaWeights(options.alpha)
        self.sizes = nn.Buffer(torch.full((2,), 1e-8))

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return {} if preset == "paper" else {"method.pseudo_loss": "tempered"}

    def losses(self, batch: Batch) -> Losses:
        weights, targets = self.beta(batch.clean), self.teach(batch.clean)
        labelled, plain, mixed = together(
            self.student, batch.labelled, batch.unlabelled, mix(batch.unlabelled, weights)
        )
        terms = torch.stack(
            [
                consistency_loss(mixed, mix(targets, weights)),
                pseudo_label_loss(plain, hard(targets), self.options.pseudo_loss, self.kit.coverage),
            ]
        )
        if self.options.balance:
            self.sizes.lerp_(workers.total(terms.detach()) / workers.count(), 0.01)
            terms = terms * (self.sizes.mean() / self.sizes.clamp(min=1e-12))
        return {"supervised": batch.loss(labelled), "consistency": terms[0], "pseudo": terms[1]}
