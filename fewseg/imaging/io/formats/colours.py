"""Colour and palette pictures as the channels of an image, or as label values."""

import numpy as np

from fewseg.imaging.classes import COLOUR, values_in


def from_colour(pixels: np.ndarray, label: bool) -> np.ndarray:
    """RGB or RGBA, channels first, as one channel of label values or as the channels of an image."""
    grey = (pixels[0] == pixels[1]) & (pixels[0] == pixels[2])
    if not label:
        return pixels[:1] if grey.all() else pixels[:3]
    values = pixels[0]
    if not grey.all():
        red, green, blue = (pixels[:3] >> 8 if pixels[:3].max() > 255 else pixels[:3]).astype(np.int32)
        values = np.where(grey, red, COLOUR | red << 16 | green << 8 | blue)
    if len(pixels) == 3:
        return np.ascontiguousarray(values)[None]
    painted_in_alpha = not values.any() and pixels[3].min() == 0
    return (pixels[3] if painted_in_alpha else values * (pixels[3] > 0))[None]


def from_palette(indices: np.ndarray, colours: np.ndarray, label: bool) -> tuple[np.ndarray, dict[int, int]]:
    """(z, y, x) `indices` into RGB or RGBA `colours`, channels first; and each index's colour if it is kept."""
    shown = {index: int.from_bytes(bytes(colours[:3, index].tolist())) for index in values_in(indices)} if label else {}
    # An optimiser or a web export orders the palette as it likes, and black is then not index 0.
    if not label or (shown.get(0) and 0 in shown.values()):
        return from_colour(colours[:, indices], label), {}
    return indices[None], shown


def is_turned(orientation: int, height: int, width: int) -> bool:
    """Whether the orientation tag has viewers turn or mirror a picture in a way that its size does not show."""
    return orientation in (2, 3, 4) or (orientation in (5, 6, 7, 8) and height == width)
