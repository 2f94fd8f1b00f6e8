"""Rough shapes from a partial label map, for the planner to judge by."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.geometry import bounding_box

_LEAST_MARGIN = 4


def nearest_marks(labels: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Each voxel takes the class of the nearest mark, and those far from all structures become background.

    The shapes are too rough to learn from, but show how thick a class is, where it lies, and in how many pieces.
    """
    filled, structures = np.zeros_like(labels), (labels != 0) & (labels != IGNORE)
    if not structures.any():
        return filled
    tight = bounding_box(structures)
    margins = [_LEAST_MARGIN + (side.stop - side.start) // 4 for side in tight]
    box = tuple(slice(max(0, side.start - more), side.stop + more) for side, more in zip(tight, margins, strict=True))
    rim = [(int(side.start > 0), int(side.stop < size)) for side, size in zip(box, labels.shape, strict=True)]
    marks = np.pad(labels[box], rim)
    nearest = ndimage.distance_transform_edt(marks == IGNORE, spacing, return_distances=False, return_indices=True)
    inside = tuple(slice(low, size - high) for (low, high), size in zip(rim, marks.shape, strict=True))
    filled[box] = marks[*nearest][inside]
    return filled
