"""Homogeneity, completeness and V-measure (Rosenberg and Hirschberg, 2007), counted block by block."""

from collections import Counter
from typing import TypedDict

import numpy as np

from fewseg.errors import FewsegError
from fewseg.spectral import grid


class ClusterScores(TypedDict):
    homogeneity: float
    completeness: float
    v_measure: float


class OptionalScores(TypedDict):
    """Each is in 0..1, or None if nothing was scored."""

    homogeneity: float | None
    """1 if each cluster holds one class only."""
    completeness: float | None
    """1 if each class lies in one cluster only."""
    v_measure: float | None
    """The harmonic mean of the two."""


UNSCORED: OptionalScores = {"homogeneity": None, "completeness": None, "v_measure": None}


def scores(truth: np.ndarray, labels: np.ndarray, ignore: int | None = None) -> ClusterScores:
    """Over the pixels that are classified, and whose truth is neither negative nor `ignore`."""
    pairs: Counter[int] = Counter()
    for window in grid.blocks(labels.shape):
        classes, clusters = truth[window].astype(np.int64), labels[window]
        scored = (clusters >= 0) & (classes >= 0) & (classes != ignore)
        codes, counts = np.unique(classes[scored] << 16 | clusters[scored], return_counts=True)
        pairs.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
    if not pairs:
        raise FewsegError(
            "The truth mask labels none of the classified pixels. Check the mask, and the setting ignore."
        )
    codes, shares = np.array(list(pairs)), np.array(list(pairs.values())) / pairs.total()

    def entropy(keys: np.ndarray) -> float:
        totals = np.bincount(np.unique(keys, return_inverse=True)[1], shares)
        return float(-totals @ np.log(totals)) if len(totals) > 1 else 0.0

    of_classes, of_clusters = entropy(codes >> 16), entropy(codes & 0xFFFF)
    shared = max(of_classes + of_clusters - entropy(codes), 0)
    homogeneity, completeness = (min(shared / whole, 1.0) if whole else 1.0 for whole in (of_classes, of_clusters))
    both = homogeneity + completeness
    v_measure = 2 * homogeneity * completeness / both if both else 0.0
    return {"homogeneity": homogeneity, "completeness": completeness, "v_measure": v_measure}
