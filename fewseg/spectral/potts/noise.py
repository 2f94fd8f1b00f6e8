"""What stands between the bins and the materials: noise, which is whitened, and a smooth drift, which is subtracted.

In whitened spectra, a distance of 1 is one standard deviation of a pixel's noise.
"""

from itertools import combinations_with_replacement

import numpy as np

from fewseg.spectral import grid
from fewseg.spectral.sampling import Sample

LAG = 2  # reconstruction and charge sharing correlate adjacent pixels
ARTEFACTS = 0.01  # streaks and rings grow with the contrast in the image: the least noise, as a share of its spread
DIMENSIONS = 10  # that are kept of many bins


def steps(values: np.ndarray, ndim: int, lag: int) -> np.ndarray:
    """(channels, pairs): the differences between pixels `lag` apart along each axis."""
    pairs = [grid.pair(axis, lag) for axis in range(-ndim, 0)]
    return np.hstack([(values[second] - values[first]).reshape(len(values), -1) for first, second in pairs])


def bends(values: np.ndarray, ndim: int) -> np.ndarray:
    """(channels, triples): second differences along each axis, to which a slope adds nothing."""
    pairs = [grid.pair(axis, LAG) for axis in range(-ndim, 0)]
    rises = [(values[second] - values[first], first, second) for first, second in pairs]
    return np.hstack([(rise[second] - rise[first]).reshape(len(values), -1) for rise, first, second in rises])


def some_known(columns: np.ndarray, most: int = 12_000) -> np.ndarray:
    """The indices of evenly spread columns that are not NaN."""
    known = np.flatnonzero(np.isfinite(columns[0]))
    return known[:: 1 + known.size // most]


def whitener(sample: Sample, sloping: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The centre (channels,) and matrix (dimensions, channels) that make the noise a unit sphere.

    Noise is measured between nearby pixels, leaving out the pairs that straddle an edge. In a `sloping` image it
    is measured among three pixels in a row.
    """
    channels = len(sample.values)
    apart = (
        bends(sample.values, sample.ndim) / np.sqrt(6)
        if sloping
        else steps(sample.values, sample.ndim, LAG) / np.sqrt(2)
    )
    pixels = sample.values.reshape(channels, -1)
    pixels, apart = (columns[:, some_known(columns)].astype(float) for columns in (pixels, apart))
    centre = np.median(pixels, axis=1)
    pixels -= centre[:, None]
    apart = apart if apart.size else pixels
    # The floors also serve images with no noise, constant bins, and bins that are sums of others.
    floor = ARTEFACTS * np.abs(pixels).mean(1) + 1e-6 * np.abs(centre).mean() + 1e-20
    matrix = np.diag(1 / (np.median(np.abs(apart), axis=1) + floor))
    for _ in range(3):
        size = ((matrix @ apart) ** 2).sum(0)
        kept = apart[:, size <= np.median(size) * (2 + 16 / channels)]
        noise = kept @ kept.T / kept.shape[1] + np.diag(floor**2)
        scale = np.sqrt(np.diag(noise))
        spread, axes = np.linalg.eigh(noise / np.outer(scale, scale))
        matrix = (axes / np.sqrt(np.maximum(spread, 1e-3))).T / scale
    white = matrix @ pixels
    return centre, np.linalg.eigh(white @ white.T)[1][:, ::-1][:, :DIMENSIONS].T @ matrix


def transformed(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`matrix` applied to the first axis of `values`."""
    return (matrix.astype(np.float32) @ values.reshape(len(values), -1)).reshape(len(matrix), *values.shape[1:])


def whitened(values: np.ndarray, centre: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return transformed(matrix, values - centre.astype(np.float32).reshape(-1, *[1] * (values.ndim - 1)))


def drift_terms(places: np.ndarray) -> np.ndarray:
    """The terms of a quadratic in the position, each with mean zero over the image."""
    pairs = combinations_with_replacement(range(len(places)), 2)
    return np.stack([*places, *(places[i] * places[j] - np.float32((i == j) / 3) for i, j in pairs)])


def regression(terms: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = terms * weights
    gram = (weighted @ terms.T).astype(float)
    return np.linalg.solve(gram + (1e-5 * np.trace(gram) + 1e-12) * np.eye(len(gram)), weighted @ values.T).T


def drift_from_steps(smooth: np.ndarray, places: np.ndarray, lag: int) -> np.ndarray:
    """The drift (dimensions, terms) from differences of nearby pixels. It needs no labels: edges are outliers."""
    rises, terms = (steps(array, len(places), lag) for array in (smooth, drift_terms(places)))
    known = some_known(rises)
    rises, terms, drift = rises[:, known], terms[:, known], np.zeros((len(rises), len(terms)))
    for _ in range(5 if known.size else 0):
        misfit = ((rises - transformed(drift, terms)) ** 2).sum(0)
        drift = regression(terms, rises, 1 / (1 + misfit / (4 * np.quantile(misfit, 0.3) + 1e-6)) ** 2)
    return drift
