"""Where the frames of DICOM images lie, and how large their pixels are. GDCM gives 1 mm wherever it does not look."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom.tag import Tag

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import FormatError

Pixel = tuple[float, float]
"""The mm between rows, and between columns."""

_UNEVEN = 0.2  # of the slice gap; positions are rounded to few decimals
_PROJECTIONS = ("CR", "DX", "MG", "XA", "RF", "IO", "PX", "RG", "RTIMAGE")
_TIMES = {Tag("FrameTime"), Tag("FrameTimeVector")}
_REGION_IN_CM = {"RegionSpatialFormat": 1, "PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}


def frame_count(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def of_frames(header: Any, group: str) -> list[Any]:
    """What holds the fields of a functional `group` for each frame: its own item, the shared one, or the header."""
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
    frames = header.get("PerFrameFunctionalGroupsSequence") or [{}]
    return [(frame.get(group) or shared.get(group) or [header])[0] for frame in frames]


def _numbers(item: Any, keyword: str, count: int) -> np.ndarray | None:
    """None for a field that is absent, empty or incomplete."""
    try:
        values = np.array(item.get(keyword), float).reshape(count)
    except (TypeError, ValueError):
        return None
    return values if np.isfinite(values).all() else None


def _number(item: Any, keyword: str) -> float | None:
    values = _numbers(item, keyword, 1)
    return None if values is None else float(values[0]) or None


def _ultrasound_pixel(header: Any) -> np.ndarray | None:
    """That of the regions that show tissue, unless they are at different scales."""
    regions = header.get("SequenceOfUltrasoundRegions") or ()
    tissue = [region for region in regions if all(region.get(key) == code for key, code in _REGION_IN_CM.items())]
    sizes = 10 * np.abs([[_number(region, f"PhysicalDelta{axis}") or 0 for axis in "YX"] for region in tissue])
    return sizes[0] if tissue and np.allclose(sizes, sizes[0], rtol=1e-2) else None


def _pixel(header: Any, measures: Any) -> Pixel | None:
    """A size in the patient comes before one at the detector or on film."""
    detector = _numbers(of_frames(header, "FramePixelDataPropertiesSequence")[0], "ImagerPixelSpacing", 2)
    candidates = (
        _numbers(measures, "PixelSpacing", 2),
        _ultrasound_pixel(header),
        None if detector is None else detector / (_number(header, "EstimatedRadiographicMagnificationFactor") or 1),
        _numbers(header, "ImagePlanePixelSpacing", 2),
        _numbers(header, "NominalScannedPixelSpacing", 2),
    )
    return next(((sizes[0], sizes[1]) for sizes in candidates if sizes is not None and sizes.min() > 0), None)


def pixel_of(headers: Sequence[Any]) -> Pixel | None:
    """The one pixel size of all the frames of `headers`, if they state it."""
    measures = {id(item): (header, item) for header in headers for item in of_frames(header, "PixelMeasuresSequence")}
    sizes = [size for header, item in measures.values() if (size := _pixel(header, item))]
    if sizes and not np.allclose(sizes, sizes[0], rtol=1e-2):
        raise FormatError("its slices differ in pixel size, so they form no volume. Keep one stack.")
    return sizes[0] if sizes else None


def one_direction(directions: Any) -> np.ndarray:
    directions = np.array(directions, float)
    if np.ptp(directions, axis=0).max() > 1e-2:
        raise FormatError("its slices differ in direction, so they form no volume. Keep one stack.")
    return directions[0]


def normal_of(directions: np.ndarray) -> np.ndarray:
    return np.cross(directions[:3], directions[3:])


def in_order(directions: np.ndarray, positions: Any) -> list[int]:
    return np.argsort(np.array(positions, float) @ normal_of(directions), kind="stable").tolist()


def frame_places(header: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The frames' one direction, and the position of each or of only the first; None if the file does not say."""
    planes, places = (of_frames(header, f"Plane{part}Sequence") for part in ("Orientation", "Position"))
    if header.get("DetectorInformationSequence") and not header.get("ImagePositionPatient") and places[0] is header:
        planes = places = header.DetectorInformationSequence[:1]  # where nuclear medicine keeps them
    directions = [_numbers(item, "ImageOrientationPatient", 6) for item in planes]
    positions = [_numbers(item, "ImagePositionPatient", 3) for item in places]
    if any(values is None for values in (*directions, *positions)):
        return None
    direction = one_direction(directions)
    return (direction, np.array(positions)) if normal_of(direction).any() else None


