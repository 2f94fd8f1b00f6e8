"""File formats. Each reader lists a file's arrays from its header alone, so that their size is checked first."""

import logging
import re
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from fewseg.spectral.io.text import read_matrix


@dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]
    itemsize: int
    load: Callable[[], np.ndarray]
    bin_axis: int | None = None
    """Where the file itself says that the bins lie."""
    no_data: float | None = None
    header: Any = None
    linked: bool = False
    """Whether the data lie in other files that this one names."""
    bad_bins: tuple[int, ...] = ()
    """The bins that the file marks as unusable."""


def _calibrated(entry: Entry, gain: Any, offset: Any) -> Entry:
    """`entry` in the unit that its file states. The mark of no data is a stored value, so it becomes NaN first."""
    if np.all(gain == 1) and np.all(offset == 0):
        return entry

    def load() -> np.ndarray:
        stored = entry.load()
        values = stored * np.float32(gain) + np.float32(offset)
        if entry.no_data is not None:
            values[stored == entry.no_data] = np.nan
        return values

    return replace(entry, load=load, no_data=None)


def _npy(path: Path, limit: int) -> dict[str, Entry]:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError("it is shorter than its header says" if "mmap length" in str(error) else error) from None
    return {"": Entry(array.shape, array.itemsize, lambda: np.asarray(array))}


def _npz(path: Path, limit: int) -> dict[str, Entry]:
    def load(name: str) -> np.ndarray:
        with np.load(path) as file:
            return file[name]

    found, npy = {}, np.lib.format
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
                shape, _, dtype = header(member)
            if dtype.kind in "biuf":
                found[name.removesuffix(".npy")] = Entry(shape, dtype.itemsize, partial(load, name))
    return found


def _number(attributes: Any, key: str) -> float | None:
    value = np.asarray(attributes.get(key))
    return float(value.item()) if value.size == 1 and value.dtype.kind in "iuf" else None


def _hdf5(path: Path, limit: int, matlab: bool = False) -> dict[str, Entry]:
    import h5py

    def load(name: str) -> np.ndarray:
        with h5py.File(path, locking=False) as file:
            return file[name][()].T if matlab else file[name][()]

    found = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and item.shape and not name.startswith("#"):
            shape, linked = item.shape[:: -1 if matlab else 1], bool(item.external or item.is_virtual)
            mark, gain, offset = (_number(item.attrs, key) for key in ("_FillValue", "scale_factor", "add_offset"))
            entry = Entry(shape, item.dtype.itemsize, partial(load, name), no_data=mark, linked=linked)
            found[name] = _calibrated(entry, gain or 1, offset or 0)

    with h5py.File(path, locking=False) as file:
        file.visititems(note)
    return found


def _mat(path: Path, limit: int) -> dict[str, Entry]:
    from scipy.io import loadmat, matlab, whosmat

    if matlab.matfile_version(path)[0] == 2:
        return _hdf5(path, limit, matlab=True)

    def load(name: str) -> np.ndarray:
        return loadmat(path, variable_names=[name])[name]

    return {
        name: Entry(shape, 8 if kind in ("double", "int64", "uint64") else 4, partial(load, name))
        for name, shape, kind in whosmat(path)
        if re.fullmatch(r"double|single|logical|u?int\d+", kind)
    }


@contextmanager
def _whole_tiff(path: Path) -> Iterator[Any]:
    """tifffile only logs a stack that is cut short, and goes on with the pages that it found."""
    import tifffile

    faults, reader = [], threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        grave = record.levelno >= logging.ERROR or "corrupted" in message
        if record.thread == reader and grave and "TiffTag" not in message:  # many a sound file has one bad tag
            faults.append(message)
        return record.thread != reader

    tifffile.logger().addFilter(note)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    finally:
        tifffile.logger().removeFilter(note)
        if faults:
            raise ValueError(f"it is cut short or damaged ({faults[0].rpartition('> ')[2]})")


