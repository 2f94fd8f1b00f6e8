"""The folder that `predict` writes to. Receipts under FEWSEG_HOME say which of its files came from what.

So a repeated command can tell its own finished work from that of another model, other options or another scan.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from filelock import FileLock

from fewseg.errors import FewsegError
from fewseg.files import append_line, digest, home, read_lines, staging
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.data.inspection import digest_of, voxel_digest
from fewseg.imaging.data.own_output import Origin, note
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import Input, read_scan
from fewseg.imaging.io.sources import Source, stamp_of
from fewseg.imaging.io.writing import output_path, refuse_existing


class PredictedClass(TypedDict):
    value: int
    """Its label value."""
    name: str
    voxels: int
    ml: float | None
    """None if the scan states no spacing."""
    estimated_dice: float | None
    """None if the class is not in the label map, and need not be."""
    removed_voxels: int
    """What cleaning took away."""


@dataclass(frozen=True)
class Receipt:
    """One scan's results. Files are named from the folder on."""

    case: str
    scan: str
    """Its `scan_key`."""
    stamp: str
    """Its `stamp`, which spares reading it again."""
    source: dict[str, Any]
    """Where it was read, as `plain` gives it."""
    output: str
    extras: list[str]
    kinds: list[str]
    """The options that asked for `extras`."""
    files: dict[str, str]
    """The checksum of every file, also of those that only hold a header's voxels."""
    estimated_dice: float
    rows: list[PredictedClass]
    flags: list[str]
    basis: str
    """What the estimate rests on."""
    origin: Sequence[Any]

    @property
    def scan_source(self) -> Source:
        spacing = self.source["spacing"] and tuple(self.source["spacing"])
        return replace(Source(**self.source), paths=tuple(map(Path, self.source["paths"])), spacing=spacing)

    @property
    def classes(self) -> ClassTable:
        values, names = zip((0, "background"), *((row["value"], row["name"]) for row in self.rows), strict=True)
        return ClassTable(values=values, names=names)


@dataclass(frozen=True)
class Contents:
    receipts: list[Receipt]
    failures: dict[str, str]
    """The cases that got no label map, each with the cause."""

    @property
    def worst_first(self) -> list[Receipt]:
        return sorted(self.receipts, key=lambda receipt: (receipt.estimated_dice, receipt.output))

    @property
    def basis(self) -> str:
        return " ".join(dict.fromkeys(receipt.basis for receipt in self.receipts))


def plain(source: Source) -> dict[str, Any]:
    paths = [str(path.absolute()) for path in source.paths]
    return vars(source) | {"paths": paths, "spacing": source.spacing and list(source.spacing)}


def scan_key(voxels: str, grid: Grid) -> str:
    return digest_of(voxels, grid.as_dict())


def _key_of(scan: Scan) -> str:
    return scan_key(voxel_digest(scan.array, scan.grid), scan.grid)


def stamp(source: Source) -> str:
    return digest(stamp_of(source), source)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _logs() -> Path:
    return home() / "predictions" / "folders"


