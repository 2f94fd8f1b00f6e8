import numpy as np
import pytest

from fewseg import spectral


@pytest.fixture(scope="session")
def phantom():
    return spectral.phantom()


@pytest.fixture(scope="session")
def painted():
    """Noisy bins in which each value of `mask` has a spectrum of its own, `contrast` times the noise from the rest."""

    def paint(mask, contrast=8, bins=5, noise=1, seed=0):
        spectra = 50 + contrast / np.sqrt(2) * np.eye(bins)
        return (spectra[:, mask] + np.random.default_rng(seed).normal(0, noise, (bins, *mask.shape))).astype(np.float32)

    return paint


@pytest.fixture(scope="session")
def disk():
    rows, columns = np.indices((24, 36))
    return (np.hypot(rows - 11, columns - 13) < 7).astype(int)
