"""The folder that `predict` writes to. Receipts under FEWSEG_HOME say which of its files came from what.

So a repeated command can tell its own finished work from that of another model, other options or another scan.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from filelock import FileLock

from fewseg.files import append_line, csv_text, digest, home, read_lines, staging
from fewseg.imaging.data.inspection import digest_of, voxel_digest
from fewseg.imaging.data.own_output import Origin, note
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.reading import Input, read_scan
from fewseg.imaging.io.sources import stamp_of
from fewseg.imaging.io.writing import output_path, refuse_existing


@dataclass(frozen=True)
class Receipt:
    """One scan's results. Files are named from the folder on."""

    case: str
    scan: str
    """Its `scan_key`."""
    stamp: str
    """Its `stamp`, which spares reading it again."""
    output: str
    extras: list[str]
    kinds: list[str]
    """The options that asked for `extras`."""
    files: dict[str, str]
    """The checksum of every file, also of those that only hold a header's voxels."""
    volumes: list[dict[str, Any]]
    flags: list[str]
    origin: Sequence[Any]


def scan_key(voxels: str, grid: Grid) -> str:
    return digest_of(voxels, grid.as_dict())


def stamp(item: Input) -> str:
    return digest(stamp_of(item.source), item.source)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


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

    If `path` only stands in for the prefix `url`, `fetch` gives a local copy of an object that is there already.
    """

    def __init__(
        self,
        path: Path,
        recipe: str,
        kinds: Collection[str],
        url: str | None = None,
        fetch: Callable[[str], Path] | None = None,
    ) -> None:
        self.path, self._recipe, self._kinds, self._fetch = path, recipe, set(kinds), fetch
        self._log = home() / "predictions" / f"{digest(url or path.resolve())}.jsonl"
        self._log.parent.mkdir(exist_ok=True)
        self._lock = FileLock(self._log.with_suffix(".lock"))
        self._receipts: dict[str, list[Receipt]] = defaultdict(list)
        self._tables: set[str] = set()
        self._size = 0

    def _refresh(self) -> None:
        """Take in what this and other commands have recorded."""
        size = self._log.stat().st_size if self._log.exists() else 0
        if size != self._size:
            self._size, self._receipts = size, defaultdict(list)
            for line in read_lines(self._log):
                if line.pop("recipe") != self._recipe:
                    continue
                if "table" in line:
                    self._tables.add(line["table"])
                else:
                    self._receipts[line["output"]].append(Receipt(**line))

    def _checksum(self, name: str) -> str | None:
        path = self.path / name
        if not path.is_file():
            return None
        return checksum(self._fetch(name) if self._fetch and not path.stat().st_size else path)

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
        if receipts and receipts[-1].stamp != stamp(item):
            scan = read_scan(item.source)
            key = scan_key(voxel_digest(scan.array, scan.grid), scan.grid)
            receipts = [receipt for receipt in receipts if receipt.scan == key]
        if not receipts:
            refuse_existing(path)
        for receipt in reversed(receipts):
            others = receipt.files.keys() - {receipt.output}
            if self._kinds <= {*receipt.kinds} and all(self._checksum(name) == receipt.files[name] for name in others):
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
            append_line(self._log, {"recipe": self._recipe, **asdict(receipt)})
            # The label map comes last, so that it means that its scan is done.
            for name in sorted(receipt.files.keys() - taken.keys(), key=receipt.output.__eq__):
                _publish(stage / name, self.path / name)
        return receipt

    def write_volumes(self, done: Sequence[Receipt]) -> Path:
        """One table of this recipe's label maps in the folder. It replaces an earlier one that nobody has edited."""
        with self._lock, staging(self.path) as stage:
            self._refresh()
            known = {receipt.output: [receipt] for receipt in done}
            present = (known.get(output) or self._vouching(output) for output in self._receipts)
            rows = [{"case": found[-1].case, **row} for found in present if found for row in found[-1].volumes]
            (draft := stage / "volumes.csv").write_text(csv_text(rows), encoding="utf-8-sig")
            new = checksum(draft)
            append_line(self._log, {"recipe": self._recipe, "table": new})
            for name in chain(["volumes.csv"], (f"volumes-{number}.csv" for number in count(2))):
                found = self._checksum(name)
                if not os.path.lexists(self.path / name):
                    _publish(draft, self.path / name)
                elif found in self._tables - {new} and not self._fetch:
                    draft.replace(self.path / name)
                elif found != new:
                    continue
                break
        return self.path / name
