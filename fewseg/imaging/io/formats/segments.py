"""Named segments, each stored as a mask of its own, as one label map."""

from collections.abc import Iterable

import numpy as np

from fewseg.imaging.classes import values_in
from fewseg.imaging.io.formats import FormatError


def flattened(
    shape: tuple[int, ...], names: dict[int, str], masks: Iterable[tuple[int, int, np.ndarray]]
) -> np.ndarray:
    """(1, z, y, x) from (value, first slice, mask); a mask holds one or more whole slices."""
    flat = np.zeros(shape, np.min_scalar_type(max(names, default=0)))
    for value, start, mask in masks:
        part, inside = flat[start:].reshape(-1), np.flatnonzero(mask)
        under = part[inside]
        if others := [names[other] for other in values_in(under) if other not in (0, value)]:
            raise FormatError(
                f"its segment {names[value]!r} overlaps {', '.join(map(repr, others))} in "
                f"{np.count_nonzero(under):,} voxels{f' of slice {start + 1}' if mask.ndim == 2 else ''}, and a voxel "
                "can have one class only. Subtract one from the other in 3D Slicer (Segment Editor, Logical operators)."
            )
        part[inside] = value
    return flat[None]
