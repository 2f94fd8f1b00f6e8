"""The plan: how scans are laid out, scaled, cut into patches and flipped. It travels with the model."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from fewseg.errors import FewsegError
from fewseg.imaging.geometry import Grid, canonical, canonical_sizes, canonical_steps, times
from fewseg.settings import Settings

Scaling = Literal["percentile", "slice"]
Axis = Literal["z", "y", "x"]

MAX_PREPARED_VOXELS = 2**30


class PlanSettings(Settings):
    """Each part of the plan that is left unset comes from the data."""

    dims: Literal[2, 3] | None = None
    """Train on slices (2) or on volumes (3). Unset: slices for pictures and for stacks of under 16."""
    spacing: tuple[PositiveFloat, ...] | None = None
    """Voxel size in mm to resample to, as [y, x] or [z, y, x]."""
    patch: tuple[PositiveInt, ...] | None = None
    """Patch size in voxels, as [y, x] or [z, y, x]."""
    patch_2d: int = Field(256, ge=16)
    """A derived 2D patch has at most this side squared."""
    patch_3d: int = Field(112, ge=16)
    """A derived 3D patch has at most this side cubed."""
    context: float = Field(0.5, ge=0, le=1)
    """Scans are coarsened until a derived patch spans this share of a typical one. 0 keeps their resolution."""
    label_loss: float = Field(1, ge=0, le=1)
    """But only while no class loses more Dice than this to resampling. The limit grows as the patch's span falls short
    of `context`, up to twice as much at half of it."""
    tolerance: float = Field(0, ge=0, le=1)
    """An axis is not resampled if its spacing is within this share of the plan's: that would only blur it."""
    resize: bool = False
    """In 2D, stretch every slice to the patch, whatever its spacing, as the ACDC benchmark does."""
    foreground: float | None = Field(None, ge=0, le=1)
    """Share of labelled patches placed on a structure. Unset: the more, the smaller the patch is."""
    window: tuple[float, PositiveFloat] | Literal["auto", "none"] = "auto"
    """CT window as [level, width] in HU. `auto` shows air, soft tissue and bone at once if the scans are CT."""
    scaling: Scaling = "percentile"
    """Without a window: each scan's 0.5th to 99.5th percentile, or each slice's range, becomes 0 to 1."""
    median: int = Field(0, ge=0, le=9)
    """Side of a median filter run over each slice; 0 for none."""
    crop: tuple[PositiveInt, ...] | None = None
    """Keep only this many central voxels of each scan, as [y, x] or [z, y, x]; the rest counts as background."""
    flips: tuple[Axis, ...] | None = None
    """Axes that training and test-time augmentation may flip. Unset: none if a class belongs to one side, `x` if the
    scans all stand one way up, else all."""
    turns: bool | None = None
    """Whether training may turn slices by quarter-turns."""
    grow_scribbles: bool = True
    """Whether strokes are grown into regions before training, and all that lies behind a background stroke becomes
    background. Turn it off if a slice that you drew on can hold a further lesion with no stroke."""
    clean: bool = True
    """Whether a class that is one piece, in one place, in the labelled cases loses its small and doubtful pieces."""


