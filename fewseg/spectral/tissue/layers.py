"""A projection of any size, parted into classes and a background. A very large one is shrunk first."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy import ndimage

from fewseg.spectral import grid, sampling
from fewseg.spectral.bins import Image
from fewseg.spectral.potts import noise
from fewseg.spectral.potts.field import unit
from fewseg.spectral.potts.mixture import Gaussians
from fewseg.spectral.sampling import CELL, Sample
from fewseg.spectral.tissue import beam, discovery, faults
from fewseg.spectral.tissue.field import Tissue

UNEVEN = 0.25  # the covariance, in units of noise, of pixels LAG apart above which a background is not even
LAG = 3
LARGEST = 270_000  # pixels that are parted at once,
LONGEST = 1024  # and along one axis


def is_uneven(values: np.ndarray, host: np.ndarray) -> bool:
    """Whether the `host` pixels of whitened `values` vary together by more than a detector's unevenness."""
    if not host.any():
        return False
    values = faults.without_hot_pixels(values)
    values = values - values[:, host].mean(1).reshape(-1, 1, 1, 1)
    pairs = [grid.pair(axis, LAG) for axis in (-2, -1)]
    first, second = (
        np.hstack([values[pair[side]][:, host[pair[0]] & host[pair[1]]] for pair in pairs]) for side in (0, 1)
    )
    if first.shape[1] < 200:
        return False
    shared = first @ second.T / first.shape[1]
    return bool(np.linalg.eigvalsh((shared + shared.T) / 2)[-1] > UNEVEN)


@dataclass(frozen=True)
class Background:
    """Whitened, with a value for each cell of `cell` pixels a side."""

    values: np.ndarray
    cell: int = 1
    rim: beam.Rim | None = None
    """If there is open beam."""

    def __getitem__(self, window: grid.Window) -> np.ndarray:
        if self.cell == 1:
            return self.values[:, *window]
        values = self.values
        for axis, side in enumerate(window, 1):  # linear between the cells' centres, and beyond the outermost
            place, last = (np.arange(side.start, side.stop) + 0.5) / self.cell - 0.5, values.shape[axis] - 1
            low = np.clip(place.astype(int), 0, max(last - 1, 0))
            share = (place - low).astype(np.float32).reshape(-1, *[1] * (len(window) - axis))
            below = values.take(low, axis)
            values = values.take(np.minimum(low + 1, last), axis) - below
            values *= share
            values += below
        return values

    def taken_from(self, values: np.ndarray, window: grid.Window) -> np.ndarray:
        """A whitened window without its background. Open beam is given its typical spectrum."""
        if self.rim is None:
            return values - self[window]
        levelled, clear = self.rim.levelled(values, window)
        return np.where(clear, self.rim.zero[:, None, None], levelled - self[window])

    def taken_from_tiles(self, values: np.ndarray, sample: Sample) -> np.ndarray:
        return np.stack([self.taken_from(values[:, i], window) for i, window in enumerate(sample.windows)], 1)


@dataclass(frozen=True)
class Layers:
    field: Tissue
    """With a pixel for each of the background's cells."""
    finer: np.ndarray
    """The matrix that takes a whitened spectrum to the field's space, as cells are less noisy than pixels."""
    gaussians: Gaussians
    """Of the classes' pixels, once the background is taken away."""
    background: Background
    clear: int
    """Cells of open beam."""


def in_cells(image: Image) -> tuple[np.ndarray, int]:
    """The image at the size at which it is parted, as (channels, 1, rows, columns), and the side of a cell."""
    cell = 1
    while prod(image.shape) > LARGEST * cell**2 or max(image.shape) > LONGEST * cell:
        cell *= 2
    return sampling.shrunk(sampling.cell_means(image, min(cell, CELL)), max(cell // CELL, 1))[:, None], cell


def _body(cells: np.ndarray, clear: np.ndarray, rim: beam.Rim) -> tuple[np.ndarray, np.ndarray, list[tuple[int, int]]]:
    """The box around the body: its levelled cells, its rim, and what was cut off each side."""
    shape = clear.shape[1:]
    levelled = replace(rim, cell=1).levelled(cells[:, 0], tuple(slice(0, side) for side in shape))[0]
    cells = beam.without(levelled[:, None], clear)
    (box,) = ndimage.find_objects(np.isfinite(cells[0, 0]).astype(np.int8))
    cut = [(side.start, n - side.stop) for side, n in zip(box, shape, strict=True)]
    return cells[..., *box], np.isfinite(rim.thickness[None, *box]), cut


def parted(image: Image, sample: Sample, centre: np.ndarray, matrix: np.ndarray, least: int, most: int) -> Layers:
    """Find `least` to `most` classes, of which open beam is one, in the space that `centre` and `matrix` whiten."""
    cells, cell = in_cells(image)
    clear, cells = beam.open_beam(cells), noise.whitened(cells, centre, matrix)
    rim, cut, outer = None, [(0, 0), (0, 0)], np.zeros(cells.shape[1:], bool)
    if clear is not None:
        rim = beam.Rim.of(cells, clear, cell)
        cells, outer, cut = _body(cells, clear, rim)
        least, most = least - 1, most - 1
    finer = np.eye(len(matrix)) if cell == 1 else noise.whitener(Sample(cells, sample.places), sloping=True)[1]
    back, ray = np.linalg.inv(finer), unit(finer @ rim.ray) if rim else np.zeros(len(finer))
    field = Tissue(noise.transformed(finer, cells), outer, ray, back)
    discovery.discover(field, most)
    discovery.split_to(field, least)
    found = field.gaussians()
    under = np.pad(noise.transformed(back, field.background + field.seams)[:, 0], [(0, 0), *cut], "edge")
    level, largest = under.mean((1, 2)), field.sizes.argmax()
    means, spreads = found.means @ back.T, back @ found.covariances @ back.T
    if rim:
        rim = rim.resting_on(under + means[largest][:, None, None], np.pad(field.valid[0], cut))
        levelled = np.mean(outer[field.labels == largest])  # these cells have lost their noise along the ray
        spreads[largest] += levelled / cell**2 * np.outer(rim.ray, rim.ray)
    background = Background(under - level[:, None, None], cell, rim)
    if cell > 1:  # what varies within a cell counts as noise
        host = (grid.interior(field.labels, 2) & (field.labels == largest) & ~outer)[0]
        host = sample.cut(np.pad(host, cut).repeat(cell, 0).repeat(cell, 1)) & sample.valid
        left = background.taken_from_tiles(noise.whitened(sample.values, centre, matrix), sample)
        spreads += Gaussians.of([faults.without_hot_pixels(left)[:, host if host.any() else sample.valid]]).covariances
    return Layers(field, finer, Gaussians(means + level, spreads), background, 0 if clear is None else int(clear.sum()))
