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
FLUORESCENCE = 25.0  # keV, between the K lines of cadmium and tellurium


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
    return density * np.average([_element(symbol) for symbol in masses], 0, list(masses.values()))


def response(
    edges: Sequence[float], aluminium: float = 0.3, blur: float = 0, spill: float = 0, escape: float = 0
) -> np.ndarray:
    """(bins, energies): the share of each bin's counts that comes from each energy, behind `aluminium` cm of filter.

    A real detector errs by `blur` keV, records a share `spill` of photons at any lower energy (charge sharing), and
    splits a share `escape` of them into a fluorescence photon and the rest.
    """
    limits = np.array(edges, float)[:, None]

    def above(energy: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh((energy - limits) / (1.18 * blur + 0.01))

    counted = (1 - spill) * above(ENERGIES) + spill * np.clip(1 - limits / ENERGIES, 0, 1)
    split = escape * (ENERGIES > FLUORESCENCE + 2)
    counted = (1 - split) * counted + split * (above(ENERGIES - FLUORESCENCE) + above(np.array(FLUORESCENCE)))
    tube = np.clip(1.02 * edges[-1] - ENERGIES, 0, None) * np.exp(-aluminium * linear("aluminium"))  # Kramers' law
    weights = -np.diff(counted, axis=0) * tube + 1e-200
    return weights / weights.sum(1, keepdims=True)