def _tiff(path: Path, limit: int) -> dict[str, Entry]:
    with _whole_tiff(path) as file:
        first = file.series[0]
        alike = [index for index, series in enumerate(file.series) if series.shape == first.shape]  # saved page by page
        if odd := [one for one in file.series if one.shape != first.shape and not one.keyframe.is_reduced]:
            raise ValueError(f"it holds images shaped {first.shape} and {odd[0].shape}. Save the bins by themselves")
        shape, axes, itemsize = (len(alike), *first.shape), "I" + first.axes, first.dtype.itemsize
        mark = file.pages.first.tags.valueof("GDAL_NODATA")
    axes = "".join(axis for axis, size in zip(axes, shape, strict=True) if size > 1)

    def load() -> np.ndarray:
        with _whole_tiff(path) as file:
            parts = [file.series[index].asarray() for index in alike]
        return parts[0] if len(parts) == 1 else np.stack(parts)

    # tifffile calls any axis of three or four "samples", so only a channel axis, or the pages of 2D images, are sure.
    axis = axes.index("C") if "C" in axes else 0 if axes == "IYX" else None
    return {"": Entry(shape, itemsize, load, axis, None if mark is None else float(mark))}


def _nifti(path: Path, limit: int) -> dict[str, Entry]:
    import nibabel

    from fewseg.imaging.io.formats import nifti

    header: Any = nibabel.load(path).header
    shape, itemsize = header.get_data_shape(), header.get_data_dtype().itemsize
    bins = prod(shape[3:])

    def load() -> np.ndarray:
        return nifti.read(path, False, bins).array.T

    return {"": Entry(shape, itemsize, load, -1 if bins > 1 else None, header=header)}


def _envi(path: Path, limit: int) -> dict[str, Entry]:
    from spectral.io import envi

    cube = envi.open(str(path.resolve()))
    if Path(cube.filename).stat().st_size < cube.offset + np.prod(cube.shape, dtype=float) * cube.sample_size:
        raise ValueError(f"{Path(cube.filename).name} is shorter than the header says")

    def of_bands(key: str, default: float) -> np.ndarray:
        values = np.array(cube.metadata.get(key, [default] * cube.nbands), float).ravel()
        if len(values) != cube.nbands:
            raise ValueError(f"its {key} has {len(values)} entries for {cube.nbands} bands. Mend the header")
        return values

    mark, bad = cube.metadata.get("data ignore value"), tuple(np.flatnonzero(of_bands("bbl", 1) == 0).tolist())
    load = partial(cube.open_memmap, interleave="bip")
    entry = Entry(cube.shape, cube.sample_size, load, -1, None if mark is None else float(mark), bad_bins=bad)
    gain, offset = of_bands("data gain values", 1), of_bands("data offset values", 0)
    # A reflectance scale factor is left: it is the same for every band, and stored models were fitted without it.
    return {"": _calibrated(entry, gain, offset)}


def _text(path: Path, limit: int) -> dict[str, Entry]:
    if path.stat().st_size > (most := min(limit, 2**26)):
        raise ValueError(f"a text file may have {most / 2**20:.0f} MB. Save it as TIFF or npy")
    array = read_matrix(path)
    return {"": Entry(array.shape, 8, lambda: array)}


def _png(path: Path, limit: int) -> dict[str, Entry]:
    from fewseg.imaging.io.formats import raster

    with raster.open_picture(path) as picture:
        shape = picture.size[::-1]
    return {"": Entry(shape, 4, lambda: raster.read(path, True, None).array[0, 0])}


READERS = {
    ".npy": _npy,
    ".npz": _npz,
    ".mat": _mat,
    ".hdr": _envi,
    ".png": _png,
    **dict.fromkeys((".tif", ".tiff"), _tiff),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".nxs"), _hdf5),
    **dict.fromkeys((".nii", ".nii.gz"), _nifti),
    **dict.fromkeys((".csv", ".tsv", ".txt"), _text),
}


def reader_of(path: Path) -> Callable[[Path, int], dict[str, Entry]] | None:
    return next((reader for suffix, reader in READERS.items() if path.name.lower().endswith(suffix)), None)
