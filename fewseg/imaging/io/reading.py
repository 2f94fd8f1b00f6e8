"""Reading a scan in any format as one kind of array."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.classes import segment_key, values_in
from fewseg.imaging.geometry import Grid, Scan, aligned
from fewseg.imaging.io.finding import find_scans
from fewseg.imaging.io.formats import FormatError, Stored, check_size, family, stem_of, suffix_of
from fewseg.imaging.io.formats.segments import flattened
from fewseg.imaging.io.sources import Input, Readable, Source, as_source, dicom_files, entries, is_picture, natural
from fewseg.imaging.naming import class_of_mask

__all__ = ["Input", "Source", "dicom_files", "entries", "find_scans", "natural", "read_scan", "read_stored"]


def _on_one_grid(path: Path, part: Stored, first: Path, grid: Grid) -> np.ndarray:
    if (array := aligned(part.array, part.grid, grid)) is None:
        raise FewsegError(
            f"{path} ({part.grid}) is not on the grid of {first.name} ({grid}). "
            "Resample the files of a case onto one grid."
        )
    return array


def _read_masks(folder: Path, paths: list[Path]) -> Stored:
    """A file for each class or stroke, as TotalSegmentator and Label Studio write them. Classes go by the alphabet."""
    stems = [stem_of(path).removeprefix(folder.name).strip(" _-.") or folder.name for path in paths]
    classes = [class_of_mask(stem, stems) for stem in stems]
    names = dict(enumerate(sorted(dict.fromkeys(classes), key=segment_key), 1))
    values = {name: value for value, name in names.items()}
    first = _read_part(Source((paths[0],), channels=1), label=True)
    if len(paths) == 1 and (first.segments or len(values_in(first.array)) > 2):  # a whole label map, however named
        return first

    def masks() -> Iterator[tuple[int, int, np.ndarray]]:
        for name, path in zip(classes, paths, strict=True):
            part = first if path == paths[0] else _read_part(Source((path,), channels=1), label=True)
            if len(part.array) > 1 or len(set(values_in(part.array)) - {0}) > 1:
                raise FormatError(
                    f"its files are taken for a class each, and {path.name} holds several. Keep it alone."
                )
            yield values[name], 0, _on_one_grid(path, part, paths[0], first.grid)[0] != 0

    return Stored(flattened(first.grid.shape, names, masks()), first.grid, segments=names)


def _read_strokes(source: Source) -> Stored:
    """One label map from several files that each hold a part of it."""
    whole = _read_part(Source(source.paths[:1], channels=1), label=True)
    array = whole.array
    for path in source.paths[1:]:
        part = _on_one_grid(path, _read_part(Source((path,), channels=1), label=True), source.paths[0], whole.grid)
        if len(values := set(values_in(array)) | set(values_in(part))) > 2 or whole.segments:
            raise FewsegError(
                f"{path} is taken for a further part of {source.paths[0].name}, but the two are not masks of one "
                f"class: they hold {len(values)} values. Merge them into one file, or remove one."
            )
        array = np.maximum(array, part)
    return replace(whole, array=array)


def _read_folder(source: Source, label: bool) -> Stored:
    files = dicom_files(source)
    masks = list(filter(suffix_of, entries(source.paths[0]))) if label and not files else []
    return _read_masks(source.paths[0], masks) if masks else family(".dcm").read_series(files, label)


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn whatever a format's library raises into a message."""
    try:
        yield
    except (ImportError, FewsegError):
        raise
    except FormatError as error:
        raise FewsegError(f"Cannot read {name}: {error}") from None
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        cause = re.sub(r"^(sitk::|ITK )ERROR: (\w+\(0x\w+\): )?", "", cause).rstrip(".")
        raise FewsegError(f"Cannot read {name}: {cause}. Check that it is whole, or export it again.") from None


def checked(stored: Stored, name: object) -> Stored:
    """`stored` in this machine's byte order, unless its values or its grid are unusable."""
    array = stored.array
    if array.dtype.kind not in "biuf":
        raise FewsegError(f"{name} holds {array.dtype} values. Save real numbers, such as the magnitude.")
    if not np.isfinite(stored.grid.matrix).all() or np.linalg.det(stored.grid.matrix) == 0:
        raise FewsegError(f"{name} has a voxel size that is zero or undefined. Mend its header.")
    dtype = np.uint8 if array.dtype == bool else array.dtype.newbyteorder("=")
    return replace(stored, array=array.astype(dtype, copy=False))


def _read_part(source: Source, label: bool) -> Stored:
    """One file or one DICOM series."""
    path = source.paths[0]
    if not path.exists():
        raise FewsegError(
            f"{path} {'is a link to nothing' if path.is_symlink() else 'does not exist'}. Check the path."
        )
    with reading(source):
        if source.parts == "dicom" or path.is_dir():
            stored = _read_folder(source, label)
        else:
            stored = family(suffix_of(path)).read(path, label, source.channels)
    return checked(stored, source)


def read_stored(source: Source, label: bool) -> Stored:
    """The parts of a source put together, in this machine's byte order."""
    if len(source.paths) == 1 or source.parts == "dicom":
        stored = _read_part(source, label)
    elif source.parts == "strokes":
        stored = _read_strokes(source)
    else:
        stored = _read_part(Source(source.paths[:1]), label)
        with reading(source):
            check_size((len(source.paths), *stored.array.shape))
        arrays = [stored.array]
        for path in source.paths[1:]:
            part = _read_part(Source((path,)), label)
            arrays.append(_on_one_grid(path, part, source.paths[0], stored.grid))
            if part.modality != stored.modality:
                stored = replace(stored, modality=None)
        array = np.concatenate(arrays, axis=int(source.parts == "slices"))
        stored = replace(stored, array=array, grid=replace(stored.grid, shape=array.shape[1:]))
    if source.spacing and not stored.grid.oriented:
        return replace(stored, grid=Grid.plain(stored.grid.shape, source.spacing))
    return stored


def as_scan(stored: Stored, name: object) -> Scan:
    """NaN and infinite voxels take their channel's minimum: in place, unless the array is read-only."""
    array, repaired = stored.array, 0
    for index in range(len(array)) if array.dtype.kind == "f" else ():
        if np.isfinite([array[index].min(), array[index].max()]).all():
            continue
        array = np.require(array, requirements="W")
        channel = array[index]
        finite = np.isfinite(channel)
        if not finite.any():
            raise FewsegError(f"{name} holds only NaN or infinite values. Export it again.")
        channel[~finite] = channel.min(where=finite, initial=np.inf)
        repaired += channel.size - int(np.count_nonzero(finite))
    return Scan(array, stored.grid, stored.modality, stored.patient, repaired, stored.turned)


def read_scan(source: Readable) -> Scan:
    """Read a file, a DICOM folder, or one path per channel."""
    source = as_source(source)
    scan = as_scan(read_stored(source, label=False), source)
    array = scan.array
    if len(array) == 1 and source.channels == 3 and is_picture(source):
        array = array.repeat(3, axis=0)
    if source.channels not in (None, len(array)):
        if source.channels == 1 and is_picture(source) and len(array) == 3:
            raise FewsegError(f"{source} is in colour, where a grey picture is expected. Save it as greyscale.")
        raise FewsegError(
            f"{source} has {len(array)} channel(s) where {source.channels} are expected. "
            "Give every channel, as NAME_0000, NAME_0001 and so on, and no others."
        )
    return replace(scan, array=array, modality=scan.modality or source.modality)
