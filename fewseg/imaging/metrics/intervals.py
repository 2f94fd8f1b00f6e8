"""95% intervals of mean scores, from resampling whole patients: a patient's cases are not independent."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

RESAMPLES = 4000
# With fewer, even the range of the patients' own scores misses the true mean more than one time in ten.
FEWEST_PATIENTS = 5


@lru_cache(2)
def draws(patients: int) -> np.ndarray:
    """How often each patient counts in each resample. Always the same, so that two sets of scores stay paired."""
    return np.random.default_rng(0).multinomial(patients, np.full(patients, 1 / patients), RESAMPLES).astype(float)


def class_means(scores: np.ndarray, patients: Sequence[str] | np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each class's mean for each row of `counts`, which has a column for each patient, in sorted order.

    `scores` is (cases, classes), with NaN where a score is undefined; `patients` names each case's.
    """
    owners = np.unique(patients, return_inverse=True)[1]
    sums, numbers = np.zeros((2, counts.shape[1], scores.shape[1]))
    np.add.at(sums, owners, np.nan_to_num(scores))
    np.add.at(numbers, owners, ~np.isnan(scores))
    with np.errstate(invalid="ignore"):
        return (counts @ sums) / (counts @ numbers)


def mean_of_classes(means: np.ndarray) -> np.ndarray:
    """Over the last axis, leaving out the undefined, as `summarise` does."""
    with np.errstate(invalid="ignore"):
        return np.nansum(means, axis=-1) / (~np.isnan(means)).sum(axis=-1)


def interval(resampled: np.ndarray, patients: int) -> list[float] | None:
    """From a figure's value in each resample of that many `patients`; None if they are too few."""
    from scipy.special import ndtr, stdtrit

    if patients < FEWEST_PATIENTS:
        return None
    # Plain percentiles are too narrow for few patients; these are widened as Student's t widens the normal.
    tail = ndtr(stdtrit(patients - 1, 0.025) * np.sqrt(patients / (patients - 1)))
    return np.nanquantile(resampled, [tail, 1 - tail]).tolist()
