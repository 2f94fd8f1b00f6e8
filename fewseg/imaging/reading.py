"""Finding scans on disk, and reading any of them as one kind of array."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.formats import SUFFIXES, Stored, check_size, family, stem_of, suffix_of
from fewseg.imaging.geometry import Grid, Scan, aligned
from fewseg.imaging.tables import listed_spacings

_CHANNEL = re.compile(r"(.+)_(000\d|00[1-9]\d)")


@dataclass(frozen=True)
class Source:
    """Where one image or label map is: a path for each of its channels, or for each of its slices."""

    paths: tuple[Path, ...]
    parts: Literal["channels", "slices", "dicom"] = "channels"
    channels: int | None = None
    """How many channels are expected; only then is a fourth axis read as channels."""
    spacing: tuple[float, ...] | None = None
    """For formats that store none."""
    modality: str | None = None

    def __str__(self) -> str:
        if self.parts == "dicom":
            return str(self.paths[0].parent)
        return f"{self.paths[0]}" + (f" (and {len(self.paths) - 1} more)" if len(self.paths) > 1 else "")


@dataclass(frozen=True)
class Input:
    name: str
    source: Source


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


def is_dicom(path: Path) -> bool:
    if suffix_of(path) or not path.is_file():
        return suffix_of(path) == ".dcm" and not path.is_dir()
    with path.open("rb") as file:
        return path.name != "DICOMDIR" and file.read(132)[128:] == b"DICM"


def dicom_files(source: Source) -> list[Path]:
    """The DICOM files of a source (of its first channel); none if it is in another format."""
    first = source.paths[0]
    if source.parts == "dicom":
        return list(source.paths)
    return list(filter(is_dicom, entries(first) if first.is_dir() else [first]))


def _read_part(source: Source, label: bool) -> Stored:
    """One file or one DICOM series, with whatever its library raises turned into a message."""
    path = source.paths[0]
    if not path.exists():
        raise FewsegError(f"{path} does not exist. Check the path.")
    try:
        if source.parts == "dicom" or path.is_dir():
            stored = family(".dcm").read_series(dicom_files(source))
        else:
            stored = family(suffix_of(path)).read(path, label, source.channels)
    except ImportError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        cause = re.sub(r"^(sitk::|ITK )ERROR: (\w+\(0x\w+\): )?", "", cause)
        ours = type(error) is ValueError and cause.startswith(("it ", "its "))
        mend = "" if ours else f"{'' if cause.endswith('.') else '.'} Check that it is whole, or export it again."
        raise FewsegError(f"Cannot read {source}: {cause}{mend}") from None
    if stored.array.dtype.kind not in "biuf":
        raise FewsegError(f"{source} holds {stored.array.dtype} values. Save real numbers, such as the magnitude.")
    if not np.isfinite(stored.grid.matrix).all() or np.linalg.det(stored.grid.matrix) == 0:
        raise FewsegError(f"{source} has a voxel size that is zero or undefined. Mend its header.")
    return stored


def read_stored(source: Source, label: bool) -> Stored:
    """The parts of a source put together, in this machine's byte order."""
    if len(source.paths) == 1 or source.parts == "dicom":
        stored = _read_part(source, label)
    else:
        stored = _read_part(Source(source.paths[:1]), label)
        try:
            check_size((len(source.paths), *stored.array.shape))
        except ValueError as error:
            raise FewsegError(f"Cannot read {source}: {error}") from None
        arrays = [stored.array]
        for path in source.paths[1:]:
            part = _read_part(Source((path,)), label)
            if (array := aligned(part.array, part.grid, stored.grid)) is None:
                raise FewsegError(
                    f"{path} ({part.grid}) is not on the grid of {source.paths[0].name} ({stored.grid}). "
                    f"Resample the {source.parts} of a case onto one grid."
                )
            arrays.append(array)
            if part.modality != stored.modality:
                stored = replace(stored, modality=None)
        array = np.concatenate(arrays, axis=int(source.parts == "slices"))
        stored = replace(stored, array=array, grid=replace(stored.grid, shape=array.shape[1:]))
    array, grid = stored.array, stored.grid
    array = array.astype(np.uint8 if array.dtype == bool else array.dtype.newbyteorder("="), copy=False)
    if source.spacing and not grid.oriented:
        grid = Grid.plain(grid.shape, source.spacing)
    return replace(stored, array=array, grid=grid)


def is_picture(source: Source) -> bool:
    return len(source.paths) == 1 and SUFFIXES.get(suffix_of(source.paths[0])) == "raster"


