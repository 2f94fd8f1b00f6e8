"""An image as a sum of waves, grouped into bands from the longest to the shortest."""

from functools import lru_cache

import numpy as np

FEWEST = 6  # waves in a band


@lru_cache(16)
def _waves(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The modes (side, side) of a rod with free ends, and their frequencies.

    Unlike cosines, they need not level off at the border, so a slope that runs out of the image makes no edge there.
    """
    slope, bend = (np.diff(np.eye(side), order, axis=0) for order in (1, 2))
    modes = np.linalg.eigh(bend.T @ bend + slope.T @ slope / side**2)[1].T
    return modes.astype(np.float32), np.pi * np.maximum(np.arange(side) - 0.5, 0) / side


class Scales:
    """The waves of a (tiles, *tile) grid, in the order of their frequency, which is in radians a pixel."""

    def __init__(self, shape: tuple[int, ...], measured: float = 1) -> None:
        """`measured` is the share of the pixels that show the background."""
        self.shape = shape
        self._modes, axes = zip(*map(_waves, shape[1:]), strict=True)
        frequency = np.broadcast_to(np.sqrt(sum(axis**2 for axis in np.ix_(*axes))), shape).ravel()
        self._order = np.argsort(frequency, kind="stable")
        self._places = np.argsort(self._order)
        self.frequency = frequency[self._order].astype(np.float32)
        starts = [0]
        for start in np.searchsorted(self.frequency, np.pi / 1.35 ** np.arange(24, -1, -1)):
            if starts[-1] + FEWEST <= start <= frequency.size - FEWEST:
                starts.append(start)
        self.counts = np.diff([*starts, frequency.size])
        self.known = measured * self.counts
        """The waves that a band is worth. Gaps are filled in smoothly, and must not pass for calm background."""
        self.bands = [slice(start, start + count) for start, count in zip(starts, self.counts, strict=True)]
        self.middles = np.array([self.frequency[band].mean() for band in self.bands])

    def _along_each_axis(self, values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
        after = 1
        for matrix in reversed(matrices):
            side = len(matrix)
            values = values.reshape(-1, side) @ matrix.T if after == 1 else matrix @ values.reshape(-1, side, after)
            after *= side
        return values

    def waves(self, images: np.ndarray) -> np.ndarray:
        """(count, waves) for (count, *shape). White noise stays white, with the same variance."""
        found = self._along_each_axis(images.astype(np.float32, copy=False), list(self._modes))
        return found.reshape(len(images), self._order.size).take(self._order, axis=1)

    def images(self, waves: np.ndarray) -> np.ndarray:
        """The inverse of `waves`."""
        unsorted = waves.astype(np.float32, copy=False).take(self._places, axis=1)
        return self._along_each_axis(unsorted, [modes.T for modes in self._modes]).reshape(len(waves), *self.shape)

    def products(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(bands, len(first), len(second)): the dot products within each band."""
        return np.array([first[:, band] @ second[:, band].T for band in self.bands], float)

    def squares(self, waves: np.ndarray) -> np.ndarray:
        """(count, bands)"""
        return np.add.reduceat(waves * waves, [band.start for band in self.bands], axis=1).astype(float)

    def spread(self, banded: np.ndarray) -> np.ndarray:
        """A value for each wave from one for each band, along the last axis."""
        return np.repeat(banded.astype(np.float32), self.counts, axis=-1)

    def blur(self, sigma: float | np.ndarray) -> np.ndarray:
        """What a Gaussian blur leaves of each wave."""
        return np.exp(np.maximum(-0.5 * np.multiply.outer(np.float32(sigma), self.frequency) ** 2, -30))
