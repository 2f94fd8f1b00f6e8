"""Reading every file of a data set once, in parallel, and remembering what was found until the file changes."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.files import atomic, cache_path
from fewseg.imaging.formats import family, suffix_of
from fewseg.imaging.geometry import Grid, canonical
from fewseg.imaging.labels import read_label
from fewseg.imaging.reading import Source, entries, read_scan

T = TypeVar("T")
R = TypeVar("R")
Facts = dict[str, Any]
FORMAT = 1
_THREADS = 4  # each holds a whole scan


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def in_parallel(work: Callable[[T], R], items: Sequence[T], description: str) -> list[R]:
    pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))
    try:
        return list(track(pool.map(work, items), description, len(items))) if items else []
    finally:
        pool.shutdown(cancel_futures=True)


def _voxel_digest(array: np.ndarray, grid: Grid, dtype: Any) -> str:
    """The same for the same voxels in any format, type or storage order."""
    view = canonical(array, grid)[0]
    digest = hashlib.sha256(str(view.shape).encode())
    for index in np.ndindex(view.shape[:-2]):
        digest.update(np.ascontiguousarray(view[index], dtype).data)
    return digest.hexdigest()[:32]


def image_facts(source: Source) -> Facts:
    scan = read_scan(source)
    first = source.paths[0]
    return {
        "grid": scan.grid.as_dict(),
        "channels": len(scan.array),
        "modality": scan.modality,
        "patient": scan.patient,
        "repaired": scan.repaired,
        "low": float(scan.array.min()),
        "high": float(scan.array.max()),
        "voxels": _voxel_digest(scan.array, scan.grid, np.float32),
        "holds_label": suffix_of(first) in (".h5", ".hdf5") and family(".h5").has_label(first),
    }


def label_facts(source: Source, grid: Grid) -> Facts:
    label = read_label(source, grid)
    segments = sorted(label.segments.items())
    digest = digest_of(_voxel_digest(label.array, grid, label.array.dtype), segments)
    return {"values": label.values, "segments": segments, "digest": digest}


def _stamp(source: Source) -> list[object]:
    """Changes when any file of the source does; the change time also catches an edit that kept the old date."""
    files: list[Path] = []
    for path in source.paths:
        if suffix_of(path) in (".mhd", ".nhdr"):  # the voxels lie in a file beside the header
            files += [other for other in entries(path.parent) if other.name.startswith(f"{path.stem}.")]
        else:
            files += entries(path) if path.is_dir() else [path]
    return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files)]


class Inspector:
    """The facts about the files of one data set."""

    def __init__(self, root: Path) -> None:
        self._file = cache_path("inspections", ".json", FORMAT, root)
        self._known: dict[str, tuple[str, Facts]] = {}
        with suppress(OSError, ValueError):
            self._known = json.loads(self._file.read_bytes())

    def inspect(self, jobs: Sequence[tuple[Source, Grid | None]], description: str) -> list[Facts]:
        """Facts on each image (no grid) or label (its image's grid); a bad file gives {"problem": message}."""
        keys = [digest_of(list(map(str, source.paths)), grid is None) for source, grid in jobs]
        stamps = [""] * len(jobs)
        results: dict[int, Facts] = {}
        for index, (source, grid) in enumerate(jobs):
            with suppress(OSError):
                stamps[index] = digest_of(_stamp(source), repr(source), grid and grid.as_dict())
            stamp, facts = self._known.get(keys[index], (None, {}))
            if stamp == stamps[index]:
                results[index] = facts

        def look(index: int) -> None:
            source, grid = jobs[index]
            try:
                results[index] = label_facts(source, grid) if grid else image_facts(source)
                self._known[keys[index]] = stamps[index], results[index]
            except FewsegError as error:
                results[index] = {"problem": str(error)}

        if stale := [index for index in range(len(jobs)) if index not in results]:
            in_parallel(look, stale, description)
            with atomic(self._file) as draft:
                draft.write_text(json.dumps(self._known))
        return [results[index] for index in range(len(jobs))]
