"""A scan and its label maps as a viewer shows them: upright slices in true proportion, errors, and light meshes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from PIL import Image

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.geometry import Grid, Scan, bounding_box, canonical, reordered
from fewseg.imaging.render import pictures
from fewseg.imaging.render.meshes import surface

PLANES = ("axial", "coronal", "sagittal")
# More vivid than any class's colour, however many classes there are.
ERRORS = {"missed": (110, 30, 255), "extra": (255, 0, 80), "wrong class": (0, 255, 220)}
# From sure to unsure. It brightens all the way, so it can be read without its hues.
HEAT = ((60, 15, 110), (205, 70, 75), (250, 160, 20), (252, 255, 165))
_MESH_SIDE = 128
_SIDES = "RL", "AP", "IS"  # at the low and the high end of each patient axis

Layer = Literal["labels", "errors", "uncertainty"]


@dataclass(frozen=True)
class Panel:
    """What is drawn over the image: nothing, or class indices or uncertainty on the scan's own grid."""

    values: np.ndarray | None = None
    layer: Layer = "labels"


def _letter(direction: np.ndarray) -> str:
    axis = int(np.abs(direction).argmax())
    return _SIDES[axis][int(direction[axis] > 0)]


def upright(array: np.ndarray, grid: Grid, plane: str) -> tuple[np.ndarray, Grid]:
    """A view as (slices, rows, columns), hung as radiologists do: the head up, the patient's left on the right."""
    array, grid = canonical(array, Grid(grid.shape, grid.matrix, grid.oriented))
    axis = PLANES.index(plane)
    order = [axis, *(other for other in range(3) if other != axis)]
    head_down = _letter(grid.matrix[:3, order[1]]) == "S"
    return reordered(array, grid, order, [False, head_down, False])


def acquired_plane(grid: Grid) -> str:
    """The plane that shows a scan best: that of its only slice, or of its clearly thickest ones, or else the axial."""
    blank = np.broadcast_to(np.uint8(0), grid.shape)
    grids = {plane: upright(blank, grid, plane)[1] for plane in PLANES}

    def thickness(plane: str) -> tuple[bool, float]:
        step = (grids[plane].spacing or (1,))[0]
        return grids[plane].shape[0] == 1, step * (1.5 if plane == "axial" else 1)

    return max(PLANES, key=thickness)


