"""NIfTI-1 and NIfTI-2. nibabel handles the header; the voxels go through ISA-L, which is several times zlib's speed."""

import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip

from fewseg.imaging.formats import Stored, check_fourth_axis, check_size
from fewseg.imaging.geometry import Grid

_RAS = np.diag([-1.0, -1, 1, 1])
_XYZ = [2, 1, 0, 3]
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres, microns
_CHUNK = 1 << 22
_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def _open(path: Path, mode: str) -> Any:
    return igzip.open(path, mode, compresslevel=1) if path.suffix.lower() == ".gz" else path.open(mode)


def _grid(image: Any, shape: tuple[int, ...]) -> Grid:
    header = image.header
    mm = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    if header["sform_code"] or header["qform_code"]:
        return Grid(shape, np.diag([mm, mm, mm, 1]) @ _RAS @ image.affine[:, _XYZ])
    return Grid.plain(shape, mm * np.where(header["pixdim"] > 0, header["pixdim"], 1)[3:0:-1])


def read(path: Path, label: bool, channels: int | None) -> Stored:
    image: Any = nibabel.load(path)
    stored = image.dataobj
    check_size(stored.shape)
    shape = (*stored.shape, 1, 1)[2::-1]
    volumes = math.prod(stored.shape[3:])
    if stored.shape[3:4] != (1,):  # NIfTI keeps the components of a vector on the fifth axis
        check_fourth_axis(volumes, channels)
    array = np.empty((volumes, *shape), stored.dtype)
    buffer = array.reshape(-1).view(np.uint8)
    with _open(path, "rb") as file:
        file.seek(stored.offset)
        filled = sum(file.readinto(buffer[start : start + _CHUNK]) for start in range(0, len(buffer), _CHUNK))
        file.read(1)  # reaching the end checks gzip's checksum
    if filled < len(buffer):
        raise ValueError("it ends before its last voxel. Copy or export it again.")
    if array.dtype.names:
        array = np.concatenate([array[colour] for colour in "RGB"])
    elif (stored.slope, stored.inter) != (1, 0):
        array = np.multiply(array, stored.slope, dtype=np.float32)
        array += stored.inter
    return Stored(array, _grid(image, shape))


def write(path: Path, array: np.ndarray, grid: Grid, like: Path | None, segments: dict[int, str]) -> None:
    shape = array.shape[:0:-1]
    if like:  # Copied field by field: readers differ on qform and sform, and the other fields may name the patient.
        model: Any = nibabel.load(like).header
        header = type(model)()
        header.set_data_shape(shape[: len(model.get_data_shape())] if len(array) == 1 else (*shape, len(array)))
        for key in _GEOMETRY:
            header[key] = model[key]
    else:
        header = nibabel.Nifti1Header()
        header.set_data_shape(shape if len(array) == 1 else (*shape, len(array)))
        header.set_xyzt_units("mm")
        header.set_qform(_RAS @ grid.matrix[:, _XYZ], int(grid.oriented))
        header.set_sform(_RAS @ grid.matrix[:, _XYZ], int(grid.oriented))
    dtype = np.float32 if array.dtype == np.float16 else array.dtype  # NIfTI has no half precision
    header.set_data_dtype(dtype)
    with _open(path, "wb") as file:
        header.write_to(file)
        for volume in array:
            for plane in volume:
                file.write(plane.astype(dtype, copy=False).tobytes())
