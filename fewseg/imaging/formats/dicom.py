"""DICOM: pydicom sorts the headers into series, and SimpleITK decodes the slices, compressed or not."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from fewseg.imaging.formats import Stored, check_size
from fewseg.imaging.formats.itk import load
from fewseg.imaging.geometry import Grid

_UNEVEN = 0.2  # of the slice gap; positions are rounded to few decimals


def headers(files: Iterable[Path]) -> list[Any]:
    """The headers of those files that are images, each image once."""
    found = (pydicom.dcmread(file, stop_before_pixels=True, force=True) for file in files)
    images = [header for header in found if "Rows" in header and header.get("Modality") not in ("SEG", "RTDOSE")]

    def identity(header: Any) -> object:  # an anonymiser may blank every UID, or make them all alike
        uid, position = header.get("SOPInstanceUID"), header.get("ImagePositionPatient")
        return (uid, *position) if uid and position else header.filename

    return list({identity(header): header for header in images}.values())


def series_in(files: Iterable[Path]) -> list[list[Any]]:
    """Headers by series. Scout views are dropped from beside a volume."""
    found = headers(files)
    groups: dict[str, list[Any]] = {}
    for header in [header for header in found if "LOCALIZER" not in (header.get("ImageType") or ())] or found:
        key = header.get("SeriesInstanceUID", "") if header.get("ImagePositionPatient") else header.filename
        groups.setdefault(key, []).append(header)
    return list(groups.values())


def sorted_series(files: Sequence[Path]) -> list[Any]:
    """The headers of the one series in `files`, in the order of the array's slices."""
    groups = series_in(files)
    if not groups:
        raise ValueError(
            "it is not a scan in a known format. Give NIfTI, NRRD, MetaImage, DICOM, PNG, TIFF, HDF5 or npy."
        )
    if len(groups) > 1:
        raise ValueError(f"it holds {len(groups)} DICOM series. Give each series a folder of its own.")
    slices = groups[0]
    if len(slices) == 1:
        return slices
    directions = np.array([header.ImageOrientationPatient for header in slices], float)
    if np.ptp(directions, axis=0).max() > 1e-2 or len({(header.Rows, header.Columns) for header in slices}) > 1:
        raise ValueError(
            "its slices differ in direction or size, so they form no volume. Keep one stack in the folder."
        )
    normal = np.cross(directions[0, :3], directions[0, 3:])
    return sorted(slices, key=lambda header: normal @ np.array(header.ImagePositionPatient, float))


def _series_grid(slices: list[Any]) -> Grid:
    """From the slice positions themselves, so that a tilted gantry is kept as shear."""
    first = slices[0]
    positions = np.array([header.ImagePositionPatient for header in slices], float)
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 1e-3:
        raise ValueError("it is 4D: several slices lie at one position. Give each time point or echo its own folder.")
    if np.abs(gaps - np.median(gaps)).max() > _UNEVEN * np.median(gaps):
        raise ValueError(
            f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be missing. "
            "Copy the whole series, or resample it to an even spacing."
        )
    across, down = np.array(first.ImageOrientationPatient, float).reshape(2, 3)
    step = (positions[-1] - positions[0]) / len(gaps)
    columns = step, down * float(first.PixelSpacing[0]), across * float(first.PixelSpacing[1]), positions[0]
    return Grid((len(slices), first.Rows, first.Columns), np.vstack([np.column_stack(columns), [0, 0, 0, 1]]))


def read_series(files: Sequence[Path]) -> Stored:
    slices = sorted_series(files)
    first = slices[0]
    if len(slices) == 1:
        array, grid, _ = load(Path(first.filename), None, "GDCMImageIO")
        if not first.get("ImagePositionPatient") and "PerFrameFunctionalGroupsSequence" not in first:
            measured = first.get("PixelSpacing") or first.get("ImagerPixelSpacing")
            grid = Grid.plain(grid.shape, grid.spacing if measured else None)
    else:
        grid = _series_grid(slices)
        check_size(grid.shape)
        with ThreadPoolExecutor(4) as pool:
            planes = list(pool.map(lambda header: load(Path(header.filename), None, "GDCMImageIO")[0], slices))
        if any(plane.shape[1] > 1 for plane in planes):
            raise ValueError("it is 4D: each of its files holds several frames. Export one volume for each time point.")
        array = np.concatenate(planes, axis=1)
    patient = hashlib.sha256(str(first.PatientID).encode()).hexdigest() if first.get("PatientID") else None
    return Stored(array, grid, first.get("Modality") or None, patient)


def read(path: Path, label: bool, channels: int | None) -> Stored:
    return read_series([path])