def slice_step(header: Any) -> float | None:
    """The signed mm from one slice to the next; None for projections, and for frames that are moments in time."""
    kind = (header.get("ImageType") or ())[2:3]
    is_planar = header.get("Modality") == "NM" and kind and not kind[0].startswith("RECON")
    measures = of_frames(header, "PixelMeasuresSequence")[0]
    if is_planar or (header.get("Modality") in _PROJECTIONS and frame_count(header) == 1):
        return None
    timed = _TIMES.intersection(np.atleast_1d(header.get("FrameIncrementPointer") or ()).tolist())
    return _number(measures, "SpacingBetweenSlices") or (None if timed else _number(measures, "SliceThickness"))


def _offsets(header: Any) -> np.ndarray | None:
    """How far along the normal each frame lies from the first, where they have no positions of their own."""
    count = frame_count(header)
    for keyword in ("GridFrameOffsetVector", "SliceLocationVector"):
        if (heights := _numbers(header, keyword, count)) is not None and np.ptp(heights):
            return heights - heights[0]
    if (step := slice_step(header)) is None:
        return None
    numbers = _numbers(header, "SliceVector", count)
    return step * (np.arange(count) if numbers is None else numbers - 1)


def stack_grid(shape: tuple[int, ...], origin: Any, step: Any, directions: Any, pixel: Pixel) -> Grid:
    across, down = np.array(directions, float).reshape(2, 3)
    columns = step, down * pixel[0], across * pixel[1], origin
    return Grid(shape, np.vstack([np.column_stack(columns), [0, 0, 0, 1]]))


def _even_step(positions: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 1e-3:
        raise FormatError("it is 4D: several slices lie at one position. Give each time point or echo its own folder.")
    drift = np.abs(np.cumsum(gaps - gaps.mean())).max()
    if np.abs(gaps - np.median(gaps)).max() > _UNEVEN * np.median(gaps) or drift > gaps.mean() / 2:
        raise FormatError(
            f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be missing. "
            "Copy the whole series, or resample it to an even spacing."
        )
    return (positions[-1] - positions[0]) / len(gaps)


def series_grid(header: Any, positions: np.ndarray, directions: np.ndarray, pixel: Pixel | None) -> Grid:
    """From the slice positions themselves, so that a tilted gantry is kept as shear."""
    shape, step = (len(positions), header.Rows, header.Columns), _even_step(positions)
    if pixel is None:
        return Grid(shape)
    grid = stack_grid(shape, positions[0], step, directions, pixel)
    upright = normal_of(directions) * np.linalg.norm(step) * np.sign(step @ normal_of(directions))
    return grid.or_else(stack_grid(shape, positions[0], upright, directions, pixel).matrix)  # as ITK-SNAP reads it


def _stacking(heights: np.ndarray) -> list[int]:
    """Frames stay as they are stored if that is in order, in either direction."""
    return list(range(len(heights))) if (np.diff(heights) < 0).all() else np.argsort(heights, kind="stable").tolist()


def file_grid(header: Any) -> tuple[Grid, list[int]]:
    """The grid of a scan in one file, and the frame that each of its slices is."""
    count, pixel, places = frame_count(header), pixel_of([header]), frame_places(header)
    shape, stored = (count, header.Rows, header.Columns), list(range(count))
    if count == 1:
        step = abs(slice_step(header) or 0)
        if places and pixel:
            return stack_grid(shape, places[1][0], normal_of(places[0]) * (step or 1), places[0], pixel), stored
        return Grid.plain(shape, pixel and (step, *pixel)), stored
    if places and len(places[1]) == count:
        order = _stacking(places[1] @ normal_of(places[0]))
        return series_grid(header, places[1][order], places[0], pixel), order
    if (offsets := _offsets(header)) is None:
        return Grid.plain(shape, pixel and (None, *pixel)), stored
    order = _stacking(offsets)
    if places:
        positions = places[1][0] + np.outer(offsets[order], normal_of(places[0]))
        return series_grid(header, positions, places[0], pixel), order
    return Grid.plain(shape, pixel and (abs(_even_step(offsets[order, None])[0]), *pixel)), order
