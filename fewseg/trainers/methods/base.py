"""What a method is: its settings, its networks, and a function from a batch to named losses."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fewseg.settings import Settings
from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.inference.pseudo_labels import PseudoLabeller
from fewseg.trainers.losses import probabilities
from fewseg.trainers.networks import Frame

Losses = dict[str, Tensor]


class MethodSettings(Settings):
    name: str
    """A method's name, or your own class as `module:Class`."""


@dataclass(frozen=True)
class Kit:
    """What the loop lends a method."""

    frame: Frame
    network: Callable[..., nn.Module]
    """Builds a fresh network of the run's kind; keywords replace its settings."""
    progress: Tensor
    """The share of the run that is done, as a scalar on the device."""
    coverage: float = 0
    """The share of a typical scan that a patch holds."""


class Method(nn.Module):
    """Trains on the labelled cases alone; a subclass adds terms for the unlabelled ones.

    `losses` may run inside a CUDA graph: it keeps shapes fixed, never reads a tensor's value in Python, and draws
    random numbers through `workers`. Every parameter but the teacher's is trained, and all state is checkpointed.
    """

    Options: ClassVar[type[MethodSettings]] = MethodSettings
    uses_unlabelled: ClassVar[bool] = True
    uses_teacher: ClassVar[bool] = True
    """Whether the teacher shapes training, so that its decay is worth a search even if the student predicts."""
    labelled_share: float = 1
    """Once the unlabelled terms start, this share of the labelled patches stays; unlabelled ones replace the rest."""

    def __init__(self, options: Any, kit: Kit) -> None:
        super().__init__()
        self.options, self.kit = options, kit
        self.student = kit.network()
        self.teacher = deepcopy(self.student).requires_grad_(False).eval()

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        """Settings in which this method departs from `preset`."""
        return {}

    def supervised(self, batch: Batch) -> Losses:
        """The losses before the warm-up starts, when the batch has no unlabelled part."""
        return {"supervised": batch.loss(self.student(batch.labelled))}

    def losses(self, batch: Batch) -> Losses:
        """The term "supervised", and others that the loop multiplies by the warm-up's weight."""
        return self.supervised(batch)

    def between(self, elapsed: int, remaining: int, labeller: PseudoLabeller) -> None:
        """Runs on the host before each step, `elapsed` steps after a warm-up start that left `remaining` steps."""

    @classmethod
    def labelled_between_steps(cls, options: Any, trained: float, unlabelled: float) -> float:
        """The voxels that `between` passes through a network, given those `trained` on and those `unlabelled`."""
        return 0

    @torch.no_grad()
    def teach(self, images: Tensor) -> Tensor:
        """The teacher's probabilities."""
        return probabilities(self.teacher(images))


def together(network: nn.Module, *images: Tensor) -> tuple[Tensor, ...]:
    """The logits of several batches from one pass, so that they share normalisation statistics."""
    return network(torch.cat(images)).split([len(part) for part in images])
