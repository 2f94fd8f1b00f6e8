"""A simulated projection of inserts in a plastic slab: Poisson counts from tabulated attenuation."""

from dataclasses import dataclass

import numpy as np

from fewseg.spectral.bins import Bins
from fewseg.spectral.materials.attenuation import linear, response

EDGES = (20.0, 33.0, 41.0, 50.0, 70.0, 120.0)
# Material, centre as shares of the height and width, radius as a share of the height, thickness in cm.
INSERTS = (
    ("PTFE", 0.3, 0.18, 0.16, 0.5),
    ("PTFE", 0.72, 0.18, 0.12, 0.25),
    ("iodine", 0.3, 0.5, 0.15, 0.008),
    ("gadolinium", 0.72, 0.56, 0.14, 0.008),
    ("polypropylene", 0.45, 0.83, 0.17, 0.9),
)
SLAB = 2.0  # cm of PMMA


@dataclass(frozen=True)
class Phantom:
    counts: np.ndarray
    air: np.ndarray
    mask: np.ndarray
    """Each pixel's index into `names`."""
    edges: tuple[float, ...]
    names: tuple[str, ...]

    @property
    def bins(self) -> Bins:
        return Bins(self.counts, self.air)


def phantom(shape: tuple[int, int] = (64, 96), photons: float = 8000, seed: int = 0) -> Phantom:
    """Simulate a projection of four materials, one in two thicknesses, in a slab that thickens from left to right.

    Args:
        shape: Rows and columns.
        photons: The mean count of a pixel in air, in each bin.
        seed: Seed of the random numbers.

    Returns:
        Its `counts` and `air` scan (together, `bins`), the bin `edges` in keV, and a `mask` that indexes `names`.

    Example:
        >>> phantom = fewseg.spectral.phantom()
        >>> phantom.counts.shape, phantom.names
        ((5, 64, 96), ('PMMA', 'PTFE', 'iodine', 'gadolinium', 'polypropylene'))
    """
    rows, columns = np.indices(shape)
    names = ("PMMA", *dict.fromkeys(insert[0] for insert in INSERTS))
    bins = response(EDGES)
    host = bins @ linear("PMMA")
    attenuation = np.multiply.outer(host, SLAB * (1 + 0.03 * columns / shape[1]))
    mask = np.zeros(shape, np.uint8)
    for name, row, column, radius, thickness in INSERTS:
        inside = np.hypot(rows - row * shape[0], columns - column * shape[1]) < radius * min(shape[0], shape[1] / 1.5)
        attenuation[:, inside] += thickness * (bins @ linear(name) - host)[:, None]
        mask[inside] = names.index(name)
    random = np.random.default_rng(seed)
    air = photons * random.normal(1, 0.03, attenuation.shape)  # each pixel has a gain of its own
    return Phantom(
        random.poisson(air * np.exp(-attenuation)).astype(np.uint32), air.astype(np.float32), mask, EDGES, names
    )
