"""Tabulated X-ray attenuation (xraydb) of common materials and K-edge contrast agents, averaged over energy bins."""

from collections.abc import Sequence
from functools import cache

import numpy as np

# Formula and density in g/cm3. Tissue formulas are atom ratios worked out from typical mass fractions.
MATERIALS = {
    "water": ("H2O", 1.0),
    "fat": ("H113C50N0.5O17.4", 0.95),
    "bone": ("H33.7C12.9N3O27.2P3.3Ca5.6", 1.92),
    "PMMA": ("C5H8O2", 1.18),
    "polypropylene": ("C3H6", 0.92),
    "PTFE": ("C2F4", 2.2),
    "PVC": ("C2H3Cl", 1.38),
    "glass": ("Si25O60Na9Ca4Mg2", 2.5),
    "aluminium": ("Al", 2.7),
    "titanium": ("Ti", 4.5),
    "steel": ("Fe", 7.9),
    "copper": ("Cu", 8.96),
}
# At 1 g/cm3, so that an amount is a concentration.
AGENTS = {
    "iodine": ("I", 1.0),
    "barium": ("Ba", 1.0),
    "gadolinium": ("Gd", 1.0),
    "ytterbium": ("Yb", 1.0),
    "tungsten": ("W", 1.0),
    "gold": ("Au", 1.0),
    "bismuth": ("Bi", 1.0),
}
ENERGIES = np.geomspace(1, 800, 2400)  # keV


@cache
def _element(symbol: str) -> np.ndarray:
    import xraydb

    return xraydb.mu_elam(symbol, np.minimum(ENERGIES * 1000, 799_999))


@cache
def linear(name: str) -> np.ndarray:
    """The attenuation coefficient in 1/cm at each of ENERGIES."""
    import xraydb

    formula, density = (MATERIALS | AGENTS)[name]
    masses = {symbol: atoms * xraydb.atomic_mass(symbol) for symbol, atoms in xraydb.chemparse(formula).items()}
    return density * sum(mass * _element(symbol) for symbol, mass in masses.items()) / sum(masses.values())


def response(edges: Sequence[float], blur: float = 0, spill: float = 0) -> np.ndarray:
    """(bins, energies): the share of each bin's counts that comes from each energy, under a tube's falling spectrum.

    A real detector records energy with an error of `blur` keV, and a share `spill` of photons at any lower energy.
    """
    limits = np.array(edges, float)[:, None]
    reached = 0.5 + 0.5 * np.tanh((ENERGIES - limits) / (1.18 * blur + 0.01))
    reached = (1 - spill) * reached + spill * np.clip(1 - limits / ENERGIES, 0, 1)
    # Kramers' law on a logarithmic grid, with nothing far below the lowest threshold.
    tube = np.clip(1.05 * edges[-1] - ENERGIES, 0, None) * (0.9 * edges[0] < ENERGIES) * ENERGIES
    weights = -np.diff(reached, axis=0) * tube + 1e-30
    return weights / weights.sum(1, keepdims=True)
