"""Where an image or a label map is on disk, and telling when it has changed."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fewseg.console import printable
from fewseg.imaging.io.formats import SUFFIXES, suffix_of
from fewseg.imaging.naming import composed


@dataclass(frozen=True)
class Source:
    """A path for each channel, slice or stroke. A folder is a DICOM series, or a label map with a file a class."""

    paths: tuple[Path, ...]
    parts: Literal["channels", "slices", "strokes", "dicom"] = "channels"
    channels: int | None = None
    """How many channels are expected; only then is a fourth axis read as channels."""
    spacing: tuple[float, ...] | None = None
    """For formats that store none."""
    modality: str | None = None
    rois: tuple[str, ...] | None = None
    """Of an RTSTRUCT, the names of the ROIs to read, as `segment_key` spells them; `*` stands for any text."""

    def __str__(self) -> str:
        if self.parts == "dicom":
            return printable(str(self.paths[0].parent))
        return printable(str(self.paths[0])) + (f" (and {len(self.paths) - 1} more)" if len(self.paths) > 1 else "")


@dataclass(frozen=True)
class Input:
    name: str
    source: Source

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", printable(self.name))


Readable = Source | Path | str | Sequence[Path | str]


def as_source(source: Readable) -> Source:
    if isinstance(source, Source):
        return source
    return Source((Path(source),) if isinstance(source, Path | str) else tuple(map(Path, source)))


def natural(name: str) -> list[str | int]:
    """A sort key under which case2 comes before case10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def entries(folder: Path) -> list[Path]:
    """What a folder holds, without hidden files and the litter of archives."""
    found = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir")))
    return sorted(found, key=lambda path: natural(path.name))


def as_on_disk(path: Path) -> Path:
    """`path`, with its accents composed or not as the names on disk have them."""
    if str(path).isascii() or path.exists() or path.parent == path or not (folder := as_on_disk(path.parent)).is_dir():
        return path
    return next((other for other in folder.iterdir() if composed(other.name) == composed(path.name)), path)


def is_hdf5(path: Path) -> bool:
    return suffix_of(path) in (".h5", ".hdf5")


def is_dicom(path: Path) -> bool:
    if suffix_of(path) or not path.is_file():
        return suffix_of(path).endswith(".dcm") and not path.is_dir()
    with path.open("rb") as file:
        return path.name != "DICOMDIR" and file.read(132)[128:] == b"DICM"


def dicom_among(paths: Sequence[Path]) -> list[Path]:
    """The DICOM files, and those numbered like them: a slice that a failed copy left empty must not go unnoticed."""
    found = set(filter(is_dicom, paths))
    forms = {re.sub(r"\d+", "0", path.name) for path in found}
    return [
        path
        for path in paths
        if path in found or (forms and re.sub(r"\d+", "0", path.name) in forms and not path.is_dir())
    ]


def dicom_files(source: Source) -> list[Path]:
    """The DICOM files of a source (of its first channel); none if it is in another format."""
    first = source.paths[0]
    if source.parts == "dicom":
        return list(source.paths)
    return dicom_among(entries(first) if first.is_dir() else [first])


def is_picture(source: Source) -> bool:
    return len(source.paths) == 1 and SUFFIXES.get(suffix_of(source.paths[0])) == "raster"


def _files(path: Path) -> list[Path]:
    if suffix_of(path) in (".mhd", ".nhdr"):  # the voxels lie in another file, or in several
        from fewseg.imaging.io.formats.compressed import locate

        voxels = locate(path).path
        return [path, voxels] if voxels.is_file() else entries(path.parent)
    return (
        [file for inner in entries(path) if not inner.is_dir() for file in _files(inner)] if path.is_dir() else [path]
    )


def files_of(source: Source) -> list[Path]:
    """Every file that reading the source may open."""
    return [file for path in source.paths for file in _files(path)]


def stamp_of(source: Source) -> str:
    """Changes when any file of the source does; the change time also catches an edit that kept the old date."""
    try:
        stats = [(file.name, file.stat()) for file in files_of(source)]
    except OSError:
        return ""
    facts = [(name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
