"""How good a label map is likely to be, without its truth, and the reasons to look at it; see docs/review.md."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fewseg.imaging.geometry import Grid
from fewseg.trainers.inference.flags import guesses, removals
from fewseg.trainers.inference.references import References, log_sizes, sureness_of
from fewseg.trainers.inference.study import Study

if TYPE_CHECKING:
    from fewseg.trainers.inference.model import Model, Segmentation

# Chosen on the validation and unlabelled cases of five data sets.
_POWER, _ODDNESS_WEIGHT = 0.8, 0.03
_MISSES = 0.15
"""How often a model is taken to miss a class that is there."""
_ALWAYS_LOW, _NEVER_LOW, _UNDER_USUAL, _USUAL_IF_UNKNOWN = 0.5, 0.75, 0.15, 0.75
_UNUSUAL_SIZE, _UNLIKE = 3, 5
"""In spreads."""


@dataclass(frozen=True)
class Estimate:
    dice: float
    """Of the mean over the classes, as `evaluate` gives it."""
    classes: list[float | None]
    """For each foreground class; None for one that was not found, and need not be there."""
    flags: list[str]


def _signal(sureness: np.ndarray, oddness: np.ndarray | float) -> np.ndarray:
    return (sureness**_POWER * np.exp(-_ODDNESS_WEIGHT * oddness)).clip(0, 1)


def signals_of(study: Study, references: References) -> np.ndarray:
    """Each foreground class's estimated Dice before calibration."""
    return _signal(sureness_of(study), references.oddness(study))


def estimate(model: "Model", result: "Segmentation", grid: Grid) -> Estimate:
    references, names = model.references, np.array(model.classes.names[1:], object)
    found = result.voxels > 0
    dice = np.where(found, model.calibration(signals_of(result.study, references)), 0)

    # A class that was not found scores 0 if it is there, and otherwise does not count.
    presence = np.array(references.presence or [1.0] * len(names))
    missed = presence * _MISSES / (1 - presence + presence * _MISSES)
    mean = dice.sum() / np.where(found, 1, missed).sum() if found.any() else np.prod(1 - missed)
    missing = ~found & (missed > 0.5)

    low = found & (dice < _bar(model))
    flags = [*guesses(model.plan, grid), *_unlike(references, result.study, missing)]
    if low.any():
        listed = ", ".join(f"{name} ({value:.2f})" for name, value in zip(names[low], dice[low], strict=True))
        flags.append(f"The estimated Dice is low for {listed}.")
    if missing.any():
        usually = ", which nearly every labelled scan has" * bool(references.presence)
        flags.append(f"Nothing was found of {', '.join(names[missing])}{usually}.")
    flags += [*_unusual_sizes(model, result, grid), *removals(result, grid, model.classes)]
    each = [round(float(value), 4) if counts else None for value, counts in zip(dice, found | missing, strict=True)]
    return Estimate(round(float(mean), 4), each, flags)


def _bar(model: "Model") -> np.ndarray:
    """Under this an estimate is low: for any model, or for this one."""
    sureness = np.array(model.references.sureness or [None] * (len(model.classes) - 1), float)
    usual = np.nan_to_num(model.calibration(_signal(sureness, 1)), nan=_USUAL_IF_UNKNOWN)
    return np.clip(usual - _UNDER_USUAL, _ALWAYS_LOW, _NEVER_LOW)


def _unlike(references: References, study: Study, missing: np.ndarray) -> list[str]:
    aspects = [name for name, deviation in references.strangeness(study).items() if deviation > _UNLIKE]
    if references.presence and missing.sum() > max(1, len(missing) / 2):  # in CT, two body parts can look alike
        aspects.append("anatomy")
    if not aspects:
        return []
    return [
        f"It is unlike the training scans ({', '.join(aspects)}). Check that it shows the same body part, scanned in "
        "the same way: if not, its estimate does not hold."
    ]


def _unusual_sizes(model: "Model", result: "Segmentation", grid: Grid) -> list[str]:
    if not (usual := model.references.sizes):
        return []
    shares = result.voxels / np.prod(model.plan.extent(grid)[0])
    sizes = log_sizes(shares, model.plan, grid, model.references.in_ml)
    ratios = np.exp(sizes - np.array(usual.middle, float))
    return [
        f"The size of {name} is unusual: {f'{ratio:.1f} times' if ratio > 1 else f'{100 * ratio:.2g}% of'} "
        "that in a typical training scan."
        for name, ratio, deviation in zip(model.classes.names[1:], ratios, usual.deviations(sizes), strict=True)
        if abs(deviation) > _UNUSUAL_SIZE
    ]
