"""DICOM: pydicom sorts the headers into series, and SimpleITK decodes the slices, compressed or not."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.encaps import parse_fragments
from pydicom.pixels.utils import get_expected_length

from fewseg.imaging.formats import Refusal, Stored, check_size
from fewseg.imaging.geometry import Grid

_UNEVEN = 0.2  # of the slice gap; positions are rounded to few decimals
_UNKNOWN = "not a scan in a known format. Give NIfTI, NRRD, MetaImage, DICOM, PNG, TIFF, HDF5 or npy."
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
        left = path.stat().st_size - file.tell()
        if "Rows" not in header and not header.preamble:
            raise Refusal(f"{path.name} is cut short, or {_UNKNOWN}")
        if header.get("Modality") in _NOT_SCANS:
            return header
        if "Rows" not in header:
            whole = len(header) > 0 and "Image Storage" not in getattr(kind, "name", "")
        elif syntax and syntax.is_transfer_syntax and syntax.is_deflated:
            whole = True
        elif syntax and syntax.is_transfer_syntax and syntax.is_compressed and left > 12:
            file.seek(12, 1)
            file.seek(parse_fragments(file)[1][-1] + 4)
            file.seek(int.from_bytes(file.read(4), "little"), 1)
            whole = file.read(4) == b"\xfe\xff\xdd\xe0"  # the delimiter after the last fragment
        else:
            whole = left > 12 and left >= get_expected_length(header) + (8 if header.original_encoding[0] else 12)
    if not whole:
        raise Refusal(f"its file {path.name} ends before its last pixel. Copy or export it again.")
    return header


def modality_of(path: Path) -> str:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=["Modality"]).get("Modality", "")


def series_in(files: Iterable[Path]) -> list[list[Any]]:
    """The headers of the images among `files`, each once, by series. Scout views are dropped from beside a volume."""

    def identity(header: Any) -> object:  # an anonymiser may blank every UID, or make them all alike
        uid, position = header.get("SOPInstanceUID"), header.get("ImagePositionPatient")
        return (uid, *position) if uid and position else header.filename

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
        raise Refusal("its slices differ in direction, so they form no volume. Keep one stack.")
    return directions[0]


def _in_order(directions: np.ndarray, positions: Any) -> list[int]:
    return np.argsort(np.array(positions, float) @ np.cross(directions[:3], directions[3:]), kind="stable").tolist()


def sorted_series(files: Sequence[Path]) -> list[Any]:
    """The headers of the one series in `files`, in the order of the array's slices."""
    groups = series_in(files)
    if not groups:
        raise Refusal(_NOT_SCANS.get(modality_of(files[0]) if files else "", f"it is {_UNKNOWN}"))
    if len(groups) > 1:
        raise Refusal(f"it holds {len(groups)} DICOM series. Give each series a folder of its own.")
    slices = groups[0]
    if len(slices) == 1:
        return slices
    if len({(header.Rows, header.Columns) for header in slices}) > 1:
        raise Refusal("its slices differ in size, so they form no volume. Keep one stack.")
    directions = _one_direction([header.ImageOrientationPatient for header in slices])
    return [slices[index] for index in _in_order(directions, [header.ImagePositionPatient for header in slices])]


def frame_fields(header: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """Of a file with many frames: their one direction, the position of each, and their pixel measures."""
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]

    def each(group: str) -> list[Any]:
        items = [frame.get(group) or shared.get(group) for frame in header.PerFrameFunctionalGroupsSequence]
        if not all(items):
            raise Refusal("its frames do not say where they lie in the patient. Export it as NIfTI or NRRD.")
        return [item[0] for item in items]

    directions = _one_direction([item.ImageOrientationPatient for item in each("PlaneOrientationSequence")])
    positions = np.array([item.ImagePositionPatient for item in each("PlanePositionSequence")], float)
    return directions, positions, each("PixelMeasuresSequence")[0]


def stack_grid(shape: tuple[int, ...], origin: Any, step: Any, directions: Any, pixel: Any) -> Grid:
    across, down = np.array(directions, float).reshape(2, 3)
    columns = step, down * float(pixel[0]), across * float(pixel[1]), origin
    return Grid(shape, np.vstack([np.column_stack(columns), [0, 0, 0, 1]]))


def _series_grid(header: Any, positions: np.ndarray, directions: Any, pixel: Any) -> Grid:
    """From the slice positions themselves, so that a tilted gantry is kept as shear."""
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 1e-3:
        raise Refusal("it is 4D: several slices lie at one position. Give each time point or echo its own folder.")
    drift = np.abs(np.cumsum(gaps - gaps.mean())).max()
    if np.abs(gaps - np.median(gaps)).max() > _UNEVEN * np.median(gaps) or drift > gaps.mean() / 2:
        raise Refusal(
            f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be missing. "
            "Copy the whole series, or resample it to an even spacing."
        )
    shape, step = (len(positions), header.Rows, header.Columns), (positions[-1] - positions[0]) / len(gaps)
    grid = stack_grid(shape, positions[0], step, directions, pixel)
    upright = np.cross(directions[:3], directions[3:]) * np.linalg.norm(step)  # as ITK, and so ITK-SNAP, reads it
    return grid.or_else(stack_grid(shape, positions[0], upright, directions, pixel).matrix)


def _decoded(header: Any) -> tuple[np.ndarray, Grid]:
    from fewseg.imaging.formats.itk import load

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
    if np.abs(assumed - positions).max() < _UNEVEN * np.linalg.norm(grid.matrix[:3, 0]):
        return array, grid
    order = _in_order(directions, positions)
    return array[:, order], _series_grid(header, positions[order], directions, measures.PixelSpacing)


def _many_files(slices: list[Any]) -> tuple[np.ndarray, Grid]:
    first, positions = slices[0], np.array([header.ImagePositionPatient for header in slices], float)
    grid = _series_grid(first, positions, np.array(first.ImageOrientationPatient, float), first.PixelSpacing)
    check_size(grid.shape)
    if any(int(header.get("NumberOfFrames") or 1) > 1 for header in slices):
        raise Refusal("it is 4D: each of its files holds several frames. Export one volume for each time point.")
    with ThreadPoolExecutor(4) as pool:
        return np.concatenate([array for array, _ in pool.map(_decoded, slices)], axis=1), grid


def read_series(files: Sequence[Path], label: bool = False) -> Stored:
    if segs := [path for path in files if label and modality_of(path) == "SEG"]:
        from fewseg.imaging.formats.seg import read_seg

        if len(segs) > 1:
            raise Refusal(f"it holds {len(segs)} DICOM SEG files. Keep one, with all the segments of the case.")
        return read_seg(segs[0])
    slices = sorted_series(files)
    first = slices[0]
    stored = Stored(*(_one_file(first) if len(slices) == 1 else _many_files(slices)), first.get("Modality") or None)
    patient = hashlib.sha256(str(first.PatientID).encode()).hexdigest() if first.get("PatientID") else None
    return replace(stored, patient=patient)


def read(path: Path, label: bool, channels: int | None) -> Stored:
    return read_series([path], label)
