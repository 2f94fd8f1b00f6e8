"""PNG, JPEG and BMP through Pillow. They state no pixel size: their resolution is that of a screen or a printer."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile, PngInfo

from fewseg.errors import FewsegError
from fewseg.imaging.classes import COLOUR, values_in
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import FormatError, Stored, check_size, tiff
from fewseg.imaging.io.formats.colours import from_colour, from_palette, is_turned


def open_picture(path: Path) -> Any:
    """`Image.open` has a size limit of its own, which can only be raised for the whole process."""
    for kind in (PngImageFile, JpegImageFile, BmpImageFile):
        with suppress(SyntaxError):  # of another format
            return kind(path)
    return Image.open(path)


def _palette(picture: Any) -> np.ndarray:
    """The RGBA of each index, channels first."""
    picture.apply_transparency()
    return np.frombuffer(bytes(picture.getpalette("RGBA")).ljust(1024, b"\0"), np.uint8).reshape(-1, 4).T


def _read_picture(path: Path, label: bool) -> Stored:
    with open_picture(path) as picture:
        check_size((picture.height, picture.width, min(3, len(picture.getbands()))))
        picture.verify()  # decoding alone skips the checksums of a PNG
    palette: dict[int, int] = {}
    with open_picture(path) as picture:
        if picture.format == "PNG" and picture.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B"):
            from imagecodecs import png_decode  # Pillow keeps only the upper 8 bits of these

            pixels = np.moveaxis(png_decode(path.read_bytes()), -1, 0)[:, None]
            array = from_colour(pixels[[0, 0, 0, 1]] if len(pixels) == 2 else pixels, label)
        elif picture.mode == "P":
            array, palette = from_palette(np.array(picture)[None], _palette(picture), label)
        elif len(picture.getbands()) > 1:
            pixels = np.array(picture if picture.mode == "RGB" and not label else picture.convert("RGBA"))
            array = from_colour(np.moveaxis(pixels, -1, 0)[:, None], label)
        else:
            array = np.array(picture)[None, None]
        if label and picture.format == "JPEG" and len(values_in(array)) > 2:
            raise FormatError("it is a JPEG, whose compression blurs a mask. Threshold it, and save it as PNG.")
        turned = is_turned(picture.getexif().get(ExifTags.Base.Orientation, 1), picture.height, picture.width)
    return Stored(array, Grid(array.shape[1:]), palette=palette, turned=turned)


def read(path: Path, label: bool, channels: int | None) -> Stored:
    return tiff.read(path, label, channels) if path.suffix.lower() in (".tif", ".tiff") else _read_picture(path, label)


def write(
    path: Path, array: np.ndarray, grid: Grid, like: Path | None, segments: dict[int, str], mark: str = ""
) -> None:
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
        picture, text = Image.fromarray(plane.astype(np.uint8 if plane.max() < 256 else np.uint16)), PngInfo()
        if mark:
            text.add_text("Comment", mark)
        picture.save(path, "PNG", compress_level=3, pnginfo=text)
    else:
        tiff.write(path, pixels, grid, bool(coloured), mark)
