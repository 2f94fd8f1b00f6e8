"""Slices of one scan that were saved as separate pictures, found by their numbering and the likeness of neighbours."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from PIL import Image

_SIDE = 16
_PROBES = 256
# Fewer pictures than this can lie in the order of their likeness by chance.
_FEWEST_HITS = 8
_FEWEST_NUMBERED_SCANS = 3
_ALIKE = 0.8  # a correlation

Series = list[list[int]]
"""Runs of pictures, as their indices in the order of the number that tells them apart."""


def thumbnail(picture: np.ndarray) -> str:
    """A (channels, y, x) picture as a few grey levels, in hexadecimal."""
    sample = picture[:, *(slice(None, None, max(1, side // 256)) for side in picture.shape[1:])]
    small = np.asarray(Image.fromarray(sample.mean(0, np.float32)).resize((_SIDE, _SIDE), Image.Resampling.BOX))
    return np.rint(255 * (small - small.min()) / (np.ptp(small) or 1)).astype(np.uint8).tobytes().hex()


def _looks(thumbnails: Sequence[str]) -> np.ndarray:
    """Rows whose products are the pictures' correlations; zeros for a blank picture."""
    rows = np.frombuffer(bytes.fromhex("".join(thumbnails)), np.uint8).reshape(len(thumbnails), -1).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def _numberings(names: Sequence[str]) -> dict[int, dict[tuple[str, ...], list[int]]]:
    """For the last number of the names, the one before it, and so on: the runs of names that differ in it alone."""
    found: dict[int, dict[tuple[str, ...], list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for index, name in enumerate(names):
        parts = re.split(r"(\d+)", name)
        for place, at in enumerate(range(len(parts) - 2, 0, -2)):
            found[place]["".join(parts[:at]), "".join(parts[at + 1 :])].append((int(parts[at]), index))
    return {
        place: {rest: [index for _, index in sorted(run)] for rest, run in runs.items() if len(run) > 1}
        for place, runs in found.items()
    }


def _distances(looks: np.ndarray, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    first, second = np.transpose(pairs)
    return np.linalg.norm(looks[first] - looks[second], axis=1)


def _links(series: Series) -> list[tuple[int, int]]:
    return [pair for run in series for pair in pairwise(run)]


def _in_order_of_likeness(series: Series, looks: np.ndarray) -> bool:
    """Whether, for most pictures, the one most like it is also next to it by number."""
    members = [index for run in series for index in run if looks[index].any()]
    if len(members) < _FEWEST_HITS:
        return False
    probes = np.array(members[:: -(-len(members) // _PROBES)])
    likeness = looks[probes] @ looks[members].T
    likeness[probes[:, None] == members] = -1
    links = set(map(frozenset, _links(series)))
    hits = sum({probe, members[best]} in links for probe, best in zip(probes, likeness.argmax(1), strict=True))
    return hits >= max(_FEWEST_HITS, 0.6 * len(probes)) and float(np.median(likeness.max(1))) > _ALIKE


def _strangers(series: Series, looks: np.ndarray) -> float:
    """The usual distance between pictures of different runs or, in a lone run, between any two."""
    owners = np.array([(index, number) for number, run in enumerate(series) for index in run])
    first, second = owners[np.random.default_rng(0).integers(len(owners), size=(2, 4 * _PROBES))]
    column = int(len(series) > 1)
    apart = first[:, column] != second[:, column]
    return float(np.median(_distances(looks, list(zip(first[apart, 0], second[apart, 0], strict=True)))))


def _cut(run: list[int], looks: np.ndarray) -> Series:
    """Slices that are numbered through many scans, parted where one is suddenly unlike the one before it."""
    steps = _distances(looks, _links([run]))
    shown = np.abs(looks[run]).max(1) > 0
    jumps = (steps > max(2 * np.median(steps), 0.6 * _strangers([run], looks))) & shown[1:] & shown[:-1]
    # Slices change fastest at a scan's ends, so a jump counts only if it stands out from those around it.
    around = np.pad(steps, 1, constant_values=np.inf)
    jumps &= steps > 2 * np.maximum(around[:-2], around[2:])
    return [part.tolist() for part in np.split(np.array(run), np.flatnonzero(jumps) + 1)]


def _by_likeness(series: Series, looks: np.ndarray) -> Series:
    if _in_order_of_likeness(series, looks):
        return series if len(series) > 1 else _cut(series[0], looks)
    # A few scans among many single pictures show only when each run is judged alone.
    return [run for run in series if len(series) > 1 and _in_order_of_likeness([run], looks)]


def _by_names(series: Series, looks: np.ndarray) -> Series:
    """Names such as scan_03_17 number the scans too, unless they are a few long runs of strangers, as of hospitals."""
    if len(series) < _FEWEST_NUMBERED_SCANS:
        return []
    short = np.median([len(run) for run in series]) <= len(series)
    return series if short or np.median(_distances(looks, _links(series))) < 0.85 * _strangers(series, looks) else []


def find_stacks(names: Sequence[str], thumbnails: Sequence[str]) -> Series:
    """The groups of pictures that are slices of one scan."""
    if not names:
        return []
    looks, numberings = _looks(thumbnails), _numberings(names)
    found: Series = []

    def free(runs: Iterable[list[int]]) -> Series:
        taken = {index for stack in found for index in stack}
        return [run for run in runs if taken.isdisjoint(run)]

    for place in sorted(numberings):
        found += _by_likeness(free(numberings[place].values()), looks)
    # Slices that lie far apart, or hardly differ, show no order.
    found += _by_names(free(run for (start, _), run in numberings.get(0, {}).items() if re.search(r"\d", start)), looks)
    return [stack for stack in found if len(stack) > 1]
