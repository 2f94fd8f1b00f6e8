"""Whether two sets of predictions of the same cases differ by more than their patients would by chance."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TypedDict

import numpy as np

from fewseg.imaging.metrics import intervals
from fewseg.imaging.metrics.report.statistics import Columns

COMPARED = ("dice", "surface_dice", "hd95")
SWAPS = 10_000


class Difference(TypedDict):
    """One metric of the predictions, minus that of the other set."""

    metric: str
    value: str | None
    """The class's label value; None for the mean of the classes."""
    name: str
    patients: int
    difference: float | None
    """Of the two means. None unless both sets have one."""
    interval: list[float] | None
    """95%, resampling patients."""
    p: float | None
    """Two-sided, from swapping the two sets' results within patients. None with too few patients."""
    p_holm: float | None
    """For a class: adjusted for the number of classes that were tested on this metric."""


@lru_cache(2)
def _swaps(patients: int) -> np.ndarray:
    """Rows that say whose results change sides: all ways, or a sample. The first is the outcome as it is."""
    if 2**patients <= SWAPS:
        return (np.arange(2**patients)[:, None] >> np.arange(patients) & 1).astype(bool)
    swaps = np.random.default_rng(0).integers(2, size=(SWAPS, patients), dtype=bool)
    swaps[0] = False
    return swaps


def _difference(first: np.ndarray, second: np.ndarray, patients: np.ndarray) -> dict[str, object]:
    """Of the mean of the columns. A case that only one set has a score for, as for a false class, counts for it."""
    used = ~(np.isnan(first) & np.isnan(second)).all(axis=1)
    first, second, (names, owners) = first[used], second[used], np.unique(patients[used], return_inverse=True)
    count = len(names)
    result: dict[str, object] = {"patients": count, "difference": None, "interval": None, "p": None, "p_holm": None}
    if np.isnan(first).all() or np.isnan(second).all():
        return result

    def mean(kept: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """With each patient's first results counted `kept` times, and their second `taken` times."""
        both, sides = np.vstack([first, second]), np.append(owners, owners + count)
        return intervals.mean_of_classes(intervals.class_means(both, sides, np.hstack([kept, taken])))

    swaps, draws = _swaps(count), intervals.draws(count)
    swapped = mean(~swaps, swaps) - mean(swaps, ~swaps)
    result["difference"] = float(swapped[0])
    if count >= intervals.FEWEST_PATIENTS:
        result["interval"] = intervals.interval(mean(draws, 0 * draws) - mean(0 * draws, draws), count)
        sizes = np.abs(swapped[~np.isnan(swapped)])
        result["p"] = float(np.mean(sizes >= sizes[0] - 1e-12))  # equal sums may differ in their rounding
    return result


def holm(p: list[float]) -> list[float]:
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(np.sort(p) * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted.tolist()


def differences(first: Columns, second: Columns, names: Mapping[str, str]) -> list[Difference]:
    """For each compared metric: the classes of `names`, which is by label value, and then their mean."""
    found: list = []
    for metric in COMPARED:
        ours, theirs, patients = first[metric], second[metric], first.patients
        rows: list[dict] = [
            {"metric": metric, "value": value, "name": name, **_difference(ours[:, [at]], theirs[:, [at]], patients)}
            for at, (value, name) in enumerate(names.items())
        ]
        tested = [row for row in rows if row["p"] is not None]
        for row, adjusted in zip(tested, holm([row["p"] for row in tested]), strict=True):
            row["p_holm"] = adjusted
        found += [*rows, {"metric": metric, "value": None, "name": "mean", **_difference(ours, theirs, patients)}]
    return found