def _publish(draft: Path, path: Path) -> None:
    """Unlike a rename, a link fails if someone else has just taken the name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(draft, path)
    except OSError:  # the name is taken, or the disk has no links
        refuse_existing(path)
        draft.rename(path)


class OutFolder:
    """`recipe` stands for the model and the options that decide the labels; `kinds` are the extras wanted.

    Without a `recipe`, the folder is only read, and the work of every model counts.
    If `path` only stands in for the prefix `url`, `fetch` gives a local copy of an object that is there already.
    """

    def __init__(
        self,
        path: Path,
        recipe: str | None = None,
        kinds: Collection[str] = (),
        url: str | None = None,
        fetch: Callable[[str], Path] | None = None,
    ) -> None:
        self.path, self._recipe, self._kinds, self._fetch = path, recipe, set(kinds), fetch
        self._place = url or str(path.resolve())
        self._log = _logs() / f"{digest(self._place)}.jsonl"
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self._log.with_suffix(".lock"))
        self._receipts: dict[str, list[Receipt]] = defaultdict(list)
        self._summaries: set[str] = set()
        self._failures: dict[str, str] = {}
        self._size = 0

    @property
    def version(self) -> int:
        """Grows with all that a command records."""
        return self._log.stat().st_size if self._log.exists() else 0

    def _record(self, **line: Any) -> None:
        append_line(self._log, {"recipe": self._recipe, "folder": self._place, **line})

    def _refresh(self) -> None:
        """Take in what this and other commands have recorded."""
        if (size := self.version) != self._size:
            self._size, self._receipts = size, defaultdict(list)
            for line in read_lines(self._log):
                if self._recipe not in (None, line["recipe"]):
                    continue
                if "summary" in line:
                    self._summaries.add(line["summary"])
                elif "failed" in line:
                    self._failures[line["failed"]] = line["error"]
                else:
                    receipt = Receipt(**line["receipt"])
                    self._receipts[receipt.output].append(receipt)

    def _local(self, name: str) -> Path:
        path = self.path / name
        return self._fetch(name) if self._fetch and not path.stat().st_size else path

    def _checksum(self, name: str) -> str | None:
        return checksum(self._local(name)) if (self.path / name).is_file() else None

    def _vouching(self, output: str) -> list[Receipt]:
        """The receipts of the label map that is there now."""
        receipts = self._receipts.get(output, [])
        found = self._checksum(output) if receipts else None
        return [receipt for receipt in receipts if receipt.files[output] == found]

    def finished(self, item: Input) -> Receipt | None:
        """None if there is work left to do. Refuses if the name of the label map is taken by anything else."""
        path = output_path(item, self.path)
        if not os.path.lexists(path):
            return None
        self._refresh()
        receipts = self._vouching(path.relative_to(self.path).as_posix())
        if receipts and receipts[-1].stamp != stamp(item.source):
            key = _key_of(read_scan(item.source))
            receipts = [receipt for receipt in receipts if receipt.scan == key]
        if not receipts:
            refuse_existing(path)
        for receipt in reversed(receipts):
            others = receipt.files.keys() - {receipt.output}
            if self._kinds <= {*receipt.kinds} and all(self._checksum(name) == receipt.files[name] for name in others):
                if receipt.source != plain(item.source):  # the scan has moved
                    receipt = replace(receipt, source=plain(item.source), stamp=stamp(item.source))
                    self._record(receipt=asdict(receipt))
                return receipt
        return None

    def keep(self, receipt: Receipt, stage: Path) -> Receipt:
        """Move a scan's files in from `stage`. Those that the same work has left here stay."""
        with self._lock:
            taken = {name: self._checksum(name) or "" for name in receipt.files if os.path.lexists(self.path / name)}
            if taken:
                self._refresh()
            same = [other for other in self._receipts[receipt.output] if other.scan == receipt.scan]
            for name, found in taken.items():
                if not any(other.files.get(name) == found for other in same):
                    refuse_existing(self.path / name)
            receipt = replace(receipt, files=receipt.files | taken)
            note(Origin(*receipt.origin))
            self._record(receipt=asdict(receipt))
            # The label map comes last, so that it means that its scan is done.
            for name in sorted(receipt.files.keys() - taken.keys(), key=receipt.output.__eq__):
                _publish(stage / name, self.path / name)
        return receipt

    def note_failure(self, case: str, error: str) -> None:
        self._record(failed=case, error=error)

    def contents(self, done: Sequence[Receipt] = ()) -> Contents:
        """What all commands have left here, but for label maps that were edited since. `done` is not checked again."""
        self._refresh()
        known = {receipt.output: [receipt] for receipt in done}
        present = (known.get(output) or self._vouching(output) for output in self._receipts)
        receipts = [found[-1] for found in present if found]
        labelled = {receipt.case for receipts in self._receipts.values() for receipt in receipts}
        return Contents(receipts, {case: error for case, error in self._failures.items() if case not in labelled})

    def write_summary(self, name: str, make: Callable[[Contents], bytes], done: Sequence[Receipt]) -> Path:
        """One file on the whole folder, such as a table. It replaces an earlier one that nobody has edited."""
        with self._lock, staging(self.path) as stage:
            (draft := stage / name).write_bytes(make(self.contents(done)))
            new = checksum(draft)
            self._record(summary=new)
            for free in chain([name], (f"{draft.stem}-{number}{draft.suffix}" for number in count(2))):
                found = self._checksum(free)
                if not os.path.lexists(self.path / free):
                    _publish(draft, self.path / free)
                elif found in self._summaries - {new} and not self._fetch:
                    draft.replace(self.path / free)
                elif found != new:
                    continue
                break
        return self.path / free

    def read(self, receipt: Receipt) -> tuple[Scan, np.ndarray]:
        """The scan and its class indices, if both are still what the receipt was made of."""
        source = receipt.scan_source
        if not all(path.exists() for path in source.paths):
            raise FewsegError(f"The scan is no longer at {source}. Repeat `fewseg predict` with its new place.")
        scan = read_scan(source)
        if receipt.stamp != stamp(source) and receipt.scan != _key_of(scan):
            raise FewsegError(f"{source} has changed since it was labelled. Label it again, into another folder.")
        if self._checksum(receipt.output) != receipt.files[receipt.output]:
            raise FewsegError(f"{receipt.output} has been changed or removed, so its estimate no longer holds.")
        return scan, receipt.classes.encode(read_label(self._local(receipt.output), scan.grid, drawn=False).array)


def known_folders() -> list[Path]:
    """The folders on this machine that `predict` has written to, the latest first."""
    logs = sorted(_logs().glob("*.jsonl"), key=lambda log: -log.stat().st_mtime)
    places = (Path(line["folder"]) for log in logs for line in islice(read_lines(log), 1))
    return [place for place in places if place.is_absolute() and place.is_dir()]
