"""The part of an image on which a model is fitted: all of a small image, tiles of a large one."""

from dataclasses import dataclass
from math import prod

import numpy as np

from fewseg.spectral import grid
from fewseg.spectral.bins import Image, no_valid_pixels

WHOLE = 70_000  # pixels
TILED = 40_000
CELL = 4
RARE = 0.25  # the share of tiles that is chosen for being unlike the others


@dataclass(frozen=True)
class Sample:
    values: np.ndarray
    """(channels, tiles, *tile), NaN where there is no data."""
    places: np.ndarray
    """(ndim, tiles, *tile): each pixel's position in the image, from -1 to 1."""
    windows: tuple[grid.Window, ...] = ()
    overview: "Sample | None" = None
    """The whole image, coarsely, when the tiles do not cover it."""

    @property
    def ndim(self) -> int:
        return len(self.places)

    @property
    def valid(self) -> np.ndarray:
        return np.isfinite(self.values[0])

    @property
    def pixels(self) -> np.ndarray:
        """(valid pixels, channels)"""
        return self.values[:, self.valid].T

    def cut(self, array: np.ndarray) -> np.ndarray:
        """The same tiles of another array on the image's grid."""
        return np.stack([array[window] for window in self.windows])


def places(window: grid.Window, shape: tuple[int, ...]) -> np.ndarray:
    axes = [(2 * np.arange(s.start, s.stop, s.step) + 1) / n - 1 for s, n in zip(window, shape, strict=True)]
    result = np.empty((len(axes), *map(len, axes)), np.float32)
    for index, axis in enumerate(np.ix_(*axes)):
        result[index] = axis
    return result


def sample(image: Image) -> Sample:
    shape, overview = image.shape, None
    windows = [tuple(slice(0, n) for n in shape)]
    if prod(shape) > WHOLE:
        cells = cell_means(image, CELL)
        windows = _tiles(cells, shape)
        step = int(np.ceil((cells[0].size / 8000) ** (1 / len(shape))))
        coarse = cells[:, None, *[slice(None, None, step)] * len(shape)]
        overview = Sample(coarse, places(tuple(slice(0, n, CELL * step) for n in shape), shape)[:, None])
    values = np.stack([image[window] for window in windows], 1)
    result = Sample(values, np.stack([places(window, shape) for window in windows], 1), tuple(windows), overview)
    if result.valid.sum() < 4:
        raise no_valid_pixels()
    return result


def shrunk(values: np.ndarray, cell: int) -> np.ndarray:
    """(channels, *pixels) made smaller by `cell` along each axis; a cell's mean is that of its valid pixels."""

    def summed(values: np.ndarray) -> np.ndarray:
        for axis in range(1, values.ndim):
            along = values.swapaxes(0, axis)
            total = along[::cell].copy(order="K")
            for offset in range(1, cell):
                total[: len(along[offset::cell])] += along[offset::cell]
            values = total.swapaxes(0, axis)
        return values

    valid = np.isfinite(values[:1])
    count = summed(valid.astype(np.float32))
    return summed(values if valid.all() else np.nan_to_num(values)) / np.where(count, count, np.nan)


def cell_means(image: Image, cell: int) -> np.ndarray:
    """The image shrunk block by block. `cell` divides CELL, and so the blocks' sides."""
    cells = np.empty((len(image.groups), *(-(-n // cell) for n in image.shape)), np.float32)
    for window in grid.blocks(image.shape):
        cells[:, *(slice(s.start // cell, -(-s.stop // cell)) for s in window)] = shrunk(image[window], cell)
    return cells


def _tiles(cells: np.ndarray, shape: tuple[int, ...]) -> list[grid.Window]:
    """Tiles spread over the image, and tiles at the most unusual spectra so that small objects are not missed."""
    sides = grid.block_shape(shape, 16**2 if len(shape) == 2 else 8**3)
    count = TILED // prod(sides)
    valid = np.flatnonzero(np.isfinite(cells[0]))
    if not valid.size:
        raise no_valid_pixels()
    # The median keeps hot pixels from passing for objects.
    spectra = grid.median(cells, 1).reshape(len(cells), -1).take(valid, axis=1)
    spectra -= spectra.mean(1, keepdims=True)
    spectra /= (
        np.median(np.abs(np.diff(spectra[:, :20_000], append=0)), axis=1, keepdims=True) + 1e-3 * spectra.std() + 1e-30
    )
    norms = np.einsum("ij,ij->j", spectra, spectra)
    distance, picks = norms.copy(), []
    for _ in range(int(count * RARE)):
        picks.append(pick := distance.argmax())
        np.minimum(distance, norms + norms[pick] - 2 * spectra[:, pick] @ spectra, out=distance)
    # Steps of the golden ratio fall in with no period of the image.
    spread = (np.arange(4 * count) * 0.6180339887 % 1 * valid.size).astype(int)
    corners = np.transpose(np.unravel_index(valid[[*picks, *spread]], cells.shape[1:])) * CELL // sides * sides
    starts = list(dict.fromkeys(map(tuple, np.minimum(corners, np.subtract(shape, sides)).tolist())))[:count]
    return [tuple(slice(i, i + side) for i, side in zip(start, sides, strict=True)) for start in starts]
