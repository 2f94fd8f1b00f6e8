"""A structure set as a label map on the grid of its scan, with a named segment for each ROI."""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement

from fewseg.imaging.classes import segment_key, values_in
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import FormatError, Stored
from fewseg.imaging.io.reading import read_scan, reading
from fewseg.imaging.io.rtstruct.files import anchor, structure_sets
from fewseg.imaging.io.rtstruct.polygons import filled, is_traced
from fewseg.imaging.io.sources import Source, dicom_files
from fewseg.imaging.naming import some

_OFF_SLICE = 0.25  # of the gap between slices
_CLOSED = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR"
_LISTED = 60
_CUT_SHORT = "it ends before its last contour. Copy or export it again."
_WRONG_SCAN = "Give the series that it was drawn on, whole and not resampled."


def _header(path: Path) -> Any:
    """pydicom reads a file that is cut short as far as it goes, and says nothing."""
    header = pydicom.dcmread(path, force=True)
    stored = header.get_item("ROIContourSequence", keep_deferred=True)
    if stored is None or (isinstance(stored, RawDataElement) and len(stored.value or b"") < stored.length):
        raise FormatError(_CUT_SHORT)
    return header


def _points(contour: Any) -> np.ndarray:
    """In patient mm. pydicom would make an object of each number, which takes seconds for a body's outline."""
    stored = contour.get_item("ContourData", keep_deferred=True)
    text = stored is not None and stored.value
    points = np.array(text.rstrip(b"\0 ").split(b"\\") if text else [], float).reshape(-1, 3)
    if not np.isfinite(points).all():
        raise ValueError("a contour has a point that is no number")
    return points


def _volumes(header: Any) -> tuple[dict[int, str], dict[int, list[Any]]]:
    """The name and the contours of each ROI that encloses something, by its label value.

    Templates list ROIs that nobody went on to draw, so an empty one does not say that its class is absent.
    """
    drawn: dict[int, list[Any]] = defaultdict(list)
    for item in header.ROIContourSequence:
        drawn[int(item.ReferencedROINumber)] += item.get("ContourSequence") or ()
    rois = {int(roi.ROINumber): roi for roi in header.StructureSetROISequence}
    shift = max(0, 1 - min(rois, default=1))  # some programs count from 0, which is the background
    names, contours = {}, {}
    for number, roi in rois.items():
        if any(contour.ContourGeometricType in _CLOSED for contour in drawn[number]):
            names[number + shift], contours[number + shift] = str(roi.get("ROIName") or number), drawn[number]
    return names, contours


def _chosen(names: dict[int, str], rois: tuple[str, ...] | None) -> dict[int, str]:
    def fits(name: str, wanted: str) -> bool:
        return name == wanted or ("*" in wanted and fnmatchcase(name, wanted))

    if rois is None:
        return names
    chosen = {value: name for value, name in names.items() if any(fits(segment_key(name), one) for one in rois)}
    if not chosen:
        found = some(map(repr, names.values()), _LISTED) or "none"
        raise FormatError(
            f"it has no ROI with closed contours that is named {some(map(repr, rois))}. It has {found}. "
            "Add its spelling to data.classes, or remove the file."
        )
    return chosen


def _slices(name: str, contours: list[Any], grid: Grid) -> tuple[int, dict[int, list[np.ndarray]]]:
    """The axis across which an ROI was drawn, and the contours on each of those slices."""
    inverse, closed = np.linalg.inv(grid.matrix), []
    for contour in contours:
        points = _points(contour) @ inverse[:3, :3].T + inverse[:3, 3]
        if contour.ContourGeometricType in _CLOSED:
            closed += [points] * bool(len(points))
        elif len(points) > 2:
            raise FormatError(f"its ROI {name!r} has an open contour among closed ones. Close it, or delete it.")
    if not closed:
        return 0, {}
    places = np.rint([points.mean(0) for points in closed])
    off = np.max([np.abs(points - place).max(0) for points, place in zip(closed, places, strict=True)], axis=0)
    axis = int((off <= _OFF_SLICE).argmax())
    if off[axis] > _OFF_SLICE:
        raise FormatError(f"the contours of its ROI {name!r} do not lie on the slices of its scan. {_WRONG_SCAN}")
    vertices = np.concatenate(closed)
    beside = (vertices.max(0) < -0.5) | (vertices.min(0) > np.subtract(grid.shape, 0.5))
    if beside.any() or not 0 <= places[:, axis].min() <= places[:, axis].max() < grid.shape[axis]:
        raise FormatError(f"its ROI {name!r} has contours outside its scan. {_WRONG_SCAN}")
    slices = defaultdict(list)
    for points, place in zip(closed, places, strict=True):
        slices[int(place[axis])].append(np.delete(points, axis, axis=1))
    return axis, slices


def _masks(axis: int, slices: dict[int, list[np.ndarray]], grid: Grid) -> Iterator[tuple[int, np.ndarray]]:
    shape = grid.shape[:axis] + grid.shape[axis + 1 :]
    traced = all(is_traced(contours, shape) for contours in slices.values())
    return ((index, filled(contours, shape, traced)) for index, contours in slices.items())


def _read(path: Path, grid: Grid, rois: tuple[str, ...] | None) -> Stored:
    """A voxel that several of the `rois` claim goes to the smallest. If none were named, that is refused."""
    if not grid.oriented:
        raise FormatError("its contours are in patient mm, and its scan has no place in the patient. Give it as DICOM.")
    every, contours = _volumes(_header(path))
    names = _chosen(every, rois)
    drawn = {value: _slices(name, contours[value], grid) for value, name in names.items()}

    def size(value: int) -> int:
        return sum(int(np.count_nonzero(mask)) for _, mask in _masks(*drawn[value], grid))

    labels = np.zeros(grid.shape, np.min_scalar_type(max(names, default=0)))
    for value in sorted(drawn, key=size, reverse=True) if rois and len(drawn) > 1 else drawn:
        planes = np.moveaxis(labels, drawn[value][0], 0)
        for index, mask in _masks(*drawn[value], grid):
            if not rois and (others := [names[other] for other in values_in(planes[index][mask]) if other]):
                raise FormatError(
                    f"its ROI {names[value]!r} overlaps {others[0]!r}, and a voxel can have one class only. Name the "
                    "ROIs that you want in data.classes (--classes for evaluate); where those overlap, the smaller "
                    f"one wins. It has {some(map(repr, every.values()), _LISTED)}."
                )
            planes[index][mask] = value
    return Stored(labels[None], grid, segments=names)


def grid_beside(path: Path) -> Grid | None:
    """That of the series that the structure set refers to, if it lies in the same folder."""
    wanted = anchor(path).series
    slices = [file for file in dicom_files(Source((path.parent,))) if anchor(file).series & wanted]
    slices = [file for file in slices if not structure_sets(Source((file,)))]
    return read_scan(Source(tuple(slices), "dicom")).grid if slices else None


def read_contours(source: Source, files: list[Path], grid: Grid | None) -> Stored:
    """The label in `source`, whose structure sets are `files`."""
    with reading(source):
        if files[1:]:
            raise FormatError(f"it holds {len(files)} RTSTRUCT files. Keep one, with all the ROIs of the case.")
        if not (grid := grid or grid_beside(files[0])):
            raise FormatError(
                "it is an RTSTRUCT, whose contours need the grid of their scan. Put it beside its series, or give a "
                "data set that holds both."
            )
        return _read(files[0], grid, source.rois)
