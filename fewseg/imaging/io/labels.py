"""Reading label maps: whole numbers, on the grid of their image, as class indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable, is_background, runs, segment_key, values_in
from fewseg.imaging.geometry import Grid, aligned, pasted, share_a_header
from fewseg.imaging.io.formats import Cover
from fewseg.imaging.io.reading import read_stored
from fewseg.imaging.io.rtstruct.files import drawn_as_contours
from fewseg.imaging.io.sources import Readable, as_source
from fewseg.imaging.naming import some

_THRESHOLD = "Threshold it, or export it again with nearest-neighbour interpolation and no lossy compression."


@dataclass(frozen=True)
class LabelMap:
    """`array` is (z, y, x), in the file's own values."""

    array: np.ndarray
    grid: Grid
    values: list[int]
    segments: dict[int, str]
    palette: dict[int, int]
    covers: Cover

    def onto(self, grid: Grid, source: object) -> "LabelMap":
        if self.covers == "slices" and grid.oriented:
            shape = 1, *self.grid.shape[1:]
            slices = ((plane[None], self.grid.part((z, 0, 0), shape)) for z, plane in enumerate(self.array))
            array = pasted(slices, grid, self.array.dtype)
        else:
            array = aligned(self.array, self.grid, grid, cropped=self.covers != "all")
        if array is not self.array and share_a_header(self.grid, grid):
            if array is not None and not np.array_equal(array, self.array):
                raise FewsegError(
                    f"{source} fits its image in two ways, as the qform and the sform of one of them disagree. "
                    "Set both to the one that is right, such as with nibabel's set_qform and set_sform."
                )
            array = self.array
        if array is None:
            bare = self.grid.oriented and np.array_equal(np.abs(self.grid.matrix), Grid(grid.shape).matrix)
            cause = "Its header has the geometry of a bare array." if bare else "Check that it is the right file."
            raise FewsegError(
                f"The grids disagree: {source} has {self.grid}, but belongs on {grid}. "
                f"{cause} Export it with the geometry of its image."
            )
        return replace(self, array=array, grid=grid, covers="all")


def _whole_numbers(values: Sequence[float], source: object) -> list[int]:
    """A NIfTI that scales bytes back to floats misses each class by a little, and always by the same."""
    usable = all(abs(value) < 2**31 for value in values)
    slack = 0.05 if usable and 0 in values and len(set(map(round, values))) == len(values) else 1e-3
    if odd := [value for value in values if not (abs(value) < 2**31 and abs(value - round(value)) < slack)]:
        raise FewsegError(f"{source} holds labels that are not whole numbers, such as {odd[0]:.4g}. {_THRESHOLD}")
    return sorted(set(map(round, values)))


def _is_blurred(array: np.ndarray, values: list[int]) -> bool:
    """Whether most values only fringe others: real classes, however many, fill squares of 2 x 2 voxels."""
    if len(values) < 5 and not (len(values) > 2 and values[1] >= 32 and values[-1] == 255):
        return False
    solid: set[int] = set()
    for plane in np.moveaxis(array, int(np.argmin(array.shape)), 0):
        corner = plane[1:, 1:]
        filled = (corner == plane[:-1, 1:]) & (corner == plane[1:, :-1]) & (corner == plane[:-1, :-1])
        solid.update(values_in(corner[filled]))
        if len(solid) >= max(3, len(values) / 2):
            return False

    def between_equals(axis: int) -> bool:
        steps = runs(np.moveaxis(array, axis, -1).ravel())[0]
        thin = np.isin(steps[1:-1], list(solid), invert=True)
        return bool(np.count_nonzero(thin & (steps[:-2] == steps[2:])) > 0.8 * np.count_nonzero(thin))

    # A stroke or a lone slice may be as thin as a fringe, but has the same value on either side.
    return not any(map(between_equals, range(3)))


def read_label(source: Readable, onto: Grid | None = None, *, drawn: bool = True) -> LabelMap:
    """Read a label map, in the storage order of `onto` if given. Only a `drawn` one must not look anti-aliased."""
    source = replace(as_source(source), channels=1)
    if contours := drawn_as_contours(source):
        from fewseg.imaging.io.rtstruct.reading import read_contours  # it loads pydicom

        stored = read_contours(source, contours, onto)
    else:
        stored = read_stored(source, label=True)
    if len(stored.array) > 1:
        raise FewsegError(f"{source} has {len(stored.array)} channels. Save labels as one value for each voxel.")
    array, grid = stored.array[0], stored.grid
    values = values_in(array)
    if array.dtype.kind == "f":
        values, array = _whole_numbers(values, source), np.rint(array, out=array)
    array = array.astype(np.min_scalar_type(values[-1]) if values[0] >= 0 else np.int64, copy=False)
    if drawn and not stored.segments and _is_blurred(array, values):
        raise FewsegError(
            f"{source} looks anti-aliased: it holds {len(values)} values ({some(map(str, values))}), "
            f"and those between the classes occur only along edges. {_THRESHOLD}"
        )
    label = LabelMap(array, grid, values, stored.segments, stored.palette, stored.covers)
    return label if onto is None else label.onto(onto, source)


def renumbering(segments: Mapping[int, str], numbers: Mapping[str, int]) -> dict[int, int]:
    """The values of one file that must change for its named segments to have the data set's `numbers`."""
    wanted = {value: numbers.get(segment_key(name), value) for value, name in segments.items()}
    wanted |= {value: 0 for value, name in segments.items() if is_background(name)}
    return {value: number for value, number in wanted.items() if number != value}


def class_indices(label: LabelMap, classes: ClassTable) -> np.ndarray:
    """The result may be the label map's own array."""
    indices, changes = label.array, renumbering(label.segments, classes.segments)
    if changes or indices.dtype != np.uint8 or any(classes.index(value) != value for value in label.values):
        indices = classes.encode(indices, changes)
    return indices
