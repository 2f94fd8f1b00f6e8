"""95% intervals over patients for runs' scores, averaged over their seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fewseg.imaging.metrics.intervals import class_means, draws, interval, mean_of_classes

Report = Mapping[str, Any]


def dice_interval(reports: Sequence[Report]) -> list[float] | None:
    """Of the mean Dice: Student's, with the jackknife's standard error. Unlike resampling, it holds for a handful."""
    from scipy.special import stdtrit

    if (count := _patients(reports)) < 2:
        return None
    whole, *others = _resampled(reports, np.vstack([np.ones(count), 1 - np.eye(count)]))
    half = stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * np.var(others))
    return np.clip([whole - half, whole + half], 0, 1).tolist() if np.isfinite(half) else None


def gain_interval(ours: Sequence[Report], theirs: Sequence[Report]) -> list[float] | None:
    """Of the difference in mean Dice, resampling the same patients on both sides."""
    if not (count := _patients([*ours, *theirs])):
        return None
    counts = draws(count)
    return interval(_resampled(ours, counts) - _resampled(theirs, counts), count)


def _patients(reports: Sequence[Report]) -> int:
    """0, unless all the reports are of the same patients."""
    first, *others = ({case["patient"] for case in report["cases"]} for report in reports)
    return len(first) if all(other == first for other in others) else 0


def _resampled(reports: Sequence[Report], counts: np.ndarray) -> np.ndarray:
    """Mean Dice as `summarise` takes it, for each row of `counts`, which says how often each patient counts."""
    means = []
    for report in reports:
        cases = report["cases"]
        dice = np.array([[case["classes"][value]["dice"] for value in report["classes"]] for case in cases], float)
        means.append(mean_of_classes(class_means(dice, [case["patient"] for case in cases], counts)))
    return np.mean(means, axis=0)
