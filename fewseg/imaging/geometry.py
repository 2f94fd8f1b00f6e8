"""Where voxels lie in the patient, and bringing arrays from one storage order to another."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import permutations, product
from typing import Any

import numpy as np

# Patient coordinates are DICOM's: x to the left, y to the back, z to the head. Rows: the canonical array axes.
_TOWARDS = np.eye(3)[::-1]
# A slight, lopsided preference, so that a scan tilted by exactly 45 degrees has one nearest order.
_TIE_BREAK = np.sqrt([[2, 19, 53], [29, 3, 71], [97, 41, 11]]) * 1e-3
_TOLERANCE = 0.2  # voxels, anywhere in the volume

Order = tuple[tuple[int, ...], tuple[bool, ...]]


@dataclass(frozen=True, eq=False)
class Grid:
    """`affine` takes an array index (z, y, x, 1) to patient mm (LPS). Unless `oriented`, only its scale is known."""

    shape: tuple[int, ...]
    affine: np.ndarray | None = None
    oriented: bool = True
    other: np.ndarray | None = None
    """The affine that some programs take instead, such as a NIfTI's qform; labels drawn in them come back with it."""
    stated: int = 3
    """Along how many of the last axes the file states its step: 3, 2 or 0. The affine has stand-ins for the rest."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        if self.affine is None:
            object.__setattr__(self, "oriented", False)
        else:
            object.__setattr__(self, "affine", np.array(self.affine, float) + 0.0)  # a copy, with no negative zero

    @classmethod
    def plain(cls, shape: tuple[int, ...], spacing: Any = None) -> "Grid":
        """A grid with no patient directions. `spacing` is in mm along (z, y, x); None, NaN and 0 mean unknown."""
        sizes = np.array([None] * 3 if spacing is None else spacing, float)
        known = np.isfinite(sizes) & (sizes > 0)
        if not known[1:].all():
            return cls(shape)
        affine = np.diag([*np.where(known, sizes, 1), 1.0])[[2, 1, 0, 3]]
        return cls(shape, affine, oriented=False, stated=int(known.sum()))

    def part(self, start: Any, shape: tuple[int, ...]) -> "Grid":
        """The box of `shape` voxels from the index `start`, which may lie outside."""
        affine = np.column_stack([self.matrix[:, :3], self.matrix @ [*start, 1]])
        return Grid(shape, affine, self.oriented, stated=self.stated)

    def or_else(self, affine: Any) -> "Grid":
        """With `affine` as the `other` one, if it is one and differs."""
        if affine is None or not np.isfinite(affine).all() or _coincide(self.shape, np.asarray(affine), self.matrix):
            return self
        return replace(self, other=np.array(affine, float))

    @cached_property
    def sizes(self) -> tuple[float | None, ...]:
        """The step in mm along each axis, or None where it is unknown."""
        steps = np.linalg.norm(self.matrix[:3, :3], axis=0).tolist()
        unknown = 3 if self.affine is None else 3 - self.stated
        # Formats that must give a picture some thickness are all written with 1.
        return tuple(
            None if axis < unknown or (size == 1 and abs(step - 1) < 1e-6) else step
            for axis, (size, step) in enumerate(zip(self.shape, steps, strict=True))
        )

    @cached_property
    def spacing(self) -> tuple[float, ...] | None:
        """The steps in mm, if every distance between voxels is known. That of a lone slice may be a stand-in."""
        if self.affine is None or any(mm is None and size > 1 for mm, size in zip(self.sizes, self.shape, strict=True)):
            return None
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def voxel_ml(self) -> float | None:
        """None unless the voxels have a known size along all three axes, which those of a radiograph have not."""
        return None if None in self.sizes else abs(float(np.linalg.det(self.matrix))) / 1000

    @property
    def matrix(self) -> np.ndarray:
        """The affine, with voxels of size 1 where nothing is known."""
        return np.eye(4)[[2, 1, 0, 3]] if self.affine is None else self.affine

    def as_dict(self) -> dict[str, Any]:
        """Plain data, from which `Grid(**data)` builds an equal grid."""
        affine = None if self.affine is None else self.affine.tolist()
        # Data sets are recognised by a hash of this, so the count is there only where the rest would mislead.
        partly = {"stated": self.stated} if affine and not self.spacing else {}
        return {"shape": list(self.shape), "affine": affine, "oriented": self.oriented, **partly}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self.as_dict() == other.as_dict()

    def __hash__(self) -> int:
        return hash(self.shape)

    def __str__(self) -> str:
        text = f"{times(self.shape)} voxels"
        if any(self.sizes):
            text += f" of {times(self.sizes)} mm"
        if self.oriented:
            steps = self.matrix[:3, 2::-1].T
            axes = "".join(
                ("RL", "AP", "IS")[axis][int(step[axis] > 0)] for step in steps for axis in [abs(step).argmax()]
            )
            tilt = np.degrees(np.arccos((abs(steps).max(axis=1) / np.linalg.norm(steps, axis=1)).min().clip(0, 1)))
            text += f" from ({', '.join(f'{mm:.1f}' for mm in self.matrix[:3, 3])}) towards {axes}"
            text += f", tilted by {tilt:.1f} degrees" if tilt >= 0.05 else ""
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
    turned: bool = False
    """Whether viewers show the picture turned or mirrored, as an EXIF tag asks, at the same width and height."""


def times(sizes: Any) -> str:
    return " x ".join(
        "?" if size is None else f"{size:.4g}" if isinstance(size, float) else str(size) for size in sizes
    )


def _best_order(cosines: np.ndarray, firsts: Any = (0, 1, 2)) -> Order:
    """For each row, a column of its own that runs most nearly along it, and whether that runs backwards."""
    rows = cosines.tolist()
    orders = (order for order in permutations(range(3)) if order[0] in firsts)
    order = max(orders, key=lambda order: sum(abs(row[axis]) for row, axis in zip(rows, order, strict=True)))
    return order, tuple(row[axis] < 0 for row, axis in zip(rows, order, strict=True))


@lru_cache(256)
def _upright_order(steps: bytes, firsts: tuple[int, ...]) -> Order:
    matrix = np.frombuffer(steps).reshape(3, 3)
    return _best_order((_TOWARDS + _TIE_BREAK) @ (matrix / np.linalg.norm(matrix, axis=0)), firsts)


def _nearest_order(grid: Grid) -> Order:
    """For each canonical axis, the stored axis that becomes it and whether that is reversed."""
    if not grid.oriented:
        return (0, 1, 2), (False, False, False)
    flat = tuple(axis for axis, size in enumerate(grid.shape) if size == 1)
    return _upright_order(grid.matrix[:3, :3].tobytes(), flat or (0, 1, 2))


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around the non-zero voxels; it is empty if there are none."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        others = tuple(other for other in range(mask.ndim) if other != axis)
        used = np.flatnonzero(mask[tuple(box)].max(others, initial=0))
        box.append(slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, 0))
    return tuple(box)


def _flipped(array: np.ndarray, flips: Any) -> np.ndarray:
    return array[*(slice(None, None, -1 if flip else 1) for flip in [False] * (array.ndim - 3) + list(flips))]


def _permuted(array: np.ndarray, order: Any) -> np.ndarray:
    lead = array.ndim - 3
    return array.transpose(*range(lead), *(lead + int(axis) for axis in order))


def reordered(array: np.ndarray, grid: Grid, order: Any, flips: Any) -> tuple[np.ndarray, Grid]:
    """The same scan stored another way: axis i is the former axis `order[i]`, reversed if `flips[i]`."""
    step = np.eye(4)[:, [*order, 3]]
    for axis in np.flatnonzero(flips).tolist():
        step[order[axis], [axis, 3]] = -1, grid.shape[order[axis]] - 1
    affine = None if grid.affine is None else grid.affine @ step
    stated = grid.stated if grid.stated == 3 or order[0] == 0 else 0
    turned = Grid(tuple(grid.shape[axis] for axis in order), affine, grid.oriented, stated=stated)
    return _flipped(_permuted(array, order), flips), turned


def canonical(array: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """A view whose last three axes run most nearly towards superior, posterior and left; a lone slice comes first."""
    return reordered(array, grid, *_nearest_order(grid))


def canonical_sizes(grid: Grid) -> tuple[tuple[int, ...], tuple[float, ...] | None]:
    """The shape and spacing that `canonical` gives."""
    order, spacing = _nearest_order(grid)[0], grid.spacing
    return tuple(grid.shape[axis] for axis in order), spacing and tuple(spacing[axis] for axis in order)


def canonical_steps(grid: Grid) -> tuple[float | None, ...]:
    """`grid.sizes` in the order that `canonical` gives."""
    return tuple(grid.sizes[axis] for axis in _nearest_order(grid)[0])


def restore(array: np.ndarray, grid: Grid) -> np.ndarray:
    """The inverse of `canonical`, given the scan's own grid."""
    order, flips = _nearest_order(grid)
    return _permuted(_flipped(array, flips), np.argsort(order))


