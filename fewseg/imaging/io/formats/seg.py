"""Reading a DICOM Segmentation: binary, fractional with no fractions, or a label map."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import CUT_SHORT, FormatError, Stored, check_size
from fewseg.imaging.io.formats.dicom_geometry import frame_places, normal_of, of_frames, pixel_of, stack_grid
from fewseg.imaging.io.formats.segments import flattened

VALUE_NOTE = "fewseg label value "
"""DICOM numbers segments in a row, so the description of a predicted one ends in the user's own value."""
_FINEST = 12  # the nearest two frames may be this many slices apart


def _values(segments: list[Any]) -> dict[int, int]:
    """The label value of each segment number."""
    notes = [re.fullmatch(rf"{VALUE_NOTE}(\d+)", str(item.get("SegmentDescription"))) for item in segments]
    values = [int(note[1]) for note in notes if note]
    numbers = [int(item.SegmentNumber) for item in segments]
    return dict(zip(numbers, values if len(set(values)) == len(numbers) else numbers, strict=True))


def _by_reference(header: Any) -> tuple[Grid, list[int], bool]:
    """As `_stack`, for an image with no place in the patient, such as a radiograph: frames name their source frame."""
    sources = [(item.get("SourceImageSequence") or [{}])[0] for item in of_frames(header, "DerivationImageSequence")]
    if len({source.get("ReferencedSOPInstanceUID") for source in sources}) > 1:
        raise FormatError("it labels several images and does not say where they lie. Export a SEG for each image.")
    slices = [int(source.get("ReferencedFrameNumber") or 1) - 1 for source in sources]
    pixel = pixel_of([header])
    return Grid.plain((max(slices) + 1, header.Rows, header.Columns), pixel and (None, *pixel)), slices, False


def _stack(header: Any) -> tuple[Grid, list[int], bool]:
    """An even stack that has a slice for every frame; each frame's slice; and whether the step had to be guessed."""
    if not (place := frame_places(header)) or not (pixel := pixel_of([header])):
        return _by_reference(header)
    (directions, positions), measures = place, of_frames(header, "PixelMeasuresSequence")[0]
    heights = positions @ normal_of(directions)
    low, high = int(heights.argmin()), int(heights.argmax())
    heights -= heights[low]
    gaps = np.diff(np.sort(heights))
    stated = abs(float(measures.get("SpacingBetweenSlices") or 0))
    nearest = min(gaps[gaps > 1e-2], default=float(measures.get("SliceThickness") or 1))
    for step in filter(None, [stated, *(nearest / parts for parts in range(1, _FINEST + 1))]):
        last = round(heights[high] / step)
        places = heights / (heights[high] / last if last else step)
        if (
            np.abs(places - np.rint(places)).max() < 0.05
            and abs(heights[high] - last * step) < 0.2 * step + 1e-3 * last
        ):
            break
    else:
        raise FormatError("its frames are unevenly spaced. Export it again on the slices of one evenly spaced series.")
    along = (positions[high] - positions[low]) / last if last else normal_of(directions) * step
    grid = stack_grid((last + 1, header.Rows, header.Columns), positions[low], along, directions, pixel)
    return grid, np.rint(places).astype(int).tolist(), step != stated


def _frames(header: Any, count: int) -> Iterator[np.ndarray]:
    if header.BitsAllocated != 1 or header.file_meta.TransferSyntaxUID.is_compressed:
        yield from pydicom.pixels.iter_pixels(header)
        return
    # A frame of bits need not start on a byte, and all of them unpacked at once may take gigabytes.
    packed, size = np.frombuffer(header.PixelData, np.uint8), header.Rows * header.Columns
    if 8 * len(packed) < count * size:
        raise FormatError(CUT_SHORT)
    for start, skipped in (divmod(index * size, 8) for index in range(count)):
        bits = np.unpackbits(packed[start : start + size // 8 + 2], bitorder="little")
        yield bits[skipped : skipped + size].reshape(header.Rows, header.Columns).view(bool)


def read_seg(path: Path) -> Stored:
    header = pydicom.dcmread(path, force=True)
    if "PixelData" not in header:
        raise FormatError(CUT_SHORT)
    segments = [item for item in header.SegmentSequence if item.SegmentNumber]
    values = _values(segments)
    names = {values[item.SegmentNumber]: str(item.get("SegmentLabel") or item.SegmentNumber) for item in segments}
    grid, slices, guessed = _stack(header)
    check_size(grid.shape)
    shared = header.SharedFunctionalGroupsSequence[0]

    def masks() -> Iterator[tuple[int, int, np.ndarray]]:
        frames = zip(header.PerFrameFunctionalGroupsSequence, slices, _frames(header, len(slices)), strict=True)
        for about, index, frame in frames:
            if header.SegmentationType == "LABELMAP":
                yield from ((values[number], index, frame == number) for number in np.unique(frame) if number)
                continue
            if header.SegmentationType == "FRACTIONAL" and (frame[frame > 0] != header.MaximumFractionalValue).any():
                raise FormatError(
                    "its segments hold fractions. Threshold them, and export it as a binary segmentation."
                )
            (segment,) = about.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence
            yield values[segment.ReferencedSegmentNumber], index, frame

    return Stored(flattened(grid.shape, names, masks()), grid, segments=names, covers="slices" if guessed else "box")
