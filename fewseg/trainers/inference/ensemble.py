"""The label map of several models' mean probabilities. Their plans may differ, so they meet on the scan's own grid."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import entr

from fewseg.imaging.cleaning import remove_stray_pieces
from fewseg.imaging.geometry import Scan

if TYPE_CHECKING:
    from fewseg.trainers.inference.model import Model, Segmentation


def segment_together(
    model: "Model", scan: Scan, *, clean: bool, probabilities: bool, uncertainty: bool, **options: Any
) -> "Segmentation":
    """By the mean of `model.folds`. The study is `model`'s own, as its references and calibration judge it."""
    mean = np.zeros((len(model.classes), *scan.grid.shape), np.float32)
    for fold in model.folds:
        np.add(mean, np.asarray(fold.segment(scan, clean=False, probabilities=True, **options).probabilities), out=mean)
    mean /= len(model.folds)
    labels, removed = mean.argmax(0).astype(np.uint8), []
    if clean:
        view = model.plan.view(labels, scan.grid)
        part, certainty = view.copy(), np.ascontiguousarray(model.plan.view(mean.max(0), scan.grid), np.float16)
        removed = remove_stray_pieces(part, certainty, model.plan.one_piece)
        view[...] = part
    entropy = np.clip(sum(map(entr, mean)) / math.log(len(mean)), 0, 1).astype(np.float16) if uncertainty else None
    return replace(
        model.segment_alone(scan, clean=False, probabilities=False, uncertainty=False, **options),
        labels=labels,
        probabilities=mean.astype(np.float16) if probabilities else None,
        uncertainty=entropy,
        removed=removed,
    )
