"""PCA, ICA and NMF, each as one linear map of the bins."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fewseg.spectral.settings import SpectralSettings


@contextmanager
def quiet() -> Iterator[None]:
    """scikit-learn's advice on convergence and graphs concerns settings that the paper fixes."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def some(pixels: np.ndarray, count: int, seed: int) -> np.ndarray:
    return pixels if len(pixels) <= count else np.random.default_rng(seed).choice(pixels, count, replace=False)


def reduction(pixels: np.ndarray, settings: SpectralSettings) -> tuple[np.ndarray, np.ndarray]:
    """The centre and matrix that take (pixels, channels) to components."""
    pixels, channels = some(pixels, 20_000, settings.seed).astype(float), pixels.shape[1]
    centre, count = pixels.mean(0), min(settings.components, channels, len(pixels))
    if settings.reduce == "none" or channels == 1:
        return centre, np.eye(channels)
    spread, axes = np.linalg.eigh(np.cov(pixels.T))
    if settings.reduce == "pca" or spread[-count] <= 1e-12 * spread[-1]:  # ICA and NMF need that many dimensions
        axes = axes.T[::-1][:count]
        return centre, axes * np.where(axes.sum(1, keepdims=True) < 0, -1, 1)
    from sklearn.decomposition import NMF, FastICA

    with quiet():
        if settings.reduce == "ica":
            return centre, FastICA(count, random_state=settings.seed).fit(pixels).components_
        floor = pixels.min(0)  # with the slab left in, both parts would be the slab's spectrum
        parts = NMF(count, init="nndsvda", random_state=settings.seed).fit(pixels - floor).components_
    return floor, np.linalg.pinv(parts).T
