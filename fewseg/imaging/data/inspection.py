"""Reading every file of a data set once, in parallel, and caching what was found until the file changes."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.files import cache_path
from fewseg.imaging.cache import read_cached, write_cached
from fewseg.imaging.data.label_survey import survey
from fewseg.imaging.data.stacks import thumbnail
from fewseg.imaging.data.traits import traits_of
from fewseg.imaging.geometry import Grid, canonical
from fewseg.imaging.io.formats import family
from fewseg.imaging.io.labels import LabelMap, read_label
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.io.sources import Source, is_hdf5, stamp_of

T = TypeVar("T")
R = TypeVar("R")
Facts = dict[str, Any]
FORMAT = 6
_CACHED = 1 << 17  # voxels that stay in the processor's cache
_THREADS = 4  # each holds a whole scan


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def in_parallel(work: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
    pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))
    try:
        return list(track(pool.map(work, items), description, len(items))) if items else []
    finally:
        pool.shutdown(cancel_futures=True)


def voxel_digest(array: np.ndarray, grid: Grid, dtype: Any = np.float32) -> str:
    """The same for the same voxels in any format, type or storage order."""
    view = canonical(array, grid)[0]
    digest = hashlib.sha256(str(view.shape).encode())
    depth = max(1, _CACHED // (view.shape[-2] * view.shape[-1]))
    for volume in view if view.ndim == 4 else [view]:
        for start in range(0, len(volume), depth):
            digest.update(np.ascontiguousarray(volume[start : start + depth], dtype).data)
    return digest.hexdigest()[:32]


def label_voxels(values: np.ndarray, grid: Grid) -> str:
    """The same for the same label values, whatever names or type they are stored with."""
    return voxel_digest(values, grid, np.min_scalar_type(int(values.max())) if values.dtype.kind == "u" else np.int64)


def label_digest(label: LabelMap, voxels: str | None = None) -> str:
    return digest_of(voxels or label_voxels(label.array, label.grid), sorted(label.segments.items()))


def image_facts(source: Source) -> Facts:
    scan = read_scan(source)
    return {
        "grid": scan.grid.as_dict(),
        "other": None if scan.grid.other is None else scan.grid.other.tolist(),
        "channels": len(scan.array),
        "modality": scan.modality,
        "patient": scan.patient,
        "repaired": scan.repaired,
        "turned": scan.turned,
        "low": float(scan.array.min()),
        "high": float(scan.array.max()),
        "voxels": voxel_digest(scan.array, scan.grid),
        "traits": traits_of(scan),
        "thumbnail": thumbnail(canonical(scan.array, scan.grid)[0][:, 0]) if scan.grid.shape.count(1) == 1 else None,
        "holds_label": is_hdf5(source.paths[0]) and family(".h5").has_label(source.paths[0]),
    }


def contents(label: LabelMap) -> Facts:
    return {"values": label.values, "segments": sorted(label.segments.items()), "palette": [*label.palette.items()]}


def label_facts(source: Source, grid: Grid) -> Facts:
    label = read_label(source, grid)
    voxels = label_voxels(label.array, label.grid)
    return contents(label) | survey(label) | {"voxels": voxels, "digest": label_digest(label, voxels)}


def _inspect_file(job: tuple[Source, Grid | None]) -> Facts:
    source, grid = job
    try:
        return label_facts(source, grid) if grid else image_facts(source)
    except FewsegError as error:
        return {"problem": str(error)}


class Inspector:
    """The facts about the files of one data set."""

    def __init__(self, root: Path) -> None:
        self._file = cache_path("inspections", ".json", FORMAT, root)
        self._cached: dict[str, Facts] = read_cached(self._file) or {}

    def inspect(self, jobs: Sequence[tuple[Source, Grid | None]], description: str) -> list[Facts]:
        """Facts on each image (no grid) or label (its image's grid); a bad file gives {"problem": message}."""
        keys = [str([grid is None, *map(str, source.paths)]) for source, grid in jobs]
        results, stale = [], {}
        for index, (source, grid) in enumerate(jobs):
            asked = [source.parts, source.channels, source.spacing, source.modality]
            asked += (
                [grid.shape, grid.oriented, grid.matrix.tolist(), str(grid.other), str(source.rois)] if grid else []
            )
            basis = {"stamp": stamp_of(source), "asked": str(asked)}
            results.append(self._cached.get(keys[index], {}))
            if not basis.items() <= results[index].items():
                stale[index] = basis
        for index, facts in zip(
            stale, in_parallel(_inspect_file, [jobs[index] for index in stale], description), strict=True
        ):
            results[index] = facts | stale[index]
        if readable := {keys[index]: results[index] for index in stale if "problem" not in results[index]}:
            self._cached |= readable
            write_cached(self._file, dict(sorted(self._cached.items())))  # whichever were asked for first
        return results
