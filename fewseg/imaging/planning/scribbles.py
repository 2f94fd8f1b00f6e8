"""Growing scribbles into regions, slice by slice, by geodesic distance (after Bai and Sapiro, 2009).

A network that learns from strokes alone puts each border halfway between two strokes, and so fattens thin structures.
"""

import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric

from fewseg.imaging.classes import IGNORE, values_in
from fewseg.imaging.data.partial.strokes import drawn_across
from fewseg.imaging.geometry import Scan, bounding_box

# A step costs 1, and this much more for each typical spread of intensities by which it is unlike its class's stroke.
_UNLIKE = 4
_ACROSS_A_STROKE = 30
# A class grows at this power of the room around its strokes: people draw further from the border of a large structure.
_SPEED_POWER = 1.25
# A voxel stays unmarked unless the second class needs this much longer to reach it than the first.
_LEAD = 1.25


def grow_scribbles(scan: Scan, scribbles: np.ndarray) -> np.ndarray:
    """Each voxel goes to the class that reaches it clearly first. Slices with no background stroke stay as they are."""
    image, spacing = scan.array, scan.grid.spacing or (1, 1, 1)
    grown, axis = scribbles.copy(), drawn_across(scribbles != IGNORE)
    planes, pictures = np.moveaxis(grown, axis, 0), np.moveaxis(image, 1 + axis, 0)
    pixel = np.delete(spacing, axis) / np.delete(spacing, axis).min()
    shadows = {index: (planes == index).any(0) for index in values_in(scribbles) if index not in (0, IGNORE)}
    if not shadows or _has_borders(planes):
        return grown
    spread = np.median([np.ptp(_usual(image[:, scribbles == index]), axis=0) for index in shadows], axis=0)
    spread = np.maximum(spread, 0.01 * np.ptp(image[:, scribbles != IGNORE].astype(float), axis=1) + 1e-30)
    drawn = [(plane, picture) for plane, picture in zip(planes, pictures, strict=True) if plane.min() == 0]
    # Someone who draws every class on most slices means it when one is left out. For others it may yet be there.
    thorough = 2 * sum(shadows.keys() <= set(values_in(plane)) for plane, _ in drawn) > len(drawn)
    for plane, picture in drawn:
        strokes = {index: plane == index for index in values_in(plane) if index != IGNORE}
        absent = [shadow for index, shadow in shadows.items() if index not in strokes]
        if absent and not (thorough and len(strokes) > 1):
            strokes[IGNORE] = np.any(absent, axis=0)
        _spread_background(plane, np.any([mask for index, mask in strokes.items() if index], axis=0), pixel)
        box = bounding_box(ndimage.binary_dilation(plane != 0, iterations=2))
        strokes = {index: mask[box] for index, mask in strokes.items()}
        _race(plane[box], picture[:, *box] / spread[:, None, None], strokes, pixel)
    return grown


def _has_borders(planes: np.ndarray) -> bool:
    """Whether the structures were outlined within some region, which says nothing of what lies outside it."""
    rims = [
        plane[ndimage.binary_dilation(structures) & ~structures]
        for plane in planes
        if (structures := (plane != 0) & (plane != IGNORE)).any()
    ]
    return bool(np.mean(np.concatenate(rims) == 0) > 0.5)


def _usual(values: np.ndarray) -> np.ndarray:
    """(2, channels), the range of most `values` (channels, voxels)."""
    return np.percentile(values, [5, 95], axis=1)


def _spread_background(plane: np.ndarray, structures: np.ndarray, pixel: np.ndarray) -> None:
    """What lies behind a background stroke, as seen from the structures, is background however it looks."""
    to_structure = ndimage.distance_transform_edt(~structures, pixel)
    to_stroke, stroke = ndimage.distance_transform_edt(plane != 0, pixel, return_indices=True)
    plane[(plane == IGNORE) & (to_structure > to_stroke) & (to_structure > to_structure[*stroke])] = 0


def _race(plane: np.ndarray, picture: np.ndarray, strokes: dict[int, np.ndarray], pixel: np.ndarray) -> None:
    strokes = {index: mask for index, mask in strokes.items() if mask.any()}
    if len(strokes) < 2:
        return
    times = []
    for index, mask in strokes.items():
        rivals = np.any([other for key, other in strokes.items() if key != index], axis=0) & ~mask
        low, high = _usual(picture[:, mask])[..., None, None]
        unlike = np.maximum(low - picture, picture - high).clip(0).max(0)  # an edge may show in one channel alone
        costs = np.where(rivals, _ACROSS_A_STROKE, 1 + _UNLIKE * unlike)
        distances = MCP_Geometric(costs, sampling=tuple(pixel)).find_costs(np.argwhere(mask))[0]
        room = np.median(ndimage.distance_transform_edt(~rivals, pixel)[mask])
        times.append(distances / room**_SPEED_POWER)
    first, second = np.sort(times, axis=0)[:2]
    won = (plane == IGNORE) & (second >= _LEAD * first)
    plane[won] = np.array(list(strokes))[np.argmin(times, axis=0)][won]