def _coincide(shape: tuple[int, ...], ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two affines put every voxel in one place."""
    furthest = np.abs(ours - theirs)[:3] @ [*(size - 1 for size in shape), 1]
    return bool(furthest.max() <= _TOLERANCE / 2 * np.abs(theirs[:3, :3]).max(axis=0).min())


def share_a_header(grid: Grid, target: Grid) -> bool:
    """Whether the two are one grid, voxel for voxel, by the `other` affine of either."""
    ours, theirs = ([affine for affine in (one.affine, one.other) if affine is not None] for one in (grid, target))
    return grid.shape == target.shape and any(_coincide(grid.shape, *both) for both in product(ours, theirs))


def _placed(array: np.ndarray, grid: Grid, target: Grid) -> tuple[np.ndarray, np.ndarray] | None:
    """`array` in the target's order and the index there of its first voxel, if its voxels are among the target's."""
    inverse = np.linalg.inv(target.matrix)
    steps = (inverse @ grid.matrix)[:3, :3]
    array, grid = reordered(array, grid, *_best_order(steps / np.linalg.norm(steps, axis=0)))
    corners = np.array([*product(*((0, size - 1) for size in grid.shape), [1])]).T
    shifts = (inverse @ grid.matrix @ corners - corners)[:3]
    start = np.rint(shifts[:, 0]).astype(int)
    return None if np.abs(shifts - start[:, None]).max() > _TOLERANCE else (array, start)


def pasted(pieces: Iterable[tuple[np.ndarray, Grid]], target: Grid, dtype: Any) -> np.ndarray | None:
    """Boxes of labels on `target`, with zeros between them; None if any label lies off its voxels."""
    whole = np.zeros(target.shape, dtype)
    for array, grid in pieces:
        if not (count := np.count_nonzero(array)):  # 3D Slicer gives an empty segmentation any geometry
            continue
        if not (placed := _placed(array, grid, target)):
            return None
        array, start = placed
        low, high = np.clip([start, start + array.shape], 0, target.shape)
        inside = array[*map(slice, (low - start).clip(0), (high - start).clip(0))]
        if inside.size < array.size and np.count_nonzero(inside) < count:
            return None
        whole[*map(slice, low, high)] = inside
    return whole


def aligned(array: np.ndarray, grid: Grid, target: Grid, *, cropped: bool = False) -> np.ndarray | None:
    """`array` in the storage order of `target`, or None if the two do not share their voxels.

    With `cropped`, (z, y, x) labels may cover only a box of the target, and reach past it where they are zero.
    """
    if not (grid.oriented and target.oriented):
        return array if grid.shape == target.shape else None
    if grid.shape == target.shape and _coincide(grid.shape, grid.matrix, target.matrix):
        return array
    placed = _placed(array, grid, target)
    if placed and placed[0].shape[-3:] == target.shape and not placed[1].any():
        return placed[0]
    return pasted([(array, grid)], target, array.dtype) if cropped else None


def covering(grid: Grid, other: Grid) -> Grid:
    """`grid`, grown by whole voxels until it holds `other`."""
    corners = np.array([*product(*((0, size - 1) for size in other.shape), [1])]).T
    reached = np.rint(np.linalg.inv(grid.matrix) @ other.matrix @ corners)[:3]
    low, high = reached.min(axis=1).clip(max=0), np.maximum(reached.max(axis=1) + 1, grid.shape)
    return grid.part(low, tuple(high - low))
