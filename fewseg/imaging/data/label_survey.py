"""Where the values of one label map lie: the evidence of what they mean."""

import math
from typing import Any

import numpy as np

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.data.partial.slices import find_slices, shared_by_classes
from fewseg.imaging.data.partial.strokes import Form, counts_of, form_of, ground_of
from fewseg.imaging.geometry import canonical
from fewseg.imaging.io.labels import LabelMap

_SAMPLED = 1 << 20  # voxels
_FEWEST, _MOST = 4, 40  # values whose places are worth keeping
_FILLS = 0.2  # of the voxels


def _rim(array: np.ndarray) -> tuple[int, float]:
    """The commonest value along the edges of the slices, and its share of them."""
    edges = [array.take([0, -1], axis).ravel() for axis in (1, 2)]
    values, counts = np.unique(np.concatenate(edges), return_counts=True)
    return int(values[counts.argmax()]), float(counts.max() / counts.sum())


def _places(array: np.ndarray, spacing: tuple[float, ...], background: int) -> list[list[float]]:
    """For each value: itself, its centre, and how far its voxels typically lie from that."""
    stride = math.ceil((array.size / _SAMPLED) ** (1 / (2 if len(array) == 1 else 3)))
    sample = array[::stride, ::stride, ::stride]
    where = np.nonzero((sample != 0) & (sample != background))
    values, owners, counts = np.unique(sample[where], return_inverse=True, return_counts=True)
    points = [indices * stride * mm for indices, mm in zip(where, spacing, strict=True)]
    centres = [np.bincount(owners, axis) / counts for axis in points]
    squares = sum((axis - centre[owners]) ** 2 for axis, centre in zip(points, centres, strict=True))
    radii = np.sqrt(np.bincount(owners, squares) / counts)
    return np.column_stack([values, *centres, radii])[:_MOST].round(4).tolist()


def _form_beside(array: np.ndarray, value: int) -> Form:
    form = form_of(array != value)
    layers = (np.moveaxis(array, axis, 0) for axis in range(3) if form == "slices")
    return "solid" if any((one == one[:, :1, :1]).all() for one in layers) else form  # nothing is drawn on them


def survey(label: LabelMap) -> dict[str, Any]:
    array, grid = canonical(label.array, label.grid)
    rim, counts, ground = _rim(array), counts_of(label), ground_of(label)
    many, is_volume = len(label.values) > _FEWEST, 1 not in array.shape and len(counts) <= IGNORE
    slices = find_slices(array != ground, grid.spacing)
    shares = {value: count / array.size for value, count in counts.items()}
    return {
        "rim": rim,
        "places": _places(array, grid.spacing or (1, 1, 1), rim[0]) if many else [],
        "ground": ground,
        "fillers": [(value, share, _form_beside(array, value)) for value, share in shares.items() if share >= _FILLS],
        "volumes": [(value, count * (grid.voxel_ml or 1)) for value, count in counts.items() if is_volume],
        "evidence": int(max(slices.evidence, shared_by_classes(array, ground, slices))),
        "has_gaps": all(len(drawn) < size for drawn, size in zip(slices.drawn, array.shape, strict=True)),
    }
