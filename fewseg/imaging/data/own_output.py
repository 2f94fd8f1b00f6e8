"""Knowing a label map that fewseg made and nobody has edited, whatever its name or format has become.

Both clues hold a hash of the voxels, which any edit changes. A mark in the file goes along to other machines, and a
line under FEWSEG_HOME outlasts a conversion that drops the mark.
"""

import gzip
import hashlib
import re
import time
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewseg.files import append_line, home, read_lines
from fewseg.imaging.data.inspection import label_voxels
from fewseg.imaging.data.learnt import Learnt
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.sources import Source

_TICK = 0.02  # seconds by which the times of files may lag the clock
_MARK = re.compile(rb"fewseg:([0-9a-f]{32}):([01])([01])")
_HEAD, _TAIL = 1 << 18, 64


class Origin(NamedTuple):
    """Of one label map that a model made."""

    labels: str
    learnt: bool
    """Whether the model was trained on the labels of that scan's patient."""
    true: bool
    """Whether it equals, voxel for voxel, a person's label that the model's run was given."""
    scan: str = ""
    name: str = ""
    time: float = 0

    @property
    def mark(self) -> str:
        return f"fewseg:{self.labels}:{self.learnt:d}{self.true:d}"


def _file() -> Path:
    return home() / "predictions" / "origins.jsonl"


def _hashed(name: str) -> str:
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:8]


def origin_of(values: np.ndarray, grid: Grid, scan: str, learnt: Learnt, name: str = "") -> Origin:
    """For the label `values` that a model gave the scan whose voxels have the digest `scan`."""
    labels = label_voxels(values, grid)
    return Origin(labels, scan in learnt.labelled, learnt.is_truth(scan, labels), scan, _hashed(name))


def note(origin: Origin) -> None:
    """To be called before the label map is in its place. A server whose home is read-only must still answer."""
    with suppress(OSError):
        append_line(_file(), origin._replace(time=time.time() - _TICK))


def _marked(source: Source) -> Origin | None:
    """Each format keeps the mark as plain text in its header; .npy has no room there, and keeps it at its end."""
    path = source.paths[0]
    with suppress(OSError, EOFError, zlib.error), path.open("rb") as file:
        if path.suffix.lower() == ".gz":
            text = gzip.GzipFile(fileobj=file).read(1024)
        else:
            text = file.read(_HEAD)
            file.seek(max(0, path.stat().st_size - _TAIL))
            text += file.read()
        if found := _MARK.search(text):
            return Origin(found[1].decode(), found[2] == b"1", found[3] == b"1")
    return None


class OwnOutput:
    """Answers for the label map in a `source`, given the digest of its voxels as `labels`."""

    def __init__(self) -> None:
        self._by_labels: dict[str, list[Origin]] = defaultdict(list)
        self._scans: set[str] = set()
        for origin in (Origin(*line) for line in read_lines(_file())):
            self._by_labels[origin.labels].append(origin)
            self._scans.add(origin.scan)

    def may_be(self, source: Source, scan: str) -> bool:
        """Whether the label of a scan is worth reading to find out."""
        return scan in self._scans or _marked(source) is not None

    def origin(self, source: Source, labels: str, *, scan: str = "", name: str = "") -> Origin | None:
        """None if no model made it. Label maps of two cases can be equal, so a `scan` or a `name` must agree too."""
        if (marked := _marked(source)) and marked.labels == labels:
            return marked
        changed = (
            source.paths[0].stat().st_ctime
        )  # a file older than the prediction is a person's, and the model agreed
        for origin in reversed(self._by_labels.get(labels, ())):
            if origin.time <= changed and scan in ("", origin.scan) and (not name or origin.name == _hashed(name)):
                return origin
        return None

    def made(self, source: Source, labels: str, *, scan: str = "", name: str = "") -> bool:
        """Whether it is a model's work, and no person's."""
        origin = self.origin(source, labels, scan=scan, name=name)
        return origin is not None and not origin.true