class Layout(Settings):
    """Which way round the network sees a scan."""

    dims: Literal[2, 3]
    crop: tuple[int, ...] | None = None

    def view(self, array: np.ndarray, grid: Grid) -> np.ndarray:
        """`array` (..., z, y, x) on `grid`, as the network sees it. Writing to the view writes to `array`."""
        array = canonical(array, grid)[0]
        if self.dims == 2:
            array = np.moveaxis(array, _slice_axis(*canonical_sizes(grid)) - 3, -3)
        if self.crop:
            sides = zip(array.shape[-len(self.crop) :], self.crop, strict=True)
            kept: Any = ..., *(slice(max(0, side - keep) // 2, (side + keep) // 2) for side, keep in sides)
            array = array[kept]
        return array

    def extent(self, grid: Grid) -> tuple[tuple[int, ...], tuple[float, ...] | None]:
        """The shape of a `view`, and its spacing if known."""
        shape, spacing = canonical_sizes(grid)
        first = _slice_axis(shape, spacing) if self.dims == 2 else 0
        if self.dims == 2 and first == 0 and not spacing and all(pixel := canonical_steps(grid)[1:]):
            spacing = (1.0, *filter(None, pixel))  # frames with no step between them, which slices do not need
        order = [first, *(axis for axis in range(3) if axis != first)]
        limits = (*[max(shape)] * 3, *(self.crop or ()))[-3:]
        kept = tuple(min(shape[axis], limit) for axis, limit in zip(order, limits, strict=True))
        return kept, spacing and tuple(spacing[axis] for axis in order)


def _slice_axis(shape: tuple[int, ...], spacing: tuple[float, ...] | None) -> int:
    """The axis along which a scan was acquired slice by slice: the flat one, else the clearly thickest."""
    if 1 in shape:
        return shape.index(1)
    thickness = spacing or tuple(1 / side**0.5 for side in shape)
    return thickness.index(max(thickness)) if max(thickness) > 1.6 * sorted(thickness)[1] else 0


def snapped(zoom: np.ndarray, tolerance: float) -> np.ndarray:
    return np.where(np.maximum(zoom, 1 / zoom) <= 1 + tolerance, 1, zoom)


class Preparation(Layout):
    """All that decides a prepared array, and so its key in the cache."""

    spacing: tuple[float, ...] | None
    """mm a prepared voxel along the last `dims` axes; None if the training scans had no spacing."""
    zoom: tuple[float, ...]
    """Prepared voxels for each voxel of a typical training scan."""
    typical: tuple[int, ...]
    """The prepared size of a typical training scan."""
    tolerance: float = 0
    resize: bool = False
    windows: tuple[tuple[float, ...] | None, ...]
    """For each channel, the fixed values that become evenly spaced ones from 0 to 1, or None for `scaling`."""
    scaling: Scaling = "percentile"
    median: int = 0

    @property
    def channels(self) -> int:
        return len(self.windows)

    def prepared_shape(self, grid: Grid) -> tuple[int, ...]:
        shape, spacing = self.extent(grid)
        sides = np.array(shape[-self.dims :], float)
        if spacing and self.spacing:
            zoom = np.divide(spacing[-self.dims :], self.spacing)
        elif self.dims == 2:  # Pictures with no spacing: assume a like field of view, not a like pixel.
            zoom = np.full(2, math.sqrt(math.prod(self.typical) / sides.prod()))
        else:
            zoom = np.array(self.zoom)
        sides = np.array(self.typical, float) if self.resize else sides * snapped(zoom, self.tolerance)
        result = (*shape[: -self.dims], *(max(1, round(round(side, 3))) for side in sides))
        if math.prod(result) > MAX_PREPARED_VOXELS:
            raise FewsegError(
                f"A scan of {shape} voxels of {spacing} mm would be {result} at the plan's {self.spacing} mm, past "
                f"the limit of {MAX_PREPARED_VOXELS:,} voxels. Check that its header gives the spacing in mm."
            )
        return result


class Plan(Preparation):
    patch: tuple[int, ...]
    foreground: float
    flips: tuple[Axis, ...]
    turns: bool
    sided: tuple[int, ...] = ()
    """Indices of the classes that belong to one side."""
    one_piece: tuple[int, ...] = ()
    """Indices of the classes that were one piece in every labelled case, and no lesion by their place or size."""
    grow_scribbles: bool = False
    variety: float = 1
    """How much the scans differ in their looks, from 0 to 1. It scales the strongest augmentations."""
    survival: float | None = None
    """The Dice that the most delicate class keeps when its labels are resampled to the plan and back."""

    @property
    def coverage(self) -> float:
        """The share of a typical scan that a patch holds."""
        return math.prod(min(1, side / whole) for side, whole in zip(self.patch, self.typical, strict=True))

    @property
    def flip_axes(self) -> tuple[int, ...]:
        """`flips`, counted from the last axis."""
        return tuple(sorted({"zyx".index(axis) - 3 for axis in self.flips} & set(range(-self.dims, 0))))

    def describe(self) -> dict[str, str]:
        rule = "each slice's range" if self.scaling == "slice" else "percentiles 0.5 to 99.5"
        spacing = f"{times(self.spacing)} mm" if self.spacing else "unknown"
        return {
            "network": f"{self.dims}D",
            "spacing": "slices stretched to the patch" if self.resize else spacing,
            "typical size": times(self.typical),
            **({} if self.survival is None else {"labels kept by resampling": f"Dice {self.survival:.2f} or more"}),
            **({"scribbles": "grown into regions"} if self.grow_scribbles else {}),
            "patch": times(self.patch),
            "patches on a structure": f"{self.foreground:.0%}",
            "intensity": ", ".join(f"CT window {w[0]:.0f} to {w[-1]:.0f} HU" if w else rule for w in self.windows),
            "flips": ", ".join(self.flips) or ("none: some classes belong to one side" if self.sided else "none"),
            "variety of the scans": f"{self.variety:.0%}",
            "quarter-turns": "yes" if self.turns else "no",
        }
