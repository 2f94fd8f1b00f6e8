"""The slices of a volume that are worth drawing, named so that a viewer's user finds them."""

from typing import Literal, TypedDict

import numpy as np

from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.resampling import tent_weights

_ONE_IN, _FEWEST, _MOST = 5, 3, 10
_THICKER = 1.25
_SIDE = 16
_DOUBTFUL = 0.2  # of the highest entropy; summed over a slice, the faint doubts of plain background would win
_TO_RAS = np.diag([-1, -1, 1])


class Slices(TypedDict):
    slices: list[int]
    """The slices worth drawing, counted from 0 along `axis`; ITK-SNAP counts from 1. Empty for a picture."""
    axis: Literal["i", "j", "k"] | None
    """The file's own axis: i is the one that varies fastest, and k that of a DICOM series' files."""
    plane: Literal["sagittal", "coronal", "axial"] | None
    """The nearest anatomical plane; None if the scan does not say how it lies in the patient."""
    positions: list[float]
    """Of the slices, in mm along their normal towards R, A or S. Empty if there is no `plane`."""


def _normals(grid: Grid) -> np.ndarray:
    """Of the slices across each array axis, in RAS, with the largest component positive."""
    normals = np.linalg.inv(grid.matrix[:3, :3]) @ _TO_RAS
    normals *= np.sign(normals[range(3), np.abs(normals).argmax(1)])[:, None]
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _slice_axis(grid: Grid) -> int:
    """That of the thick slices, which are the sharp ones; if the voxels are about cubic, the axial one."""
    if grid.spacing and max(grid.spacing) > _THICKER * np.median(grid.spacing):
        return int(np.argmax(grid.spacing))
    return int(np.abs(_normals(grid)[:, 2]).argmax()) if grid.oriented else 0


def _change(planes: np.ndarray) -> np.ndarray:
    """How fast the picture changes at each of the (slices, y, x); 0 for a blank one."""
    planes = planes[:, *(slice(None, None, max(1, side // 64)) for side in planes.shape[1:])].astype(np.float32)
    shown, planes = np.ptp(planes, axis=(1, 2)) > 0, planes.clip(*np.percentile(planes, [1, 99]))
    small = tent_weights(planes.shape[1], _SIDE) @ planes @ tent_weights(planes.shape[2], _SIDE).T
    change = np.linalg.norm(np.gradient(small, axis=0), axis=(1, 2))
    # The step at the edge of a padded scan is no anatomy.
    return shown * (change.clip(max=2 * np.median(change[shown])) + 1e-9) if shown.any() else np.ones(len(planes))


def spread(weights: np.ndarray, count: int) -> list[int]:
    """The middle of each of `count` stretches of equal weight. No slice is taken twice, and none that has no weight."""
    free = np.flatnonzero(weights).tolist()
    places, count = (np.cumsum(weights) - weights / 2) / weights.sum(), min(count, len(free))
    middles = (np.arange(count) + 0.5) / count
    return sorted(free.pop(int(np.abs(places[free] - middle).argmin())) for middle in middles)


def slices_to_draw(scan: Scan, count: int | None = None, uncertainty: np.ndarray | None = None) -> Slices:
    """They lie closer where a model's `uncertainty` map is high or, without one, where the picture changes fast."""
    grid = scan.grid
    if 1 in grid.shape:
        return Slices(slices=[], axis=None, plane=None, positions=[])
    axis = _slice_axis(grid)
    doubts = () if uncertainty is None else np.moveaxis(uncertainty, axis, 0)
    weights = np.array([plane.sum(where=plane > _DOUBTFUL, dtype=float) for plane in doubts])
    if not weights.any():
        weights = _change(np.moveaxis(scan.array[0], axis, 0))
    chosen = spread(weights, count or int(np.clip(round(np.count_nonzero(weights) / _ONE_IN), _FEWEST, _MOST)))
    found = Slices(slices=chosen, axis=("k", "j", "i")[axis], plane=None, positions=[])
    if grid.oriented:
        normal = _normals(grid)[axis]
        step, start = normal @ _TO_RAS @ grid.matrix[:3, [axis, 3]]
        found["plane"] = ("sagittal", "coronal", "axial")[int(normal.argmax())]
        found["positions"] = [round(float(start + step * index), 2) for index in chosen]
    return found
