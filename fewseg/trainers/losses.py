"""Losses as pure functions. Sums span the batches of all workers; voxels labelled `IGNORE` count nowhere."""

from typing import Literal

import torch
from torch import Tensor

from fewseg.imaging.classes import IGNORE
from fewseg.trainers.workers import total

LossKind = Literal["dice", "ce", "both"]
PseudoLossKind = Literal[LossKind, "tempered"]

_SMOOTH = 1e-5


def probabilities(logits: Tensor) -> Tensor:
    return logits.float().softmax(1)


def hard(scores: Tensor) -> Tensor:
    """The label map of logits or probabilities."""
    return scores.detach().max(1).indices.to(torch.uint8)  # On the CPU `max` is several times faster than `argmax`.


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """(n, classes, voxels); all zero at `IGNORE`."""
    distances = labels.flatten(1)[:, None].float() - torch.arange(float(classes), device=labels.device)[:, None]
    return distances.abs_().neg_().add_(1).clamp_(min=0)  # A comparison's booleans would be slow to convert on a CPU.


def _sums(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each class: the sums of p y, of p squared and of y. Then the mean cross-entropy."""
    log_p = logits.float().flatten(2).log_softmax(1)
    truth = one_hot(labels, logits.shape[1])
    p = log_p.exp()
    parts = p * truth, p * (p * truth.sum(1, keepdim=True)), truth, log_p * truth
    overlap, predicted, actual, likelihood = total(torch.stack([part.sum((0, 2)) for part in parts]))
    return overlap, predicted, actual, -likelihood.sum() / actual.sum().clamp(min=1)


def segmentation_loss(logits: Tensor, labels: Tensor, kind: LossKind = "both") -> Tensor:
    """Batch Dice loss with squared terms (background included), mean cross-entropy, or the mean of the two."""
    overlap, predicted, actual, entropy = _sums(logits, labels)
    dice = 1 - ((2 * overlap + _SMOOTH) / (predicted + actual + _SMOOTH)).mean()
    return {"dice": dice, "ce": entropy, "both": (dice + entropy) / 2}[kind]


def self_training_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """As `segmentation_loss`, with a class-balanced Brier score in the place of Dice.

    Dice is the squared error over the two sizes' sum, so it rewards a larger prediction, and it hardly minds a class
    that the batch lacks. Pseudo-labels would so grow from round to round. Here the divisor is a constant, never small.
    """
    overlap, predicted, actual, entropy = _sums(logits, labels)
    floor = actual[1:].mean() / 2 + 1e-3 * actual.sum() + _SMOOTH
    brier = ((predicted + actual - 2 * overlap) / (predicted + actual + floor).detach()).mean()
    return (brier + entropy) / 2


def consistency_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Mean squared difference from `target` probabilities."""
    return (probabilities(logits) - target).square().mean()


def tempered_dice_loss(logits: Tensor, target: Tensor, coverage: float) -> Tensor:
    """The Dice loss against a teacher's probabilities, for patches that each hold `coverage` of a scan.

    Plain Dice makes much of a few voxels that the teacher found in error, so a floor is added to each class's size.
    Where the teacher found none, the student should follow it in a small patch; in a whole scan it has more likely
    missed the structure.
    """
    p, q = probabilities(logits).flatten(2), target.flatten(2)
    overlap, predicted, actual = total(torch.stack([part.sum((0, 2)) for part in (p * q, p.square(), q.square())]))
    floor = actual[1:].mean() / 2 + 3e-3 * actual.sum() + _SMOOTH
    return 1 - ((2 * overlap + (1 - coverage) * floor) / (predicted + actual + floor)).mean()


def pseudo_label_loss(logits: Tensor, labels: Tensor, kind: PseudoLossKind, coverage: float) -> Tensor:
    if kind == "tempered":
        return tempered_dice_loss(logits, one_hot(labels, logits.shape[1]), coverage)
    return segmentation_loss(logits, labels, kind)


def overlaps(prediction: Tensor, labels: Tensor, classes: int) -> Tensor:
    """For each foreground class, twice the shared voxels and the two sizes' sum: Dice is their ratio."""
    pairs = (labels.long() * classes + prediction)[labels != IGNORE]
    confusion = pairs.bincount(minlength=classes**2).view(classes, classes)
    return torch.stack([2 * confusion.diagonal(), confusion.sum(0) + confusion.sum(1)])[:, 1:]
