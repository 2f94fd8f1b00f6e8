"""DICOM scans, as a series or one file. SimpleITK decodes the pixels, compressed or not."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import FormatError, Stored, check_size, fill
from fewseg.imaging.io.formats.dicom_headers import (
    UNEVEN,
    frame_fields,
    in_order,
    modality_of,
    series_grid,
    sorted_series,
)

_PIXEL_FORM = (
    *("SOPClassUID", "PhotometricInterpretation", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
    *("RescaleSlope", "RescaleIntercept"),
)


def _decoded(header: Any) -> tuple[np.ndarray, Grid]:
    from fewseg.imaging.io.formats.itk import load

    array, grid, _ = load(Path(header.filename), None, "GDCMImageIO")
    return array.astype(np.float32) if array.dtype == float else array, grid


def _one_file(header: Any) -> tuple[np.ndarray, Grid]:
    array, grid = _decoded(header)
    if "PerFrameFunctionalGroupsSequence" not in header:
        measured = header.get("PixelSpacing") or header.get("ImagerPixelSpacing")
        placed = header.get("ImagePositionPatient")
        return array, grid if placed else Grid.plain(grid.shape, grid.spacing if measured else None)
    if grid.shape[0] == 1:
        return array, grid
    # GDCM takes frames to be one even stack, stored in order.
    directions, positions, measures = frame_fields(header)
    assumed = grid.matrix[:3, 3] + np.outer(np.arange(len(positions)), grid.matrix[:3, 0])
    if np.abs(assumed - positions).max() < UNEVEN * np.linalg.norm(grid.matrix[:3, 0]):
        return array, grid
    order = in_order(directions, positions)
    return array[:, order], series_grid(header, positions[order], directions, measures.PixelSpacing)


def _plain_ct(slices: list[Any]) -> np.ndarray | None:
    """The usual, uncompressed CT in whole HU, read in about half the time that GDCM takes; None for anything else."""
    forms = {(header.file_meta.get("TransferSyntaxUID"), *map(header.get, _PIXEL_FORM)) for header in slices}
    syntax, kind, photometric, allocated, bits, high, signed, slope, intercept = next(iter(forms))
    usual = (kind, photometric, allocated, slope) == (uid.CTImageStorage, "MONOCHROME2", 16, 1) and len(forms) == 1
    plain = syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
    if not (usual and plain and bits and high == bits - 1 and intercept is not None and intercept % 1 == 0):
        return None
    array = np.empty((len(slices), slices[0].Rows, slices[0].Columns), "<i2" if signed else "<u2")
    for plane, header in zip(array, slices, strict=True):
        with Path(header.filename).open("rb") as file:
            file.seek(header.pixels_at)
            fill(file, plane)
        plane <<= 16 - bits  # the bits above those stored may hold anything
        plane >>= 16 - bits
    if not -(2**15) <= int(array.min()) + min(intercept, 0) <= int(array.max()) + max(intercept, 0) < 2**15:
        return np.add(array, int(intercept), dtype=np.int32)[None]
    return np.add(array.view("<i2"), np.int16(intercept), out=array.view("<i2"))[None]


def _many_files(slices: list[Any]) -> tuple[np.ndarray, Grid]:
    first, positions = slices[0], np.array([header.ImagePositionPatient for header in slices], float)
    grid = series_grid(first, positions, np.array(first.ImageOrientationPatient, float), first.PixelSpacing)
    check_size(grid.shape)
    if any(int(header.get("NumberOfFrames") or 1) > 1 for header in slices):
        raise FormatError("it is 4D: each of its files holds several frames. Export one volume for each time point.")
    if (array := _plain_ct(slices)) is not None:
        return array, grid
    with ThreadPoolExecutor(4) as pool:
        return np.concatenate([array for array, _ in pool.map(_decoded, slices)], axis=1), grid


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
