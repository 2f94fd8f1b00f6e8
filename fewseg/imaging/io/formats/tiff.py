"""TIFF pictures and stacks, with the calibration of ImageJ, of OME or of the TIFF tags themselves."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import FormatError, Stored, check_fourth_axis, check_size
from fewseg.imaging.io.formats.colours import from_colour, from_palette, is_turned
from fewseg.imaging.io.formats.units import in_mm

_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
# What programs write for a screen or a printer, whatever the picture shows. ITK writes 25.4 for want of a size.
_CUSTOMARY_DPI = (1, 25.4, 72, 75, 96, 100, 120, 144, 150, 180, 200, 220, 240, 300, 350, 400, 600, 1200)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)


def _spacing(file: Any) -> list[float | None] | None:
    """In mm along (z, y, x)."""
    pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels") if file.is_ome else None
    if pixels is not None and "PhysicalSizeX" in pixels.attrib:
        return [in_mm(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "ZYX"]
    page, about = file.pages.first, file.imagej_metadata or {}
    unit = str(about.get("unit") or _UNITS.get(page.resolutionunit, ""))
    across, down = (page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "XY")
    if not (unit and all(across) and all(down)):
        return None
    width = in_mm(across[1] / across[0], unit)
    calibrated = "unit" in about and unit not in ("inch", "cm")  # ImageJ takes these two over from any picture
    if width and not calibrated and np.isclose(25.4 / width, _CUSTOMARY_DPI, rtol=1e-3).any():
        return None
    depth = in_mm(about.get("spacing"), about.get("zunit", unit))
    return [depth, in_mm(down[1] / down[0], about.get("yunit", unit)), width]


def _as_shown(array: np.ndarray, page: Any, label: bool) -> tuple[np.ndarray, dict[int, int]]:
    """The samples as the photometric tag explains them, and the palette of a mask that keeps its indices."""
    kind, samples = page.photometric, page.samplesperpixel
    if kind == PHOTOMETRIC.PALETTE and (colours := page.colormap) is not None:
        return from_palette(array[0].astype(np.uint16), colours >> 8 if colours.max() > 255 else colours, label)
    if kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and page.compression in _JPEG):
        return from_colour(array, label) if len(array) in (3, 4) else array, {}
    if kind == PHOTOMETRIC.SEPARATED and len(array) == 4 and array.dtype == np.uint8:
        paper = 255 - array.astype(np.uint16)
        return from_colour((paper[:3] * paper[3] // 255).astype(np.uint8), label), {}
    if kind not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        raise FormatError(f"its colours are stored as {PHOTOMETRIC(kind).name}. Save it as grey or RGB.")
    if len(array) == samples == 2 and page.extrasamples in ((1,), (2,)):  # grey and opacity
        array = from_colour(array[[0, 0, 0, 1]], label)
    # A mask's numbers are its classes however they are shown: ImageJ and tifffile both draw the marked part black.
    if kind == PHOTOMETRIC.MINISWHITE and not label:
        if array.dtype.kind == "f":
            return np.nanmax(array) + np.nanmin(array) - array, {}
        return (1 << page.bitspersample) - 1 - array if array.dtype.kind == "u" else ~array, {}
    return array, {}


def read(path: Path, label: bool, channels: int | None) -> Stored:
    with tifffile.TiffFile(path) as file:
        # tifffile only logs a broken chain of pages, and gives the slices before the break.
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise FormatError("it ends before its last slice. Copy or export it again.")
        series, page = file.series[0], file.pages.first
        alike = [other for other in file.series if other.shape == series.shape]  # a stack saved page by page
        check_size((len(alike), *series.shape))
        array, axes = np.stack([part.asarray() for part in alike]), "Q" + series.axes
        across = [i for i, axis in enumerate(axes) if axis in "CS"]
        along = [i for i, axis in enumerate(axes) if axis not in "CSYX" and array.shape[i] > 1]
        if len(along) > 1:
            check_fourth_axis(array.shape[along[0]], channels)
            across.insert(0, along.pop(0))
        height, width = (array.shape[axes.index(axis)] for axis in "YX")
        depth = int(np.prod([array.shape[i] for i in along]))
        array = np.moveaxis(array, across, range(len(across))).reshape(-1, depth, height, width)
        array, palette = _as_shown(array, page, label)
        spacing, turned = _spacing(file), is_turned(page.tags.valueof("Orientation", 1), height, width)
    if spacing and along and axes[along[0]] == "T":
        spacing[0] = None
    return Stored(array, Grid.plain(array.shape[1:], spacing), palette=palette, turned=turned)


def write(path: Path, pixels: np.ndarray, grid: Grid, coloured: bool, mark: str = "") -> None:
    """`pixels` is (z, y, x, 3) if `coloured`, and otherwise (z, channels, y, x)."""
    axes = "ZYXS" if coloured else "ZCYX"
    options: dict[str, Any] = {
        "metadata": {"axes": "".join(a for a, n in zip(axes, pixels.shape, strict=True) if n > 1)}
    }
    depth, height, width = grid.sizes
    if height and width and pixels.dtype.char in "BHf":
        options |= {"imagej": True, "resolution": (1 / width, 1 / height)}
        options["metadata"] |= {"unit": "mm"} | ({"spacing": depth} if depth else {})
    options |= {"software": mark} if mark else {}
    tifffile.imwrite(
        path, pixels.squeeze(), photometric="rgb" if coloured else "minisblack", compression="zlib", **options
    )
