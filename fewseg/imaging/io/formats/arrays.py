"""HDF5 and npy: bare arrays, (y, x) or (z, y, x), with channels first."""

import io
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fewseg.files import save_array
from fewseg.imaging.geometry import Grid, times
from fewseg.imaging.io.formats import FormatError, Stored, check_fourth_axis, check_size


def has_label(path: Path) -> bool:
    """Whether an HDF5 file holds a label beside its image; the label is not read."""
    with h5py.File(path, locking=False) as file:
        return "label" in file


def _pick(file: h5py.File, key: str) -> Any:
    if key in file:
        return file[key]
    if len(file) == 1 and not {"image", "label"} & set(file):
        return next(iter(file.values()))
    raise FormatError(f"it has no array named {key!r}, only {sorted(file)}. Store the {key} under that name.")


def shaped(stored: Any, channels: int | None) -> np.ndarray:
    shape = stored.shape
    check_size(shape)
    if not 2 <= len(shape) <= 4:
        raise FormatError(f"it has {len(shape)} axes. Save it as (y, x), (z, y, x) or (channels, z, y, x).")
    if len(shape) == 4:
        check_fourth_axis(shape[0], channels)
    if len(shape) == 3 and shape[2] == 3 and min(shape[:2]) >= 32 and channels is None:
        raise FormatError(
            f"its shape, {times(shape)}, may be a colour picture or a volume. "
            "Set data.channels=3 for the first, or data.channels=1 for the second."
        )
    array = np.array(stored)
    if len(shape) == 3 and channels != 1 and channels in (shape[0], shape[2]):
        return np.moveaxis(array, 0 if shape[0] == channels else 2, 0)[:, None]
    return array.reshape((1, 1, *shape)[-4:])


def _spacing(attributes: dict[str, Any]) -> list[float | None] | None:
    """From the attributes whose unit and order are settled: ours, and that of Fiji and ilastik."""
    for name, mm in (("spacing_zyx", 1), ("element_size_um", 1e-3)):
        if name in attributes:
            return [None, *(mm * np.asarray(attributes[name], float))][-3:]
    return None


def read(path: Path, label: bool, channels: int | None) -> Stored:
    if path.suffix.lower() == ".npy":
        array, spacing = shaped(np.lib.format.open_memmap(path, "r"), channels), None
    else:
        with h5py.File(path, locking=False) as file:
            stored = _pick(file, "label" if label else "image")
            array, spacing = shaped(stored, channels), _spacing({**file.attrs, **stored.attrs})
    return Stored(array, Grid.plain(array.shape[1:], spacing))


def write(
    path: Path, array: np.ndarray, grid: Grid, like: Path | None, segments: dict[int, str], mark: str = ""
) -> None:
    if len(array) == 1:
        array = array[0, 0] if grid.shape[0] == 1 and not (like and _keeps_lone_axis(like)) else array[0]
    if path.suffix.lower() == ".npy":
        save_array(path, array)
        with path.open("a") as end:  # NumPy reads no further than the voxels
            end.write(mark)
        return
    content = io.BytesIO()  # On a full disk, HDF5 would crash the process.
    with h5py.File(content, "w") as file:
        if mark:
            file.attrs["origin"] = np.bytes_(mark)
        file.create_dataset("image" if array.dtype.kind == "f" else "label", data=array, compression=1)
        if any(grid.sizes):
            file.attrs["spacing_zyx"] = grid.spacing or [size or 0 for size in grid.sizes]
    path.write_bytes(content.getbuffer())


def _keeps_lone_axis(path: Path) -> bool:
    if path.suffix.lower() == ".npy":
        return np.lib.format.open_memmap(path, "r").shape[-3:-2] == (1,)
    with h5py.File(path, locking=False) as file:
        return _pick(file, "image").shape[-3:-2] == (1,)
