"""Cross teaching: a convolutional network and a Transformer, each learning the other's labels."""

from typing import Any

from pydantic import Field
from torch import nn

from fewseg.trainers.losses import LossKind
from fewseg.trainers.methods.cps import Cps, CpsOptions


class CrossTeachingOptions(CpsOptions):
    cross_loss: LossKind = "dice"
    """The loss against the other network's labels."""
    rival: str = "swin"
    """The second network. It is trained beside the first, and not saved."""
    rival_width: int = Field(16, ge=2)
    """Its `network.width`."""


class CrossTeaching(Cps):
    Options = CrossTeachingOptions

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        if preset == "paper":
            return super().recipe(preset)
        # A Transformer that starts from nothing on a few labels is the weaker teacher, so the labels keep the lead.
        return {"warmup.peak": 0.3} | ({"method.rival_width": 8} if preset == "quick" else {})

    def build_rival(self) -> nn.Module:
        return self.kit.network(name=self.options.rival, width=self.options.rival_width)
