"""Prepared cases on disk, named by their content, so that a scan is prepared once for all runs."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.files import atomic, cache_path, save_array
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.data.dataset import Case, read_case
from fewseg.imaging.planning.plan import Plan, Preparation
from fewseg.imaging.planning.scribbles import grow_scribbles
from fewseg.trainers.data.prepare import prepare_image, prepare_labels

_DAYS_KEPT_UNUSED = 30


@dataclass(frozen=True)
class Prepared:
    """One case in the cache. Its arrays are mapped for as long as they are used, and no longer."""

    name: str
    shape: tuple[int, ...]
    image_path: Path
    labels_path: Path | None
    undrawn: tuple[int, ...] = ()
    """The classes that were not looked for in it."""

    def image(self) -> np.ndarray:
        return np.load(self.image_path, mmap_mode="c")

    def labels(self) -> np.ndarray | None:
        return np.load(self.labels_path, mmap_mode="c") if self.labels_path else None


def _checksum(content: np.ndarray) -> bytes:
    return crc32(content.data).to_bytes(4)


def _store(path: Path, make: Callable[[], np.ndarray]) -> None:
    """Write `make()` unless the cache has it whole. A checksum follows the .npy data, where NumPy does not look."""
    with suppress(OSError, ValueError):
        content = np.memmap(path, mode="r")
        if _checksum(content[:-4]) == content[-4:].tobytes():
            path.touch()
            return
    with atomic(path) as draft:
        save_array(draft, make())
        with draft.open("ab") as file:
            file.write(_checksum(np.memmap(draft, mode="r")))


def _trim(folder: Path) -> None:
    """Every change of plan leaves a whole copy of the data behind."""
    oldest = time.time() - _DAYS_KEPT_UNUSED * 86_400
    for path in folder.glob("*.npy"):
        with suppress(FileNotFoundError):  # Another run trims too.
            if path.stat().st_mtime < oldest:
                path.unlink()


def prepare_cases(cases: Sequence[Case], classes: ClassTable, plan: Plan, taught: int = 0) -> list[Prepared]:
    """The first `taught` cases are to learn from, and so may have their scribbles grown. Others are scored as drawn."""
    recipe = plan.model_dump(include=set(Preparation.model_fields))

    def prepare(position: int, case: Case) -> Prepared:
        grown = position < taught and plan.grow_scribbles and case.marking == "scribbles"
        try:
            shape = plan.prepared_shape(case.grid)
        except FewsegError as error:
            raise FewsegError(f"{case.name}: {error}") from None
        read = cache(lambda: read_case(case, classes))
        image, labels = cache_path("images", ".npy", case.digest, recipe), None
        _store(image, lambda: prepare_image(read()[0], plan).numpy())

        def drawn() -> np.ndarray:
            scan, indices = read()
            assert indices is not None
            return grow_scribbles(scan, indices) if grown else indices

        if case.label_digest:
            labels = cache_path("labels", ".npy", case.digest, case.label_key, classes, recipe, grown)
            _store(labels, lambda: prepare_labels(drawn(), case.grid, plan))
        return Prepared(case.name, shape, image, labels, case.undrawn)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        prepared = list(track(pool.map(prepare, range(len(cases)), cases), "Preparing scans", len(cases)))
    for kind in ("images", "labels"):
        _trim(cache_path(kind, "").parent)
    return prepared


def without_labels(case: Prepared) -> Prepared:
    return Prepared(case.name, case.shape, case.image_path, None)