def errors(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The kind of each wrong voxel: its place in `ERRORS`, from 1."""
    kinds = [truth == IGNORE, found == truth, found == 0, truth == 0]
    return np.select(kinds, [IGNORE, 0, 1, 2], 3).astype(np.uint8)


def channels(scan: Scan) -> dict[str, np.ndarray]:
    """What can be shown of a scan, by name, the most natural first. A colour image is (3, z, y, x)."""
    array = scan.array
    if pictures.natural(array).ndim == 4:
        return dict(zip(("Colour", "Red", "Green", "Blue"), (array, *array), strict=True))
    return {str(number): channel for number, channel in enumerate(array)}


def usual_window(image: np.ndarray) -> tuple[float, float]:
    """The darkest and brightest values to show, judged on a sample of a (z, y, x) volume. Colours stay true."""
    if image.ndim == 4:
        return pictures.colour_window(image)
    return pictures.display_window(image[tuple(slice(None, None, max(1, side // 64)) for side in image.shape)])


def occupied(maps: list[np.ndarray]) -> tuple[slice, ...] | None:
    """The box around every class of some label maps; None if they hold none."""
    boxes = [bounding_box(labels if labels.max() < IGNORE else labels % IGNORE) for labels in maps]
    boxes = [box for box in boxes if box[0].stop]
    sides = zip(*boxes, strict=True)
    return tuple(slice(min(s.start for s in side), max(s.stop for s in side)) for side in sides) or None


@dataclass(frozen=True, eq=False)
class Slices:
    """One plane of one of a scan's `channels`, ready to be drawn under any of its `panels`."""

    image: np.ndarray
    grid: Grid
    plane: str
    panels: list[Panel]
    window: tuple[float, float]
    truth: np.ndarray | None = None
    outline: bool = False
    focus: tuple[slice, ...] | None = None
    """A box of the scan to zoom in on."""

    @cached_property
    def _grid(self) -> Grid:
        return upright(self.image, self.grid, self.plane)[1]

    @property
    def _steps(self) -> np.ndarray:
        return np.array(self._grid.spacing)[1:]

    @property
    def count(self) -> int:
        return self._grid.shape[0]

    @cached_property
    def _crop(self) -> tuple[slice, ...]:
        """The rows and columns shown: a square around `focus`, with a margin, as far as the scan reaches."""
        shape = np.array(self._grid.shape[1:])
        if self.focus is None:
            return tuple(slice(0, side) for side in shape.tolist())
        corners = np.array([[*(side.start for side in self.focus), 1], [*(side.stop - 1 for side in self.focus), 1]])
        moved = (np.linalg.inv(self._grid.matrix) @ self.grid.matrix @ corners.T)[1:3]
        steps = self._steps
        side = 1.4 * max(((np.ptp(moved, axis=1) + 1) * steps).max(), 24 * steps.min())
        sizes = np.minimum(np.ceil(side / steps), shape).astype(int)
        starts = np.clip(np.rint(moved.mean(axis=1) + 0.5 - sizes / 2), 0, shape - sizes).astype(int)
        return tuple(slice(start, start + size) for start, size in zip(starts.tolist(), sizes.tolist(), strict=True))

    @property
    def aspect(self) -> float:
        """Width over height, in mm."""
        height, width = self._steps * [side.stop - side.start for side in self._crop]
        return float(width / height)

    @property
    def marks(self) -> dict[str, str]:
        """The patient direction at each edge; none if the file does not say."""
        if not self.grid.oriented:
            return {}
        down, right = self._grid.matrix[:3, 1], self._grid.matrix[:3, 2]
        return {"top": _letter(-down), "bottom": _letter(down), "left": _letter(-right), "right": _letter(right)}

    def key_slice(self, labels: np.ndarray) -> int:
        """The slice on which to open, judged on a sample of each."""
        view = upright(labels, self.grid, self.plane)[0]
        step = max(1, max(view.shape[1:]) // 128)
        return pictures.key_slice(view[:, ::step, ::step])

    def picture(self, panel: int, index: int, side: int) -> Image.Image:
        """Slice `index` under one of the panels, `side` pixels along its longer side."""
        size = max(1, round(side * min(self.aspect, 1))), max(1, round(side / max(self.aspect, 1)))

        def cut(array: np.ndarray) -> np.ndarray:
            rows, columns = self._crop
            return upright(array, self.grid, self.plane)[0][..., index, rows, columns]

        def fitted(plane: np.ndarray, how: Image.Resampling) -> np.ndarray:
            return np.asarray(Image.fromarray(np.ascontiguousarray(plane)).resize(size, how))

        under = np.asarray(pictures.to_picture(cut(self.image), self.window).resize(size, Image.Resampling.BICUBIC))
        values, layer = self.panels[panel].values, self.panels[panel].layer
        if values is None:
            return Image.fromarray(under)
        if layer == "uncertainty":
            return _heat_map(under, fitted((cut(values) * 255).astype(np.uint8), Image.Resampling.BILINEAR))
        labels, opacity, colours = cut(values), 0.4, None
        if layer == "errors" and self.truth is not None:
            labels, opacity, colours = errors(labels, cut(self.truth)), 0.8, np.array([(0, 0, 0), *ERRORS.values()])
        labels = fitted(labels, Image.Resampling.NEAREST)
        return Image.fromarray(pictures.paint(under, labels, 0 if self.outline else opacity, colours))


def _heat_map(picture: np.ndarray, uncertainty: np.ndarray) -> Image.Image:
    levels = np.arange(256)
    stops = np.linspace(0, 255, len(HEAT))
    table = np.column_stack([np.interp(levels, stops, channel) for channel in zip(*HEAT, strict=True)])
    cover = np.minimum(3 * levels, 235).astype(np.uint8)
    heat, under = Image.fromarray(table.astype(np.uint8)[uncertainty]), Image.fromarray(picture).convert("RGB")
    return Image.composite(heat, under, Image.fromarray(cover[uncertainty]))


def meshes(labels: np.ndarray, grid: Grid, classes: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Vertices and triangles for each class present, thinned and smoothed for a browser. They are not for measuring."""
    box = occupied([labels])
    if box is None:
        return {}
    strides = [-(-(side.stop - side.start) // _MESH_SIDE) for side in box]
    labels = labels[tuple(slice(side.start, side.stop, stride) for side, stride in zip(box, strides, strict=True))]
    step = np.diag([*strides, 1.0])
    step[:3, 3] = [side.start for side in box]
    coarse = Grid(labels.shape, grid.matrix @ step)
    found = {index: surface(labels == index, coarse) for index in range(1, classes)}
    return {index: (_smoothed(vertices, faces), faces) for index, (vertices, faces) in found.items() if len(faces)}


def room(surfaces: list[np.ndarray]) -> np.ndarray:
    """The lowest and the highest corner of a box around some vertices, with a margin for the `side_marks`."""
    points = np.vstack(surfaces or [np.eye(3)])
    margin = 0.1 * np.ptp(points, axis=0).max()
    return np.array([points.min(axis=0) - margin, points.max(axis=0) + margin], float)


def side_marks(box: np.ndarray) -> dict[str, list[float]]:
    """Where each patient direction's letter goes: just inside the middle of that face of a `room`."""
    centre, reach = box.mean(axis=0), np.diag(0.49 * (box[1] - box[0]))
    return {
        letter: (centre + sign * step).tolist()
        for letters, step in zip(_SIDES, reach, strict=True)
        for letter, sign in zip(letters, (-1, 1), strict=True)
    }


def _smoothed(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Taubin's filter, which takes the voxels' steps off a surface without shrinking it."""
    from scipy.sparse import csr_array

    edges = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    neighbours = csr_array((np.ones(faces.size), edges), shape=(len(vertices),) * 2)
    counts = np.maximum(neighbours.sum(axis=1), 1)[:, None]
    for weight in (0.5, -0.53) * 15:
        vertices = vertices + weight * (neighbours @ vertices / counts - vertices)
    return vertices.astype(np.float32)
