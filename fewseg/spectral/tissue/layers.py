"""A projection of any size, parted into classes and a background. A very large one is shrunk first."""

from dataclasses import dataclass
from math import prod

import numpy as np

from fewseg.spectral import grid, sampling
from fewseg.spectral.bins import Image
from fewseg.spectral.potts import noise
from fewseg.spectral.potts.mixture import Gaussians
from fewseg.spectral.sampling import CELL, Sample
from fewseg.spectral.tissue import discovery, faults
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

    def under(self, sample: Sample) -> np.ndarray:
        return np.stack([self[window] for window in sample.windows], 1)


@dataclass(frozen=True)
class Layers:
    field: Tissue
    """With a pixel for each of the background's cells."""
    finer: np.ndarray
    """The matrix that takes a whitened spectrum to the field's space, as cells are less noisy than pixels."""
    gaussians: Gaussians
    """Of the classes' pixels, once the background is taken away."""
    background: Background


def parted(image: Image, sample: Sample, centre: np.ndarray, matrix: np.ndarray, least: int, most: int) -> Layers:
    """Find `least` to `most` classes in the space that `centre` and `matrix` whiten."""
    cell = 1
    while prod(image.shape) > LARGEST * cell**2 or max(image.shape) > LONGEST * cell:
        cell *= 2
    cells = sampling.shrunk(sampling.cell_means(image, min(cell, CELL)), max(cell // CELL, 1))
    cells = noise.whitened(cells[:, None], centre, matrix)
    finer = np.eye(len(matrix)) if cell == 1 else noise.whitener(Sample(cells, sample.places), sloping=True)[1]
    field = Tissue(noise.transformed(finer, cells))
    discovery.discover(field, most)
    discovery.split_to(field, least)
    back, found = np.linalg.inv(finer), field.gaussians()
    under = noise.transformed(back, field.background + field.seams)[:, 0]
    level = under.mean((1, 2))
    background, spreads = Background(under - level[:, None, None], cell), back @ found.covariances @ back.T
    if cell > 1:  # what varies within a cell counts as noise
        host = grid.interior(field.labels, 2)[0] & (field.labels[0] == field.sizes.argmax())
        host = sample.cut(host.repeat(cell, 0).repeat(cell, 1)) & sample.valid
        left = faults.without_hot_pixels(noise.whitened(sample.values, centre, matrix) - background.under(sample))
        spreads += Gaussians.of([left[:, host if host.any() else sample.valid]]).covariances
    return Layers(field, finer, Gaussians(found.means @ back.T + level, spreads), background)
