"""Bidirectional copy-paste: labelled boxes go into unlabelled images, and unlabelled boxes into labelled ones."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from fewseg.imaging.classes import IGNORE
from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import hard, segmentation_loss
from fewseg.trainers.methods.base import Losses, Method, MethodSettings
from fewseg.trainers.methods.parts.cutmix import boxes, neighbours, paste

_PAPER = {"supervised_weight": 1, "warmup.start": 0.25, "warmup.shape": "constant"}


class BcpOptions(MethodSettings):
    box: float = Field(2 / 3, gt=0, lt=1)
    """The pasted box's share of each side."""


def _region_loss(logits: Tensor, labels: Tensor, region: Tensor) -> Tensor:
    return segmentation_loss(logits, labels.masked_fill(~region, IGNORE))


class Bcp(Method):
    Options = BcpOptions

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return {"warmup.peak": 0.5} | (_PAPER if preset == "paper" else {})

    def boxes(self, images: Tensor) -> Tensor:
        frame = self.kit.frame
        return boxes(images.new_full((len(images), frame.dims), self.options.box), frame.patch)

    def supervised(self, batch: Batch) -> Losses:
        box = self.boxes(batch.labelled)
        logits = self.student(paste(neighbours(batch.labelled), batch.labelled, box))
        return {"supervised": batch.loss(neighbours(logits), neighbours(box)) + batch.loss(logits, ~box)}

    def losses(self, batch: Batch) -> Losses:
        count = len(batch.labelled)
        # Where the voxels are labelled ones: inside the box of an even image, and outside that of an odd one.
        known = self.boxes(batch.labelled)
        known[1::2] = ~known[1::2]
        pseudo = hard(self.teach(batch.clean[:count]))
        logits = self.student(paste(batch.labelled, batch.unlabelled[:count], known))
        even = (torch.arange(count, device=known.device) % 2 == 0).view(-1, *[1] * self.kit.frame.dims)
        return {
            "supervised": torch.stack([batch.loss(logits, known & way) for way in (even, ~even)]).sum(),
            "pseudo": torch.stack([_region_loss(logits, pseudo, ~known & way) for way in (even, ~even)]).sum(),
        }
