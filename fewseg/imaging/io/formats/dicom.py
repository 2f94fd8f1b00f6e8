"""DICOM scans: a series of files, one file of one or more frames, or a Siemens mosaic."""

import hashlib
import math
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import FormatError, Stored, check_size
from fewseg.imaging.io.formats.dicom_geometry import (
    file_grid,
    frame_count,
    frame_places,
    pixel_of,
    series_grid,
    slice_step,
    stack_grid,
)
from fewseg.imaging.io.formats.dicom_headers import modality_of, sorted_series
from fewseg.imaging.io.formats.dicom_pixels import decoded, plain_ct


def is_mosaic(header: Any) -> bool:
    return "MOSAIC" in (header.get("ImageType") or ())


def _mosaic_slices(header: Any) -> tuple[int | None, np.ndarray | None]:
    """How many slices there are and which way they are stacked, from Siemens's private header."""
    with warnings.catch_warnings(action="ignore"):  # nibabel warns on import that its DICOM readers may change
        from nibabel.nicom import csareader

    with suppress(csareader.CSAError):
        if private := csareader.get_csa_header(header):
            return csareader.get_n_mosaic(private), csareader.get_slice_normal(private)
    return None, None


def _mosaic(header: Any) -> tuple[np.ndarray, Grid]:
    """The slices that are tiled in one picture, whose position is that of the whole picture."""
    count, normal = _mosaic_slices(header)
    places, pixel, step = frame_places(header), pixel_of([header]), slice_step(header)
    side = math.ceil(math.sqrt(count or 1))
    if not (count and places and pixel and step) or normal is None or header.Rows % side or header.Columns % side:
        raise FormatError(
            "it is a mosaic, and its header does not say how the slices are tiled and stacked. "
            "Convert the scanner's original to NIfTI, such as with dcm2niix."
        )
    height, width = header.Rows // side, header.Columns // side
    tiles = decoded(header)[0].reshape(-1, side, height, side, width).swapaxes(2, 3)
    whole = stack_grid((1, header.Rows, header.Columns), places[1][0], normal * abs(step), places[0], pixel)
    grid = whole.part((0, (header.Rows - height) / 2, (header.Columns - width) / 2), (count, height, width))
    return tiles.reshape(-1, side * side, height, width)[:, :count], grid


def _one_file(header: Any) -> tuple[np.ndarray, Grid]:
    if is_mosaic(header):
        return _mosaic(header)
    array, itk = decoded(header)
    grid, order = file_grid(header)
    if order != sorted(order):
        return array[:, order], grid
    if not grid.oriented:
        return array, grid
    # Where the two agree, GDCM's rounding is kept, as stopped runs know their data by it.
    return array, itk if np.allclose(grid.matrix, itk.matrix, atol=1e-3) else grid.or_else(itk.matrix)


def _many_files(slices: list[Any]) -> tuple[np.ndarray, Grid]:
    first, positions = slices[0], np.array([header.ImagePositionPatient for header in slices], float)
    if is_mosaic(first):
        raise FormatError("it is 4D: each of its files is a mosaic of a whole volume. Give each file its own folder.")
    grid = series_grid(first, positions, np.array(first.ImageOrientationPatient, float), pixel_of(slices))
    check_size(grid.shape)
    if any(frame_count(header) > 1 for header in slices):
        raise FormatError("it is 4D: each of its files holds several frames. Export one volume for each time point.")
    if (array := plain_ct(slices)) is not None:
        return array, grid
    with ThreadPoolExecutor(4) as pool:
        return np.concatenate([array for array, _ in pool.map(decoded, slices)], axis=1), grid


def read_series(files: Sequence[Path], label: bool = False) -> Stored:
    if segs := [path for path in files if label and modality_of(path) == "SEG"]:
        from fewseg.imaging.io.formats.seg import read_seg

        if len(segs) > 1:
            raise FormatError(f"it holds {len(segs)} DICOM SEG files. Keep one, with all the segments of the case.")
        return read_seg(segs[0])
    slices = sorted_series(files)
    first = slices[0]
    stored = Stored(*(_one_file(first) if len(slices) == 1 else _many_files(slices)), first.get("Modality") or None)
    patient = hashlib.sha256(str(first.PatientID).encode()).hexdigest() if first.get("PatientID") else None
    return replace(stored, patient=patient)


def read(path: Path, label: bool, channels: int | None) -> Stored:
    return read_series([path], label)
