"""UniMatch: confident labels of a weak view supervise two strong views and a view with dropped features."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from fewseg.imaging.classes import IGNORE
from fewseg.trainers import workers
from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import probabilities, segmentation_loss
from fewseg.trainers.methods.base import Losses, MethodSettings, together
from fewseg.trainers.methods.parts.cutmix import boxes, neighbours, paste
from fewseg.trainers.methods.parts.features import FeatureMethod

_PAPER = {
    "supervised_weight": 0.5,
    "warmup": {"shape": "constant", "peak": 0.5},
    "augment": {"contrast": 0.5, "brightness": 0.15, "blur": 0.5},  # Else the strong views would be weak ones.
}


class UniMatchOptions(MethodSettings):
    threshold: float = Field(0.95, ge=0, le=1)
    """The least probability at which a voxel's label is used."""


def _drop_channels(x: Tensor) -> Tensor:
    return 2 * x * (workers.uniform(*x.shape[:2], *[1] * (x.ndim - 2), device=x.device) < 0.5)


class UniMatch(FeatureMethod):
    Options = UniMatchOptions
    uses_teacher = False

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return _PAPER if preset == "paper" else {}

    def cut_mix(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Half of the images take a box from their neighbour, and so do their labels."""
        frame = self.kit.frame
        chance, area, aspect = workers.uniform(len(images), 3, device=images.device).T
        side, stretch = (chance < 0.5) * (0.02 + 0.38 * area) ** (1 / frame.dims), (0.3 + 3.03 * aspect).sqrt()
        mask = boxes(torch.stack([side, side * stretch, side / stretch][-frame.dims :], 1), frame.patch)
        return paste(neighbours(images), images, mask), paste(neighbours(labels), labels, mask)

    def losses(self, batch: Batch) -> Losses:
        student, first, second = self.student, len(batch.labelled), len(batch.clean)
        features = student.encode(torch.cat([batch.labelled, batch.clean]))
        features = [torch.cat([x, _drop_channels(x[first:])]) for x in features]
        labelled, weak, dropped = student.head(student.decode(features)[-1]).split([first, second, second])
        confidence, labels = probabilities(weak.detach()).max(1)
        labels = labels.byte().masked_fill(confidence < self.options.threshold, IGNORE)

        view_a, labels_a = self.cut_mix(batch.unlabelled, labels)
        view_b, labels_b = self.cut_mix(batch.distort(batch.clean), labels)
        a, b = together(student, view_a, view_b)
        return {
            "supervised": batch.loss(labelled),
            "strong": (segmentation_loss(a, labels_a, "dice") + segmentation_loss(b, labels_b, "dice")) / 4,
            "features": segmentation_loss(dropped, labels, "dice") / 2,
        }
