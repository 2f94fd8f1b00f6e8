"""Overlays of labels on scans, and contact sheets of them."""

from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fewseg.files import atomic
from fewseg.imaging.classes import IGNORE, ClassTable

Row = tuple[str, np.ndarray, Mapping[str, np.ndarray], Sequence[float] | None]
Tiles = list[tuple[str, Image.Image]]

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
_SAFE = np.frombuffer(bytes.fromhex("E69F00 56B4E9 009E73 F0E442 CC79A7 D55E00 0072B2"), np.uint8).reshape(-1, 3)
_TILE, _GAP, _LINE, _COLUMNS = 256, 10, 22, 4
_FONT = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
_PAPER, _INK = (22, 24, 28), (232, 232, 232)


def palette(count: int) -> np.ndarray:
    """(count, 3) uint8 colours, black for the background. After seven the hues return, lighter or darker."""
    rounds, hues = np.divmod(np.arange(count - 1), len(_SAFE))
    blend = np.where(rounds, 0.25 + 0.35 * (rounds * 0.618 % 1), 0)[:, None]
    colours = _SAFE[hues] * (1 - blend) + 255 * (rounds % 2)[:, None] * blend
    return np.vstack([[0, 0, 0], colours]).astype(np.uint8)


def display_window(image: np.ndarray) -> tuple[float, float]:
    """The darkest and brightest values to show: bone and soft tissue in CT, and percentiles otherwise."""
    low, high = np.percentile(image, [0.5, 99.5])
    if low < -700 and high > 100:
        low, high = -250, np.clip(high, 300, 800)
    return float(low), float(high)


def natural(array: np.ndarray) -> np.ndarray:
    """What is shown of a scan's (channels, z, y, x): all three of a colour image, else the first as (z, y, x)."""
    # Three MR sequences also come as three channels, but not as bytes or as a lone slice of unsigned numbers.
    is_colour = len(array) == 3 and (array.dtype == np.uint8 or (array.dtype.kind == "u" and array.shape[1] == 1))
    return array if is_colour else array[0]


def colour_window(image: np.ndarray) -> tuple[float, float]:
    """The one under which colours stay true."""
    return 0, max(255, int(image.max()))


def to_grey(image: np.ndarray, window: tuple[float, float] | None = None) -> np.ndarray:
    low, high = window or display_window(image)
    return np.clip((image.astype(np.float32) - low) * (255 / ((high - low) or 1)), 0, 255).astype(np.uint8)


def to_picture(plane: np.ndarray, window: tuple[float, float] | None = None) -> Image.Image:
    """Of a slice that is grey (y, x), or in colour (3, y, x)."""
    shades = to_grey(plane, window) if plane.ndim == 2 else np.dstack([*to_grey(plane, window or colour_window(plane))])
    return Image.fromarray(np.ascontiguousarray(shades))


def paint(under: np.ndarray, labels: np.ndarray, opacity: float, colours: np.ndarray | None = None) -> np.ndarray:
    """`labels` over a grey or RGB picture, in `colours` or else those of the classes."""
    picture = np.broadcast_to(np.atleast_3d(under), (*labels.shape, 3)).copy()
    colours = palette(IGNORE) if colours is None else colours
    around = np.pad(labels, 1, mode="edge")
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    drawn = (labels > 0) & (labels != IGNORE)
    weight = np.where(np.any([other != labels for other in neighbours], axis=0), 1, opacity)[drawn, None]
    picture[drawn] = picture[drawn] * (1 - weight) + colours[labels[drawn]] * weight
    rows, columns = np.ogrid[: labels.shape[0], : labels.shape[1]]
    picture[(labels == IGNORE) & ((rows + columns) % 8 == 0)] = 128
    return picture


def overlay(image: np.ndarray, labels: np.ndarray, *, outline: bool = False, opacity: float = 0.35) -> np.ndarray:
    """A 2D image with its class indices as (y, x, 3) uint8; what is not labelled is hatched."""
    return paint(to_grey(image), labels, 0 if outline else opacity)


