"""Where voxels lie in the patient, and bringing arrays from one storage order to another."""

from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np

# Patient coordinates are DICOM's: x to the left, y to the back, z to the head. Rows: the canonical array axes.
_TOWARDS = np.eye(3)[::-1]
# A slight, lopsided preference, so that a scan tilted by exactly 45 degrees has one nearest order.
_TIE_BREAK = np.sqrt([[2, 19, 53], [29, 3, 71], [97, 41, 11]]) * 1e-3
_TOLERANCE = 0.2  # voxels, anywhere in the volume


@dataclass(frozen=True, eq=False)
class Grid:
    """`affine` takes an array index (z, y, x, 1) to patient mm (LPS). Unless `oriented`, only its scale is known."""

    shape: tuple[int, ...]
    affine: np.ndarray | None = None
    oriented: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        if self.affine is None:
            object.__setattr__(self, "oriented", False)
        else:
            object.__setattr__(self, "affine", np.array(self.affine, float) + 0.0)  # a copy, with no negative zero

    @classmethod
    def plain(cls, shape: tuple[int, ...], spacing: Any = None) -> "Grid":
        """A grid with no patient directions; `spacing` is in mm along (z, y, x)."""
        if spacing is None:
            return cls(shape)
        return cls(shape, np.diag([*spacing, 1.0])[[2, 1, 0, 3]], oriented=False)

    @property
    def spacing(self) -> tuple[float, ...] | None:
        if self.affine is None:
            return None
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def matrix(self) -> np.ndarray:
        """The affine, with voxels of size 1 where nothing is known."""
        return np.eye(4)[[2, 1, 0, 3]] if self.affine is None else self.affine

    def as_dict(self) -> dict[str, Any]:
        """Plain data, from which `Grid(**data)` builds the same grid."""
        affine = None if self.affine is None else self.affine.tolist()
        return {"shape": list(self.shape), "affine": affine, "oriented": self.oriented}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self.as_dict() == other.as_dict()

    def __hash__(self) -> int:
        return hash(self.shape)

    def __str__(self) -> str:
        text = f"{times(self.shape)} voxels"
        if self.spacing:
            text += f" of {times(self.spacing)} mm"
        if self.oriented:
            text += f" from ({', '.join(f'{mm:.1f}' for mm in self.matrix[:3, 3])})"
        return text


@dataclass(frozen=True)
class Scan:
    """`array` is (channels, z, y, x)."""

    array: np.ndarray
    grid: Grid
    modality: str | None = None
    patient: str | None = None
    """A hash of the DICOM patient id."""
    repaired: int = 0
    """How many NaN or infinite voxels were replaced."""


def times(sizes: Any) -> str:
    return " x ".join(f"{size:.4g}" if isinstance(size, float) else str(size) for size in sizes)


def _nearest_order(grid: Grid) -> tuple[tuple[int, ...], list[bool]]:
    """For each canonical axis, the stored axis that becomes it and whether that is reversed."""
    if not grid.oriented:
        return (0, 1, 2), [False] * 3
    cosines = (_TOWARDS + _TIE_BREAK) @ (grid.matrix[:3, :3] / grid.spacing)
    orders = [order for order in permutations(range(3)) if 1 not in grid.shape or grid.shape[order[0]] == 1]
    order = max(orders, key=lambda order: np.abs(cosines[range(3), order]).sum())
    return order, (cosines[range(3), order] < 0).tolist()


def _flipped(array: np.ndarray, flips: Any) -> np.ndarray:
    return np.flip(array, tuple(axis - 3 for axis in range(3) if flips[axis]))


def _permuted(array: np.ndarray, order: Any) -> np.ndarray:
    return np.moveaxis(array, [int(axis) - 3 for axis in order], [-3, -2, -1])


def reordered(array: np.ndarray, grid: Grid, order: Any, flips: Any) -> tuple[np.ndarray, Grid]:
    """The same scan stored another way: axis i is the former axis `order[i]`, reversed if `flips[i]`."""
    step = np.eye(4)[:, [*order, 3]]
    for axis in np.flatnonzero(flips).tolist():
        step[order[axis], [axis, 3]] = -1, grid.shape[order[axis]] - 1
    affine = None if grid.affine is None else grid.affine @ step
    return _flipped(_permuted(array, order), flips), Grid(tuple(grid.shape[i] for i in order), affine, grid.oriented)


def canonical(array: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """A view whose last three axes run most nearly towards superior, posterior and left; a lone slice comes first."""
    return reordered(array, grid, *_nearest_order(grid))


def restore(array: np.ndarray, grid: Grid) -> np.ndarray:
    """The inverse of `canonical`, given the scan's own grid."""
    order, flips = _nearest_order(grid)
    return _permuted(_flipped(array, flips), np.argsort(order))


def aligned(array: np.ndarray, grid: Grid, target: Grid, *, cropped: bool = False) -> np.ndarray | None:
    """`array` in the storage order of `target`, or None if the two do not share their voxels.

    With `cropped` it may cover only a box inside the target, and is zero around that.
    """
    if not (grid.oriented and target.oriented):
        return array if grid.shape == target.shape else None
    inverse = np.linalg.inv(target.matrix)
    steps = (inverse @ grid.matrix)[:3, :3]
    cosines = steps / np.linalg.norm(steps, axis=0)
    order = max(permutations(range(3)), key=lambda order: np.abs(cosines[range(3), order]).sum())
    array, grid = reordered(array, grid, order, steps[range(3), order] < 0)
    corners = np.array([*product(*((0, size - 1) for size in grid.shape), [1])]).T
    shifts = (inverse @ grid.matrix @ corners - corners)[:3]
    start = np.rint(shifts[:, 0]).astype(int)
    stop = start + grid.shape
    if np.abs(shifts - start[:, None]).max() > _TOLERANCE or (start < 0).any() or (stop > target.shape).any():
        return None
    if grid.shape == target.shape:
        return array
    padding = [(0, 0)] * (array.ndim - 3) + list(zip(start, target.shape - stop, strict=True))
    return np.pad(array, padding) if cropped else None
