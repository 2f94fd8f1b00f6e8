"""File formats. Each reader lists a file's arrays from its header alone, so that their size is checked first."""

import csv
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np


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


def _npy(path: Path, limit: int) -> dict[str, Entry]:
    array = np.lib.format.open_memmap(path, "r")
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


def _hdf5(path: Path, limit: int, matlab: bool = False) -> dict[str, Entry]:
    import h5py

    def load(name: str) -> np.ndarray:
        with h5py.File(path, locking=False) as file:
            return file[name][()].T if matlab else file[name][()]

    found = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and item.shape and not name.startswith("#"):
            shape, linked = item.shape[:: -1 if matlab else 1], bool(item.external or item.is_virtual)
            found[name] = Entry(shape, item.dtype.itemsize, partial(load, name), linked=linked)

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


def _tiff(path: Path, limit: int) -> dict[str, Entry]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        first = file.series[0]
        alike = [index for index, series in enumerate(file.series) if series.shape == first.shape]  # saved page by page
        shape, axes, itemsize = (len(alike), *first.shape), "I" + first.axes, first.dtype.itemsize
        mark = file.pages.first.tags.valueof("GDAL_NODATA")
    axes = "".join(axis for axis, size in zip(axes, shape, strict=True) if size > 1)

    def load() -> np.ndarray:
        with tifffile.TiffFile(path) as file:
            parts = [file.series[index].asarray() for index in alike]
        return parts[0] if len(parts) == 1 else np.stack(parts)

    # tifffile calls any axis of three or four "samples", so only a channel axis, or the pages of 2D images, are sure.
    axis = axes.index("C") if "C" in axes else 0 if axes == "IYX" else None
    return {"": Entry(shape, itemsize, load, axis, None if mark is None else float(mark))}


def _nifti(path: Path, limit: int) -> dict[str, Entry]:
    import nibabel

    image: Any = nibabel.load(path)
    stored = image.dataobj

    def load() -> np.ndarray:
        if (stored.slope, stored.inter) == (1, 0):
            return np.asarray(stored)
        values = np.multiply(stored.get_unscaled(), stored.slope, dtype=np.float32)
        values += stored.inter
        return values

    several = np.prod(stored.shape[3:]) > 1
    return {"": Entry(stored.shape, stored.dtype.itemsize, load, -1 if several else None, header=image.header)}


def _envi(path: Path, limit: int) -> dict[str, Entry]:
    from spectral.io import envi

    cube = envi.open(str(path.resolve()))
    if Path(cube.filename).stat().st_size < cube.offset + np.prod(cube.shape, dtype=float) * cube.sample_size:
        raise ValueError(f"{Path(cube.filename).name} is shorter than the header says")
    mark = cube.metadata.get("data ignore value")
    load = partial(cube.open_memmap, interleave="bip")
    return {"": Entry(cube.shape, cube.sample_size, load, -1, None if mark is None else float(mark))}


def _text(path: Path, limit: int) -> dict[str, Entry]:
    if path.stat().st_size > (most := min(limit, 2**26)):
        raise ValueError(f"a text file may have {most / 2**20:.0f} MB. Save it as TIFF or npy")
    lines = [line.strip("\r") for line in path.read_text("utf-8-sig").splitlines() if line.strip(" ,;\t")]
    if not lines:
        raise ValueError("it is empty")
    separator = next((mark for mark in ";\t," if mark in lines[-1]), None)
    rows = list(csv.reader(lines, delimiter=separator)) if separator else [line.split() for line in lines]
    if not any(row[-1].strip() for row in rows[1:] or rows):  # each line ends in a separator
        rows = [row[:-1] for row in rows]

    def numbers(row: list[str]) -> np.ndarray:
        cells = (re.sub(r"^(#?N/?A)?$", "nan", cell.strip(), flags=re.IGNORECASE) for cell in row)
        return np.array([cell.replace(",", ".", separator != ",") for cell in cells], float)

    def is_heading(row: list[str]) -> bool:
        words = [bool(re.match(r"\s*(?!nan|inf|#?N/?A\b)[^\d\s.,+-]", cell, re.I)) for cell in row if cell.strip()]
        return all(words) if len(row) == len(rows[-1]) else any(words) or not words

    while len(rows) > 1 and is_heading(rows[0]):
        del rows[0]
    if ragged := [number for number, row in enumerate(rows, 1) if len(row) != len(rows[0])]:
        raise ValueError(f"row {ragged[0]} has {len(rows[ragged[0] - 1])} values and the first has {len(rows[0])}")
    array = np.array([numbers(row) for row in rows])
    # pandas numbers the columns, and by default the rows too.
    if np.isnan(array[0, 0]) and np.array_equal(array[0, 1:], np.arange(array.shape[1] - 1)):
        array = array[1:, 1:]
    elif rows[0] == [str(number) for number in range(array.shape[1])]:
        array = array[1:]
    return {"": Entry(array.shape, 8, lambda: array)}


def _png(path: Path, limit: int) -> dict[str, Entry]:
    from PIL import Image

    from fewseg.imaging.formats import raster

    with Image.open(path) as picture:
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
