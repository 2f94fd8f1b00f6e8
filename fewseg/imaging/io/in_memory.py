"""Arrays, SimpleITK images and nibabel images, read as their files would be, and label maps of the same kind."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.io.formats import Stored, family
from fewseg.imaging.io.reading import as_scan, checked, reading

Wrap = Callable[[np.ndarray], Any]
"""Turns (z, y, x) label values into an object like the one that was read."""

_NAME = "the image"


def _is_a(image: object, module: str, kind: str) -> bool:
    """Without importing the library: whoever holds one of its images has done so."""
    return module in sys.modules and isinstance(image, getattr(sys.modules[module], kind))


def _sizes(spacing: Sequence[float] | np.ndarray, axes: int) -> tuple[float, ...]:
    """`spacing` along (z, y, x)."""
    try:
        sizes = np.asarray(spacing, float)
    except (TypeError, ValueError):
        sizes = np.empty(0)
    if sizes.shape != (axes,) or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise FewsegError(f"spacing must be {axes} sizes in mm, in the order of the image's axes. Got {spacing!r}.")
    return (1.0, *sizes.tolist())[-3:]


def _from_array(image: np.ndarray, channels: int, spacing: Sequence[float] | np.ndarray | None) -> tuple[Stored, Wrap]:
    array = family(".npy").shaped(image, channels)
    is_volume = image.ndim == 4 or (image.ndim == 3 and len(array) == 1)
    axes = 3 if is_volume else 2
    grid = Grid.plain(array.shape[1:], None if spacing is None else _sizes(spacing, axes))
    return Stored(array, grid), lambda labels: labels.reshape(grid.shape[-axes:])


def read_in_memory(image: Any, channels: int, spacing: Sequence[float] | np.ndarray | None = None) -> tuple[Scan, Wrap]:
    """The scan of `channels` channels that `image` holds, which is left as it is. `spacing` is for an array."""
    if isinstance(image, np.ndarray):
        with reading(_NAME):
            stored, wrap = _from_array(image, channels, spacing)
    else:
        formats = _family_of(image)
        if spacing is not None:
            raise FewsegError("The image states its own spacing. Leave out `spacing`, or mend it in the image.")
        with reading(_NAME):
            stored = formats.from_image(image, channels)
        wrap = partial(formats.labels_like, image)
    scan = as_scan(checked(stored, _NAME.capitalize()), _NAME.capitalize())
    if len(scan.array) != channels:
        raise FewsegError(
            f"The image has {len(scan.array)} channel(s) where {channels} are expected. Give every channel and no "
            "others: along the first axis of an array, or as the components of a vector image."
        )
    return scan, wrap


def _family_of(image: object) -> Any:
    if _is_a(image, "SimpleITK", "Image"):
        return family(".nrrd")
    if _is_a(image, "nibabel.spatialimages", "SpatialImage"):
        return family(".nii")
    raise FewsegError(
        f"Give a NumPy array, a SimpleITK image or a nibabel image, not a {type(image).__name__}. "
        "For files, use fewseg.predict(model, inputs, out)."
    )
