"""Naming a cluster by matching its spectrum to tabulated attenuation."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from fewseg.spectral.attenuation import AGENTS, ENERGIES, MATERIALS, linear, response

# Blur in keV and spill: the detector's response is unknown, so each of these is tried.
DETECTORS = ((0, 0), (1.5, 0.1), (3, 0.2), (3, 0.45), (6, 0.45))
FITS = 0.06  # the largest misfit, as a share of the spectrum
EDGE = 0.015  # a K-edge must leave smooth materials at least this misfit
SHOWN = 3


@cache
def _tables(edges: tuple[float, ...]) -> list[dict[str, np.ndarray]]:
    """Each material's spectrum as each detector sees it. Agents whose K-edge lies outside the bins cannot be told."""
    k_edges = {name: ENERGIES[ENERGIES > 20][np.diff(np.log(linear(name)[ENERGIES > 20])).argmax()] for name in AGENTS}
    names = [*MATERIALS, *(name for name, energy in k_edges.items() if edges[0] < energy < edges[-1])]
    responses = [response(edges, *detector) for detector in DETECTORS]
    return [{name: bins @ linear(name) for name in names} for bins in responses]


def _misfit(spectrum: np.ndarray, *parts: np.ndarray) -> float:
    """What a sum of `parts` leaves unexplained. The first must be present in a positive amount."""
    basis = np.transpose(parts)
    amounts = np.linalg.lstsq(basis, spectrum)[0]
    return float(np.linalg.norm(spectrum - basis @ amounts) / np.linalg.norm(spectrum)) if amounts[0] > 0 else 1.0


def match(spectrum: np.ndarray, edges: Sequence[float], host: str | None = None, noise: float = 0) -> dict[str, Any]:
    """The best `material` or "unknown", and the nearest `matches`.

    With a `host`, `spectrum` is an insert's difference from that material, which it may replace or lie upon.
    `noise` is the length of the spectrum's standard error.
    """
    tables, length = _tables(tuple(edges)), np.linalg.norm(spectrum)
    if len(spectrum) < 3 or length <= 5 * noise:  # any material fits
        return {"material": "unknown", "matches": []}

    def shapes(name: str) -> Iterator[np.ndarray]:
        for table in tables:
            yield table[name]
            if host and host != name:
                yield table[name] - table[host]

    plain = {name: min(_misfit(spectrum, shape) for shape in shapes(name)) for name in MATERIALS}
    agents = {
        name: min(_misfit(spectrum, table[name], table["water"]) for table in tables)
        for name in AGENTS
        if name in tables[0]
    }
    # Without a K-edge, attenuation is a sum of two effects, which any two materials span.
    smooth = min(_misfit(sign * spectrum, table["steel"], table["water"]) for table in tables for sign in (1, -1))
    has_edge = smooth > EDGE + 2 * noise / length and min(agents.values(), default=1) < 0.6 * smooth
    best = sorted((agents if has_edge else plain).items(), key=lambda each: each[1])[:SHOWN]
    return {
        "material": best[0][0] if best[0][1] < FITS + noise / length else "unknown",
        "matches": [{"material": name, "misfit": round(misfit, 4)} for name, misfit in best],
    }