def read_scan(source: Readable) -> Scan:
    """Read a file, a DICOM folder, or one path per channel. NaN and infinite voxels take their channel's minimum."""
    source = as_source(source)
    stored = read_stored(source, label=False)
    array, repaired = stored.array, 0
    for channel in array if array.dtype.kind == "f" else ():
        if np.isfinite([channel.min(), channel.max()]).all():
            continue
        finite = np.isfinite(channel)
        if not finite.any():
            raise FewsegError(f"{source} holds only NaN or infinite values. Export it again.")
        channel[~finite] = channel.min(where=finite, initial=np.inf)
        repaired += channel.size - int(np.count_nonzero(finite))
    if len(array) == 1 and source.channels == 3 and is_picture(source):
        array = array.repeat(3, axis=0)
    if source.channels not in (None, len(array)):
        raise FewsegError(
            f"{source} has {len(array)} channel(s) where {source.channels} are expected. "
            "Give every channel, as NAME_0000, NAME_0001 and so on, and no others."
        )
    return Scan(array, stored.grid, stored.modality or source.modality, stored.patient, repaired)


def _series(folder: Path, files: list[Path], name: str) -> list[Input]:
    """An input for each DICOM series among the files of one folder."""
    try:
        groups = family(".dcm").series_in(files)
    except Exception:  # reading it will name the cause, without stopping the other scans
        return [Input(name, Source((folder,)))]
    found = []
    for number, group in enumerate(groups, 1):
        paths = tuple(Path(header.filename) for header in group)
        if len(paths) == 1 and (len(groups) > 1 or suffix_of(paths[0])):
            found.append(Input(stem_of(paths[0]), Source(paths)))
        else:
            found.append(Input(name if len(groups) == 1 else f"{name}_series{number}", Source(paths, "dicom")))
    return found


def list_scans(folder: Path, *, split_series: bool = False, _above: tuple[Path, ...] = ()) -> list[Input]:
    """Every scan under `folder`, with each channel file on its own. One in a subfolder is named `subfolder_name`.

    A subfolder of DICOM files is taken as one series without a look at its headers, unless `split_series`.
    """
    paths = entries(folder)
    found = []
    dicom = []
    for path in paths:
        if path.is_dir():
            if path.resolve() in _above:
                continue
            if not split_series and any(map(is_dicom, entries(path))):
                found.append(Input(path.name, Source((path,))))
                continue
            inner = list_scans(path, split_series=split_series, _above=(*_above, folder.resolve()))
            for item in inner:
                lone_series = len(inner) == 1 and (item.source.parts == "dicom" or item.source.paths[0].is_dir())
                name = item.name if item.name.startswith(path.name) else f"{path.name}_{item.name}"
                found.append(Input(path.name if lone_series else name, item.source))
        elif is_dicom(path):
            dicom.append(path)
        elif suffix_of(path):
            found.append(Input(stem_of(path), Source((path,))))
    return found + (_series(folder, dicom, folder.resolve().name) if dicom else [])


def join_channels(scans: Iterable[Input]) -> list[Input]:
    """Gather nnU-Net's NAME_0000, NAME_0001, ... of one folder into one input called NAME."""
    groups: dict[object, list[Input]] = {}
    for item in scans:
        match, path = _CHANNEL.fullmatch(item.name), item.source.paths[0]
        groups.setdefault((path.parent, match[1], suffix_of(path)) if match else item, []).append(item)
    joined = []
    for group in groups.values():
        group.sort(key=lambda item: item.name)
        if all(item.name.endswith(f"_{i:04d}") and len(item.source.paths) == 1 for i, item in enumerate(group)):
            joined.append(Input(group[0].name[:-5], Source(tuple(item.source.paths[0] for item in group))))
        else:
            joined += group
    return joined


def with_spacings(scans: Iterable[Input]) -> list[Input]:
    """Give HDF5 and npy files the spacing listed in a cases.csv beside them or one folder up."""
    listed = cache(lambda folder: listed_spacings(folder.parent) | listed_spacings(folder))

    def spaced(source: Source) -> Source:
        path = source.paths[0].absolute()
        bare = SUFFIXES.get(suffix_of(path)) == "arrays"
        return replace(source, spacing=listed(path.parent).get(stem_of(path))) if bare else source

    return [Input(item.name, spaced(item.source)) for item in scans]


def find_scans(paths: Iterable[Path | str], channels: int = 1) -> list[Input]:
    """The scans that `paths` name or hold, for a model of `channels` channels."""
    found: list[Input] = []
    loose: dict[Path, list[Path]] = {}
    for path in (Path(path).expanduser() for path in paths):
        if path.is_dir():
            if not (inside := list_scans(path, split_series=True)):
                raise FewsegError(f"{path} holds no scans. Known formats: DICOM, {', '.join(SUFFIXES)}.")
            found += inside
        elif not path.exists():
            raise FewsegError(f"{path} does not exist. Check the path.")
        elif is_dicom(path):
            loose.setdefault(path.parent, []).append(path)
        else:
            found.append(Input(stem_of(path), Source((path,))))
    for folder, files in loose.items():  # a shell's `series/*` is one volume, not many pictures
        found += _series(folder, files, folder.resolve().name if files[1:] else stem_of(files[0]))
    found = list({tuple(path.resolve() for path in item.source.paths): item for item in found}.values())
    found = join_channels(found) if channels > 1 else found
    return [Input(item.name, replace(item.source, channels=channels)) for item in with_spacings(found)]
