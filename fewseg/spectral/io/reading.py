"""From paths to bins and masks: which array of a file, which axis, in what order, and how large at most."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np

from fewseg.errors import FewsegError, unknown
from fewseg.files import require_paths
from fewseg.imaging.io.reading import entries, natural
from fewseg.spectral.bins import Bins
from fewseg.spectral.io.formats import READERS, Entry, reader_of
from fewseg.spectral.settings import SpectralSettings

MAX_BYTES = 8 * 2**30
Source = str | PathLike | Sequence[str | PathLike]


def paths_of(source: Source) -> list[Path]:
    """The files of `source`. Names that differ only in a number go in its order; others stay as they were given."""
    given = []
    for one in [source] if isinstance(source, str) or not isinstance(source, Iterable) else source:
        require_paths("For bins in memory, give one array with the bins first to `segment` or `run`.", bins=one)
        given.append(Path(one).expanduser())
    folder = given[0] if len(given) == 1 and given[0].is_dir() else None
    paths = (
        [path for path in entries(folder) if reader_of(path) and not re.match("readme|licen[cs]e", path.name, re.I)]
        if folder
        else given
    )
    if not paths:
        raise FewsegError(f"There are no bins in {folder or 'the empty list'}. Give files of type {' '.join(READERS)}.")
    if twice := [path for index, path in enumerate(paths) if path in paths[:index]]:
        raise FewsegError(f"{twice[0]} is given twice. Give each bin once.")
    paths = list(dict.fromkeys(map(_envi_header, paths)))
    if len({re.sub(r"\d+(\.\d+)?", "0", str(path).lower()) for path in paths}) == 1:
        return sorted(paths, key=lambda path: natural(str(path).lower()))
    if folder:
        names = ", ".join(path.name for path in paths[:12])
        raise FewsegError(
            f"{folder} holds more than one numbered series ({names}). Name the bins' files, lowest energy first."
        )
    return paths


def _envi_header(path: Path) -> Path:
    """ENVI's data file stands for its header."""
    headers = [] if reader_of(path) or not path.is_file() else [path.with_suffix(".hdr"), Path(f"{path}.hdr")]
    return next((header for header in headers if header.is_file()), path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FewsegError, ImportError):
        raise
    except Exception as error:  # each library has its own
        cause = " ".join(str(error).split()).rstrip(".?") or "it is damaged"
        mend = "" if ". " in cause else " Check the file, or export it again."  # ours say how to mend it
        raise FewsegError(f"Cannot read {path}: {cause}.{mend}") from None


def _entry(path: Path, variable: str | None, limit: int | None) -> Entry:
    """The one image in a file, or the one named by `variable` or as FILE:NAME, without its axes of length one."""
    name = None
    if not path.exists() and (split := re.fullmatch(r"(.+\.\w+):/?(.+)", str(path))):
        path, name = Path(split[1]), split[2]
    if not path.is_file():
        raise FewsegError(f"{path} is not a file. Check the path.")
    if not (reader := reader_of(path)):
        raise FewsegError(f"Cannot read {path}: its type is not one of {' '.join(READERS)}.")
    with _reading(path):
        found = reader(path, limit or MAX_BYTES)
    images = {key: entry for key, entry in found.items() if sum(size > 1 for size in entry.shape) > 1} or found
    if name is None and variable and "" not in found:
        name = variable.strip("/")
    if name is not None and name not in found:
        raise FewsegError(f"{path}: {unknown('variable', name, found)}")
    if name is None and len(images) != 1:
        listed = ", ".join(f"{key} {entry.shape}" for key, entry in images.items())
        advice = f"Name one with --variable, or as {path.name}:NAME." if images else "Save the image as a plain array."
        raise FewsegError(f"{path} holds {listed or 'no array of numbers'}. Which variable is meant? {advice}")
    entry = found[name] if name is not None else next(iter(images.values()))
    if entry.linked and limit:
        raise FewsegError(f"{path} keeps its data in other files. Save it as one file.")
    shape = tuple(size for size in entry.shape if size != 1)

    def load() -> np.ndarray:
        with _reading(path):
            return np.asarray(entry.load()).reshape(shape)

    return replace(entry, shape=shape, load=load)


