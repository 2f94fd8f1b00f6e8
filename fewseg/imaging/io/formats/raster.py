"""PNG, JPEG and BMP through Pillow, and TIFF pictures and stacks through tifffile."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image

from fewseg.errors import FewsegError
from fewseg.imaging.classes import COLOUR, values_in
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import FormatError, Stored, check_fourth_axis, check_size

_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "um": 0.001, "micron": 0.001, "\\u00B5m": 0.001}


def _from_colour(pixels: np.ndarray, label: bool) -> np.ndarray:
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


def _tiff_spacing(file: Any) -> tuple[float, ...] | None:
    """ImageJ's calibration. A plain TIFF's resolution is that of a printer or a screen."""
    about = file.imagej_metadata or {}
    if (mm := _MM_PER_UNIT.get(about.get("unit", ""))) is None:
        return None
    across, down = file.pages.first.resolution
    return mm * about.get("spacing", 1.0), mm / down, mm / across


def _read_tiff(path: Path, label: bool, channels: int | None) -> Stored:
    with tifffile.TiffFile(path) as file:
        # tifffile only logs a broken chain of pages, and gives the slices before the break.
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise FormatError("it ends before its last slice. Copy or export it again.")
        series, page = file.series[0], file.pages.first
        alike = [other for other in file.series if other.shape == series.shape]  # a stack saved page by page
        check_size((len(alike), *series.shape))
        array, axes = np.stack([part.asarray() for part in alike]), "Q" + series.axes
        spacing, photometric, colours = _tiff_spacing(file), tifffile.PHOTOMETRIC(page.photometric).name, page.colormap
    across = [i for i, axis in enumerate(axes) if axis in "CS"]
    along = [i for i, axis in enumerate(axes) if axis not in "CSYX" and array.shape[i] > 1]
    if len(along) > 1:
        check_fourth_axis(array.shape[along[0]], channels)
        across.insert(0, along.pop(0))
    height, width = (array.shape[axes.index(axis)] for axis in "YX")
    depth = int(np.prod([array.shape[i] for i in along]))
    array = np.moveaxis(array, across, range(len(across))).reshape(-1, depth, height, width)
    if photometric == "PALETTE" and colours is not None and not label:
        array = _from_colour(colours[:, array[0]] >> 8, label)
    elif photometric in ("RGB", "YCBCR") and len(array) in (3, 4):
        array = _from_colour(array, label)
    return Stored(array, Grid.plain(array.shape[1:], spacing))


def _palette(picture: Any, indices: np.ndarray) -> dict[int, int]:
    colours = bytes(picture.getpalette()).ljust(768, b"\0")
    return {index: int.from_bytes(colours[3 * index : 3 * index + 3]) for index in values_in(indices)}


def _read_picture(path: Path, label: bool) -> Stored:
    with Image.open(path) as picture:
        picture.verify()  # decoding alone skips the checksums of a PNG
    with Image.open(path) as picture:
        deep = picture.format == "PNG" and picture.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B")
        colours = _palette(picture, np.asarray(picture)) if label and picture.mode == "P" else {}
        # An optimiser or a web export orders the palette as it likes, and black is then not index 0.
        by_colour = picture.mode == "P" and (not label or (bool(colours.get(0)) and 0 in colours.values()))
        if deep:  # Pillow keeps only the upper 8 bits of these
            from imagecodecs import png_decode

            pixels = np.moveaxis(png_decode(path.read_bytes()), -1, 0)[:, None]
            array = _from_colour(pixels[[0, 0, 0, 1]] if len(pixels) == 2 else pixels, label)
        elif by_colour or len(picture.getbands()) > 1:
            pixels = np.array(picture if picture.mode == "RGB" and not label else picture.convert("RGBA"))
            array, colours = _from_colour(np.moveaxis(pixels, -1, 0)[:, None], label), {}
        else:
            array = np.array(picture)[None, None]
        if label and picture.format == "JPEG" and len(values_in(array)) > 2:
            raise FormatError("it is a JPEG, whose compression blurs a mask. Threshold it, and save it as PNG.")
        turn = picture.getexif().get(ExifTags.Base.Orientation, 1)
        turned = turn in (2, 3, 4) or (turn in (5, 6, 7, 8) and picture.width == picture.height)
    return Stored(array, Grid(array.shape[1:]), palette=colours, turned=turned)


def read(path: Path, label: bool, channels: int | None) -> Stored:
    return _read_tiff(path, label, channels) if path.suffix.lower() in (".tif", ".tiff") else _read_picture(path, label)


def write(path: Path, array: np.ndarray, grid: Grid, like: Path | None, segments: dict[int, str]) -> None:
    coloured = array.dtype.kind != "f" and array.max() >= COLOUR
    if coloured:
        packed = np.where(array[0] >= COLOUR, array[0], array[0] * 0x010101)
        pixels = np.stack([packed >> 16, packed >> 8, packed], -1).astype(np.uint8)
    else:
        pixels = np.moveaxis(array, 0, 1)
    if path.suffix.lower() == ".png":
        if pixels.max() > 0xFFFF:
            raise FewsegError(f"{path.name}: PNG cannot hold the label value {pixels.max()}. Give the image as TIFF.")
        plane = pixels[0] if coloured else pixels[0, 0]
        Image.fromarray(plane.astype(np.uint8 if plane.max() < 256 else np.uint16)).save(path, "PNG", compress_level=3)
        return
    axes = "ZYXS" if coloured else "ZCYX"
    options: dict[str, Any] = {
        "metadata": {"axes": "".join(a for a, n in zip(axes, pixels.shape, strict=True) if n > 1)}
    }
    if grid.spacing and pixels.dtype.char in "BHf":
        options |= {"imagej": True, "resolution": (1 / grid.spacing[2], 1 / grid.spacing[1])}
        options["metadata"] |= {"unit": "mm", "spacing": grid.spacing[0]}
    tifffile.imwrite(
        path, pixels.squeeze(), photometric="rgb" if coloured else "minisblack", compression="zlib", **options
    )