def key_slice(labels: np.ndarray) -> int:
    """The slice that shows most of the most classes; the middle one if none shows any."""
    areas = np.array([np.bincount(plane[::2, ::2].ravel(), minlength=256)[1:IGNORE] for plane in labels])
    shown = np.sqrt(areas / np.maximum(areas.max(axis=0), 1)).sum(axis=1)
    return int(shown.argmax()) if shown.any() else len(labels) // 2


def tiles_of(row: Row, axis: int | None = None) -> Tiles:
    """One slice of the `natural` image, then its overlays, with captions. The first overlay picks the slice."""
    name, image, columns, spacing = row
    if axis is None:  # Cut across the thickest, which is the one that the scan was taken along.
        axis = int(np.argmax(spacing)) if spacing and image.shape[-3] > 1 and max(spacing) > 1.5 * spacing[0] else 0
    stacks = (np.moveaxis(array, axis - 3, 0) for array in (image, *columns.values()))
    image, *volumes = (np.flip(stack, -2) if axis else stack for stack in stacks)
    index = key_slice(volumes[0]) if volumes else len(image) // 2
    extent = np.delete(spacing or (1, 1, 1), axis) * image.shape[-2:]
    height, width = np.maximum(np.rint(extent * _TILE / extent.max()), 1).astype(int).tolist()
    under = to_picture(image[index]).resize((width, height), Image.Resampling.BICUBIC)
    tiles = [(name if len(image) == 1 else f"{name}, slice {index + 1}/{len(image)}", under)]
    for title, volume in zip(columns, volumes, strict=True):
        labels = Image.fromarray(volume[index].astype(np.uint8)).resize(under.size, Image.Resampling.NEAREST)
        tiles.append((title, Image.fromarray(paint(np.asarray(under), np.asarray(labels), 0.3))))
    return tiles


def save_sheet(path: Path, rows: Sequence[Row], classes: ClassTable, title: str) -> Path:
    """A PNG of each row's tiles, under a title and a legend."""
    return lay_out(path, [tiles_of(row) for row in rows], classes, title)


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, found without loading it: Pillow's own has no accents."""
    return ImageFont.truetype(str(distribution("matplotlib").locate_file(_FONT)), size)


def lay_out(path: Path, groups: Sequence[Tiles], classes: ClassTable, title: str) -> Path:
    font, heading = _font(12), _font(16)
    each = max(map(len, groups), default=1)
    across = max(1, min(len(groups), _COLUMNS // each))
    width = max(across * each * (_TILE + _GAP), int(heading.getlength(title)) + _GAP) + _GAP
    legend, left, top = [], _GAP, _GAP + _LINE + 6
    for name in classes.names[1:]:
        length = int(font.getlength(name)) + 36
        if left + length > width:
            left, top = _GAP, top + _LINE
        legend.append((left, top, name))
        left += length
    top += _LINE + _GAP
    step = max((tile.height for group in groups for _, tile in group), default=0) + _LINE + _GAP
    sheet = Image.new("RGB", (width, top + step * -(-len(groups) // across)), _PAPER)
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), title, _INK, heading)
    for (x, y, name), colour in zip(legend, palette(len(classes))[1:].tolist(), strict=True):
        draw.rectangle((x, y + 2, x + 12, y + 14), tuple(colour))
        draw.text((x + 18, y), name, _INK, font)
    for number, group in enumerate(groups):
        for column, (caption, tile) in enumerate(group):
            x, y = _GAP + (number % across * each + column) * (_TILE + _GAP), top + number // across * step
            while font.getlength(caption) > _TILE:
                caption = f"...{caption[4:]}"
            draw.text((x, y), caption, _INK, font)
            sheet.paste(tile, (x + (_TILE - tile.width) // 2, y + _LINE))
    with atomic(Path(path)) as draft:
        sheet.save(draft, "PNG", compress_level=3)
    return Path(path)