def _check_size(what: object, parts: list[Entry], limit: int | None) -> int:
    size, most = sum(prod(part.shape) * max(part.itemsize, 4) for part in parts), limit or MAX_BYTES
    if size > most:
        raise FewsegError(
            f"{what} is too large: {size / 2**20:,.0f} MB unpacked, and the limit is {most / 2**20:,.0f} MB. "
            "Crop it, or split it and apply one fitted model to the parts."
        )
    return size


def _bin_axis(path: Path, entry: Entry, wanted: int | str | None, count: int | None) -> int | None:
    """The axis along which the bins lie, or None for one bin. `count` is their number, if that is known."""
    shape = entry.shape
    if wanted == "none" or (len(shape) == 2 and count in (None, 1)):
        if wanted is None and max(shape) >= 50 * min(shape):
            raise FewsegError(
                f"{path} is shaped {shape}, like a table of pixels by bins. Give the image's shape with "
                "--shape ROWS,COLUMNS, or --bin-axis none if this is the image."
            )
        return None
    if wanted is not None:
        axis = {"first": 0, "last": -1}[wanted] if isinstance(wanted, str) else wanted
        if not -len(shape) <= axis < len(shape):
            raise FewsegError(f"--bin-axis {wanted}: {path} is shaped {shape}. Axes are counted from 0.")
        return axis
    if entry.bin_axis is not None:
        return entry.bin_axis
    if count is not None and shape.count(count) == 1:
        return shape.index(count)
    if len(shape) >= 3:
        for axis, others in ((0, shape[1:]), (-1, shape[:-1])):
            size = shape[axis]
            few = 2 * size <= min(others) or (size <= 16 and size < min(others) and 2 * size <= shape[-1 - axis])
            if few or (len(others) == 2 and size != others[0] == others[1] >= 32):
                return axis
    raise FewsegError(f"{path} is shaped {shape}: which axis holds the bins? Give --bin-axis first, last or a number.")


