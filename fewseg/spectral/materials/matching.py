"""Naming a cluster by matching its spectrum to tabulated attenuation."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise, product
from typing import TypedDict

import numpy as np

from fewseg.spectral.materials.attenuation import AGENTS, ENERGIES, MATERIALS, linear, response

# The filter and the detector are unknown, so each of these is tried: the arguments of `response`.
DETECTORS = tuple(product((0.1, 0.3, 1), (2, 4), (0, 0.3, 0.6), (0, 0.15, 0.3)))
FLAWS = 0.01  # the misfit that a flawed detector must save, or one of so many would win by chance
FITS = 0.035  # the largest misfit, as a share of the spectrum
EDGE = 2.5  # a K-edge agent must fit this many times better than anything without an edge
SHOWN = 3


class Match(TypedDict):
    material: str
    misfit: float
    """The share of the spectrum that the material leaves unexplained."""


class Naming(TypedDict):
    material: str | None
    """The best match, "air" or "unknown". None without bin edges."""
    matches: list[Match]
    """The nearest materials, best first."""


@cache
def _tables(edges: tuple[float, ...]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each material's (detectors, bins) spectra, and each detector's handicap. Agents need their edge in range."""
    hard = ENERGIES > 20
    k_edges = {name: ENERGIES[hard][np.diff(np.log(linear(name)[hard])).argmax()] for name in AGENTS}
    names = [*MATERIALS, *(name for name, energy in k_edges.items() if edges[1] - 3 < energy < edges[-1])]
    flat = np.array([np.gradient(ENERGIES.clip(low, high)) for low, high in pairwise(edges)])
    central = np.array([np.gradient(1.0 * ((low + high) / 2 < ENERGIES)) for low, high in pairwise(edges)])
    ideal = [flat / flat.sum(1, keepdims=True), central, *(response(edges, cm) for cm in (0.1, 0.3, 1))]
    responses = np.array([*ideal, *(response(edges, *detector) for detector in DETECTORS)])
    return {name: responses @ linear(name) for name in names}, FLAWS * (np.arange(len(responses)) >= len(ideal))


def _misfits(spectrum: np.ndarray, *parts: np.ndarray) -> np.ndarray:
    """For each detector, the share of `spectrum` that a sum of `parts` leaves. The first must be present."""
    basis = np.stack(parts, -1)
    amounts = np.linalg.pinv(basis) @ spectrum
    left = np.linalg.norm(spectrum - (basis @ amounts[..., None])[..., 0], axis=1) / np.linalg.norm(spectrum)
    return np.where(amounts[:, 0] > 0, left, 1)


def match(spectrum: np.ndarray, edges: Sequence[float], host: str | None = None, noise: float = 0) -> Naming:
    """The best `material` or "unknown", and the nearest `matches`.

    With a `host`, `spectrum` is an insert's difference from that material, which it may replace or lie upon.
    `noise` is the length of the spectrum's standard error.
    """
    length = float(np.linalg.norm(spectrum))
    if len(spectrum) < 3 or length <= 5 * noise:  # any material fits
        return {"material": "unknown", "matches": []}
    table, handicap = _tables(tuple(edges))

    def best(*options: np.ndarray) -> float:
        misfits = np.array(options)
        return float(misfits.flat[(misfits + handicap).argmin()])

    def plain(name: str) -> list[np.ndarray]:
        shapes = [table[name], *([table[name] - table[host]] if host and host != name else [])]
        return [_misfits(spectrum, shape) for shape in shapes]

    agents = {name: best(_misfits(spectrum, table[name], table["water"])) for name in AGENTS if name in table}
    # Without a K-edge, attenuation is a sum of two effects, which any two materials span.
    smooth = best(*(_misfits(sign * spectrum, table["steel"], table["water"]) for sign in (1, -1)))
    if smooth > FLAWS + 2 * noise / length and smooth > EDGE * min(agents.values(), default=1):
        ranked = sorted(agents.items(), key=lambda each: each[1])
        misfit = ranked[0][1]
    else:
        names = sorted(MATERIALS, key=lambda name: np.min(plain(name) + handicap))
        ranked = [(name, best(*plain(name))) for name in names[:SHOWN]]
        misfit = np.min(plain(names[0]) + handicap)  # smooth spectra are much alike, so the handicap counts in full
    return {
        "material": ranked[0][0] if misfit < FITS + noise / length else "unknown",
        "matches": [{"material": name, "misfit": round(misfit, 4)} for name, misfit in ranked[:SHOWN]],
    }
