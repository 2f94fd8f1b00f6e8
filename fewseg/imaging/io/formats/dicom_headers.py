"""Sorting DICOM files into series, and where their slices lie in the patient."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.encaps import parse_fragments
from pydicom.pixels.utils import get_expected_length

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import FormatError

UNEVEN = 0.2  # of the slice gap; positions are rounded to few decimals
_KNOWN = "Give NIfTI, NRRD, MetaImage, DICOM, PNG, TIFF, HDF5 or npy."
_NOT_SCANS = {
    "SEG": "it is a DICOM SEG, not a scan. To use it as a label, put it in labels/ under the name of its image.",
    "RTSTRUCT": "it is an RTSTRUCT, which is not read. Export it from 3D Slicer as .seg.nrrd or DICOM SEG.",
    "RTDOSE": "it is a dose map, not a scan. Move it out of the data set.",
}


def _header(path: Path) -> Any:
    """The header of a file whose pixels, if it should have any, are all there. GDCM would make up missing ones."""
    with path.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        syntax, kind = (header.file_meta.get(key) for key in ("TransferSyntaxUID", "MediaStorageSOPClassUID"))
        header.pixels_at = file.tell() + (8 if header.original_encoding[0] else 12)  # past their tag and length
        left = path.stat().st_size - header.pixels_at
        if "Rows" not in header and not header.preamble:
            raise FormatError(f"it is not a scan in a known format, or {path.name} is cut short. {_KNOWN}")
        if header.get("Modality") in _NOT_SCANS:
            return header
        if "Rows" not in header:
            whole = len(header) > 0 and "Image Storage" not in getattr(kind, "name", "")
        elif syntax and syntax.is_transfer_syntax and syntax.is_deflated:
            whole = True
        elif syntax and syntax.is_transfer_syntax and syntax.is_compressed and left > 0:
            file.seek(header.pixels_at)
            file.seek(parse_fragments(file)[1][-1] + 4)
            file.seek(int.from_bytes(file.read(4), "little"), 1)
            whole = file.read(4) == b"\xfe\xff\xdd\xe0"  # the delimiter after the last fragment
        else:
            whole = left > 0 and left >= get_expected_length(header)
    if not whole:
        raise FormatError(f"its file {path.name} ends before its last pixel. Copy or export it again.")
    return header


def modality_of(path: Path) -> str:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=["Modality"]).get("Modality", "")


def series_in(files: Iterable[Path]) -> list[list[Any]]:
    """The headers of the images among `files`, each once, by series. Scout views are dropped from beside a volume."""

    def identity(header: Any) -> object:  # an anonymiser may blank every UID, or make them all alike
        name, position = header.get("SOPInstanceUID"), header.get("ImagePositionPatient")
        return (name, *position) if name and position else header.filename

    images = (header for header in map(_header, files) if "Rows" in header)
    found = list({identity(header): header for header in images if header.get("Modality") not in _NOT_SCANS}.values())
    groups: dict[str, list[Any]] = {}
    for header in [header for header in found if "LOCALIZER" not in (header.get("ImageType") or ())] or found:
        key = header.get("SeriesInstanceUID", "") if header.get("ImagePositionPatient") else header.filename
        groups.setdefault(key, []).append(header)
    return list(groups.values())


def _one_direction(directions: Any) -> np.ndarray:
    directions = np.array(directions, float)
    if np.ptp(directions, axis=0).max() > 1e-2:
        raise FormatError("its slices differ in direction, so they form no volume. Keep one stack.")
    return directions[0]


def in_order(directions: np.ndarray, positions: Any) -> list[int]:
    return np.argsort(np.array(positions, float) @ np.cross(directions[:3], directions[3:]), kind="stable").tolist()


def sorted_series(files: Sequence[Path]) -> list[Any]:
    """The headers of the one series in `files`, in the order of the array's slices."""
    groups = series_in(files)
    if not groups:
        raise FormatError(
            _NOT_SCANS.get(modality_of(files[0]) if files else "", f"it is not a scan in a known format. {_KNOWN}")
        )
    if len(groups) > 1:
        raise FormatError(f"it holds {len(groups)} DICOM series. Give each series a folder of its own.")
    slices = groups[0]
    if len(slices) == 1:
        return slices
    if len({(header.Rows, header.Columns) for header in slices}) > 1:
        raise FormatError("its slices differ in size, so they form no volume. Keep one stack.")
    directions = _one_direction([header.ImageOrientationPatient for header in slices])
    return [slices[index] for index in in_order(directions, [header.ImagePositionPatient for header in slices])]


def frame_fields(header: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """Of a file with many frames: their one direction, the position of each, and their pixel measures."""
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]

    def each(group: str) -> list[Any]:
        items = [frame.get(group) or shared.get(group) for frame in header.PerFrameFunctionalGroupsSequence]
        if not all(items):
            raise FormatError("its frames do not say where they lie in the patient. Export it as NIfTI or NRRD.")
        return [item[0] for item in items]

    directions = _one_direction([item.ImageOrientationPatient for item in each("PlaneOrientationSequence")])
    positions = np.array([item.ImagePositionPatient for item in each("PlanePositionSequence")], float)
    return directions, positions, each("PixelMeasuresSequence")[0]


def stack_grid(shape: tuple[int, ...], origin: Any, step: Any, directions: Any, pixel: Any) -> Grid:
    across, down = np.array(directions, float).reshape(2, 3)
    columns = step, down * float(pixel[0]), across * float(pixel[1]), origin
    return Grid(shape, np.vstack([np.column_stack(columns), [0, 0, 0, 1]]))


def series_grid(header: Any, positions: np.ndarray, directions: Any, pixel: Any) -> Grid:
    """From the slice positions themselves, so that a tilted gantry is kept as shear."""
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 1e-3:
        raise FormatError("it is 4D: several slices lie at one position. Give each time point or echo its own folder.")
    drift = np.abs(np.cumsum(gaps - gaps.mean())).max()
    if np.abs(gaps - np.median(gaps)).max() > UNEVEN * np.median(gaps) or drift > gaps.mean() / 2:
        raise FormatError(
            f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be missing. "
            "Copy the whole series, or resample it to an even spacing."
        )
    shape, step = (len(positions), header.Rows, header.Columns), (positions[-1] - positions[0]) / len(gaps)
    grid = stack_grid(shape, positions[0], step, directions, pixel)
    upright = np.cross(directions[:3], directions[3:]) * np.linalg.norm(step)  # as ITK, and so ITK-SNAP, reads it
    return grid.or_else(stack_grid(shape, positions[0], upright, directions, pixel).matrix)