def _folded(path: Path, table: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A table of pixels by bins as (bins, *shape). MATLAB counts pixels down the columns."""
    if prod(shape) not in table.shape or table.ndim > 2:
        raise FewsegError(f"{path} is shaped {table.shape}, with no axis of {prod(shape)} pixels. Check --shape.")
    table = np.atleast_2d(table if table.shape[-1] == prod(shape) else table.T)
    return table.reshape(len(table), *shape, order="F" if ".mat" in path.name.lower() else "C")


def _stack(paths: list[Path], parts: list[Entry], settings: SpectralSettings, count: int | None) -> np.ndarray:
    first = parts[0]
    if len(parts) == 1:
        if len(first.shape) < 2 and not (settings.shape and first.shape == (prod(settings.shape),)):
            return np.atleast_1d(first.load())  # an air scan of one number a bin
        if settings.shape:
            return _folded(paths[0], first.load(), settings.shape)
        axis = _bin_axis(paths[0], first, settings.bin_axis, count)
        return first.load()[None] if axis is None else np.moveaxis(first.load(), axis, 0)
    for path, part in zip(paths, parts, strict=True):
        if part.shape != first.shape:
            raise FewsegError(
                f"{path} is shaped {part.shape} but {paths[0]} {first.shape}. Give bins of one image only."
            )
    values = np.empty(0)
    for index, part in enumerate(parts):
        array = part.load()
        values = values if index else np.empty((len(parts), *first.shape), array.dtype)
        values = values.astype(np.result_type(values, array), copy=False)
        values[index] = array
    return values


def _bad_bins(parts: list[Entry]) -> set[int]:
    """Those of one stack, or of a file a bin."""
    return {index for index, part in enumerate(parts) if part.bad_bins} if parts[1:] else {*parts[0].bad_bins}


def _marked_alike(parts: list[Entry], mark: float | None) -> list[Entry]:
    """Where a file has another mark of no data than `mark`, which the image has for all, NaN takes its place."""

    def load(part: Entry) -> np.ndarray:
        stored = part.load()
        return np.where(stored == part.no_data, np.float32(np.nan), stored)

    return [part if part.no_data in (None, mark) else replace(part, load=partial(load, part)) for part in parts]


def load_bins(
    bins: Source, air: Source | None = None, settings: SpectralSettings | None = None, limit: int | None = None
) -> Bins:
    """Read a spectral image from files.

    Args:
        bins: One file a bin, a folder of them, or one stack.
        air: The air scan in the same form, if the bins are counts.
        settings: Says where the bins are in a file: `variable`, `bin_axis`, `shape` and `edges` count here.
        limit: The most bytes after decompression, air scan included. With a limit the files are taken to be a
            stranger's, and may not draw their data from other files.

    Returns:
        The image, for `run` or an estimator.

    Example:
        >>> fewseg.spectral.load_bins("counts.npy", air="air.npy").values.shape
        (5, 64, 96)
    """
    if isinstance(air, np.ndarray):
        raise FewsegError("Give the bins and the air scan both as paths or both as arrays.")
    settings = settings or SpectralSettings()
    paths, air_paths = paths_of(bins), paths_of(air) if air else []
    parts, air_parts = ([_entry(path, settings.variable, limit) for path in each] for each in (paths, air_paths))
    _check_size(paths[0], parts + air_parts, limit)
    count = len(settings.edges) - 1 if settings.edges and len(parts[0].shape) > 2 else None
    values = _stack(paths, _marked_alike(parts, parts[0].no_data), settings, count)
    try:
        flat = _stack(air_paths, _marked_alike(air_parts, None), settings, len(values)) if air else None
        image = Bins(values, flat, parts[0].no_data, parts[0].header)
        if not (bad := sorted(_bad_bins(parts) | _bad_bins(air_parts or parts))):
            return image
        if len(bad) == len(values):
            raise FewsegError("its header marks every band as bad. Mend its bbl.")
        return replace(image, values=np.delete(values, bad, 0), air=None if flat is None else np.delete(flat, bad, 0))
    except FewsegError as error:
        raise FewsegError(f"{paths[0]}: {error}") from None


def load_mask(source: str | PathLike | np.ndarray, shape: tuple[int, ...], limit: int | None = None) -> np.ndarray:
    """Read a truth or seed mask, and check that it lies on the image's grid.

    Args:
        source: A file or an array.
        shape: The image's shape, without its bins.
        limit: As for `load_bins`.

    Returns:
        Whole numbers of that shape. NaN becomes -1, which means "not labelled".

    Example:
        >>> int(fewseg.spectral.load_mask("mask.npy", (64, 96)).max())
        4
    """
    if isinstance(source, np.ndarray):
        mask, name = source, "The mask"
    else:
        require_paths("A NumPy array will do too.", mask=source)
        path = Path(source).expanduser()
        entry, name = _entry(_envi_header(path), None, limit), str(path)
        _check_size(path, [entry], limit)
        mask = entry.load()
        if mask.shape == (prod(shape),):
            mask = _folded(path, mask, shape)[0]
    if mask.squeeze().shape != tuple(size for size in shape if size > 1):
        raise FewsegError(f"{name} is shaped {mask.shape} but the image {shape}. Give a mask on the image's own grid.")
    if mask.dtype.kind == "f":
        mask = np.nan_to_num(mask, nan=-1, posinf=-1, neginf=-1)
    if mask.dtype.kind not in "biuf" or (mask.dtype.kind == "f" and (mask % 1).any()):
        raise FewsegError(f"{name} holds values that are not whole numbers. Give each region one number.")
    return mask.reshape(shape) if mask.dtype.kind in "iu" else mask.reshape(shape).astype(np.int32)
