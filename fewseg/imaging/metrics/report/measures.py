"""What the report measures of one case beyond its scores: lesions and volumes."""

import math
from dataclasses import dataclass
from typing import Literal, TypedDict, cast

import numpy as np

from fewseg.imaging.data.stacks import thumbnail
from fewseg.imaging.geometry import Grid
from fewseg.imaging.metrics.scores import CaseScore

# Any overlap at all would let one large blob find whichever lesion it covers.
LESION_IOU = 0.1

VolumeUnit = Literal["ml", "mm²", "voxels"]


class ClassMeasures(TypedDict):
    """One class in one case. A lesion is a connected piece of it. Partial labels and undrawn classes give None."""

    surface_dice: float | None
    true_volume: float | None
    predicted_volume: float | None
    lesions: int | None
    """In the truth."""
    found: int | None
    """Those that a predicted piece matches."""
    false: int | None
    """Predicted pieces that match none."""


@dataclass(frozen=True)
class Measures:
    unit: VolumeUnit
    classes: tuple[ClassMeasures, ...]
    """Of classes 1, 2, ..."""
    finest_mm: float | None
    """The shortest step between two voxels."""
    thumbnail: str | None
    """Of a truth that is a single slice, by which to find the other slices of its scan."""


def voxel_size(grid: Grid) -> tuple[float, VolumeUnit]:
    """A picture with no thickness, such as a radiograph, has areas and no volumes."""
    if grid.voxel_ml:
        return grid.voxel_ml, "ml"
    known = [mm for mm in grid.sizes if mm]
    return (math.prod(known), "mm²") if grid.spacing and len(known) == 2 else (1, "voxels")


def _lesions(predicted: np.ndarray, present: np.ndarray) -> tuple[int, int, int]:
    """How many pieces the true mask has, how many of them are matched one to one, and the predicted ones left over."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    from fewseg.imaging.planning.anatomy import connected_pieces

    (ours, our_sizes), (theirs, their_sizes) = connected_pieces(predicted), connected_pieces(present)
    both, shape = predicted & present, (len(their_sizes), len(our_sizes))
    if not both.any():
        return shape[0], 0, shape[1]
    pairs, shared = np.unique(np.ravel_multi_index((theirs[both] - 1, ours[both] - 1), shape), return_counts=True)
    rows, columns = np.unravel_index(pairs, shape)
    near = shared / (their_sizes[rows] + our_sizes[columns] - shared) >= LESION_IOU
    graph = csr_array((shared[near], (rows[near].astype(np.int32), columns[near].astype(np.int32))), shape)
    found = int(np.count_nonzero(maximum_bipartite_matching(graph) >= 0))
    return shape[0], found, shape[1] - found


def measure_case(prediction: np.ndarray, truth: np.ndarray, grid: Grid, score: CaseScore) -> Measures:
    """Of the class indices that gave `score`."""
    from fewseg.imaging.planning.anatomy import class_boxes

    size, unit = voxel_size(grid)
    boxes, classes = (class_boxes(prediction), class_boxes(truth)), []
    for index, surface_dice in enumerate(score.surface_dice, 1):
        if score.partial or index in score.undrawn:
            classes.append(cast(ClassMeasures, dict.fromkeys(ClassMeasures.__annotations__)))
            continue
        around = [side[index] for side in boxes if index in side] or [(slice(0, 1),) * truth.ndim]
        box = tuple(slice(min(s.start for s in axis), max(s.stop for s in axis)) for axis in zip(*around, strict=True))
        predicted, present = prediction[box] == index, truth[box] == index
        lesions, found, false = _lesions(predicted, present)
        classes.append(
            ClassMeasures(
                surface_dice=surface_dice,
                true_volume=size * int(np.count_nonzero(present)),
                predicted_volume=size * int(np.count_nonzero(predicted)),
                lesions=lesions,
                found=found,
                false=false,
            )
        )
    picture = thumbnail(truth.squeeze()[None]) if truth.shape.count(1) == 1 else None
    steps = [mm for mm, size in zip(grid.spacing or (), grid.shape, strict=False) if size > 1]
    return Measures(unit, tuple(classes), min(steps, default=None), picture)
