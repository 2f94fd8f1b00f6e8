"""How far apart scans look, from their voxels and sizes alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from fewseg.files import cache_path
from fewseg.imaging.cache import read_cached, write_cached
from fewseg.imaging.data.dataset import Case
from fewseg.imaging.data.inspection import in_parallel
from fewseg.imaging.geometry import Scan, canonical
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.planning.appearance import thumbnail

Look = dict[str, list[float]]
"""Some numbers for each aspect."""

_FORMAT = 1
_SLICES, _SLABS, _LAGS = 9, 3, (1, 3, 9)
_QUANTILES = 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99
# The least distance that counts as usual in each aspect, so that a uniform set does not magnify a hair.
_FLOORS = {"anatomy": 0.3, "contrast": 0.1, "texture": 0.1, "field of view": 0.1, "voxel size": 0.1}
_NEAR = 0.2
"""A scan's reach is the distance within which this share of the other patients' scans lie."""
_SOFTENING = 0.5
_PEERS = 500


def look_of(scan: Scan) -> Look:
    """The same for any gain, offset or storage order."""
    array, grid = canonical(scan.array, scan.grid)
    picked = np.unique(((np.arange(_SLICES) + 0.5) * grid.shape[0] / _SLICES).astype(int))
    image = array[:, picked].mean(0, np.float32)
    image = image.clip(*np.percentile(image[:, ::2, ::2], [0.5, 99.5]).astype(np.float32))
    image = (image - image.mean()) / (image.std() or 1)
    slabs = np.array_split(image, _SLABS) if len(image) >= _SLABS else [image] * _SLABS
    steps = (step for lag in _LAGS for step in (image[:, lag:] - image[:, :-lag], image[..., lag:] - image[..., :-lag]))
    spacing = np.array(grid.spacing or (1, 1, 1))
    look = {
        "anatomy": np.ravel([thumbnail(slab) for slab in slabs]),
        "contrast": np.quantile(image[:, ::2, ::2], _QUANTILES),
        "texture": np.log([np.abs(step).sum() / max(1, step.size) + 1e-3 for step in steps]),
        "field of view": np.log(spacing * grid.shape),
        "voxel size": np.log(spacing),
    }
    return {aspect: values.astype(float).round(3).tolist() for aspect, values in look.items()}


def looks_of(cases: Sequence[Case], root: Path) -> list[Look]:
    """Each scan of the data set at `root` is read only the first time."""
    file = cache_path("looks", ".json", _FORMAT, root.resolve())
    known: dict[str, Look] = read_cached(file) or {}
    if new := [case for case in cases if case.digest not in known]:
        looks = in_parallel(lambda case: look_of(read_scan(case.image)), new, "Looking at scans")
        known |= {case.digest: look for case, look in zip(new, looks, strict=True)}
        write_cached(file, known)
    return [known[case.digest] for case in cases]


@dataclass(frozen=True)
class Likeness:
    """Matrices have a row for each scan and a column for each peer. The peers are all scans, or a sample of many."""

    aspects: dict[str, np.ndarray]
    """Distances in each aspect, where 1 is the reach of a typical scan."""
    strangers: np.ndarray
    """Whether the two are of different patients."""
    peers: np.ndarray
    """The row of each peer."""

    @classmethod
    def of(cls, looks: Sequence[Look], patients: Sequence[str]) -> Self:
        peers = np.unique(np.linspace(0, len(looks) - 1, min(len(looks), _PEERS)).round().astype(int))
        owners = np.unique(patients, return_inverse=True)[1]
        strangers = owners[:, None] != owners[peers] if owners.any() else np.ones((len(looks), len(peers)), bool)
        likeness = cls({}, strangers, peers)
        for aspect, floor in _FLOORS.items():
            points = np.array([look[aspect] for look in looks])
            distances = (cdist(points, points[peers]) / np.sqrt(points.shape[1])).astype(np.float32)
            likeness.aspects[aspect] = distances / max(float(np.median(likeness.reach(distances))), floor)
        return likeness

    @property
    def distances(self) -> np.ndarray:
        """A geometric mean, so that no aspect makes a scan distant by itself, as thinner slices would."""
        return np.exp(sum(np.log(np.hypot(one, _SOFTENING)) for one in self.aspects.values()) / len(self.aspects))

    def reach(self, distances: np.ndarray) -> np.ndarray:
        """Of each scan. A few intruders that are like each other cannot shorten it."""
        ordered = np.sort(np.where(self.strangers, distances, np.inf), axis=1)
        return ordered[np.arange(len(ordered)), (_NEAR * self.strangers.sum(1)).astype(int)]
