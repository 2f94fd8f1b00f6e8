"""NIfTI-1 and NIfTI-2. nibabel handles the header; the voxels go through ISA-L, which is several times zlib's speed."""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import FormatError, Stored, check_fourth_axis, check_size, fill

_RAS = np.diag([-1.0, -1, 1, 1])
_XYZ = [2, 1, 0, 3]
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres, microns
_HEADERS = {348: nibabel.Nifti1Header, 540: nibabel.Nifti2Header}
_NAMES = b"fewseg segments 1 "  # starts the comment that names the classes of a prediction
_SILENT = logging.Logger(__name__, logging.CRITICAL)
_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The header and the open file. Its first bytes say if it is compressed, as browsers unpack without renaming."""
    with path.open("rb") as raw, igzip.open(raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw as file:
        start = file.peek(4)[:4]
        if not (kind := _HEADERS.get(min(int.from_bytes(start, "little"), int.from_bytes(start, "big")))):
            raise FormatError("it does not start as a NIfTI file does. Copy or export it again.")
        header = kind.from_fileobj(file, check=False)
        sizes = header["pixdim"][1:4].copy()
        header.check_fix(_SILENT)
        header["pixdim"][1:4] = np.abs(sizes)  # nibabel would call a size of 0, which means unknown, 1
        yield header, file


def _grid(header: Any, shape: tuple[int, ...]) -> Grid:
    mm = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    sizes = header["pixdim"][3:0:-1]
    known = np.isfinite(sizes) & (sizes > 0) & [header["dim"][0] > 2, True, True]
    if not (header["sform_code"] or header["qform_code"]):
        untouched = not header["xyzt_units"] % 8 and (sizes == 1).all()
        return Grid.plain(shape, None if untouched else mm * sizes * known)
    if header["sform_code"]:
        stated = 3 if header["dim"][0] > 2 else 2
    else:
        stated = 3 if known.all() else 2 if known[1:].all() else 0
    header = header.copy()
    header["pixdim"][3:0:-1] = np.where(sizes > 0, sizes, 1)  # the stand-in of the programs that labels are drawn in
    to_patient = np.diag([mm, mm, mm, 1]) @ _RAS
    grid = Grid(shape, to_patient @ header.get_best_affine()[:, _XYZ], stated=stated)
    if header["sform_code"] and header["qform_code"]:
        with suppress(ValueError):  # not a rotation
            return grid.or_else(to_patient @ header.get_qform()[:, _XYZ])
    return grid


def _segments(header: Any) -> dict[int, str]:
    for text in (extension.content for extension in header.extensions):
        if text.startswith(_NAMES):
            return {int(value): str(name) for value, name in json.loads(text.removeprefix(_NAMES)).items()}
    return {}


def _shape(size: tuple[int, ...], channels: int | None) -> tuple[int, ...]:
    """(volumes, z, y, x) for a NIfTI's own (x, y, z, ...)."""
    check_size(size)
    volumes = math.prod(size[3:])
    if size[3:4] != (1,):  # NIfTI keeps the components of a vector on the fifth axis
        check_fourth_axis(volumes, channels)
    return volumes, *(*size, 1, 1)[2::-1]


def _stored(array: np.ndarray, header: Any, slope: float | None, intercept: float | None) -> Stored:
    if array.dtype.names:
        array = np.concatenate([array[colour] for colour in "RGB"])
    elif slope is not None and (slope, intercept) != (1, 0):
        array = np.multiply(array, slope, dtype=np.float32)
        array += intercept
    return Stored(array, _grid(header, array.shape[1:]), segments=_segments(header))


def read(path: Path, label: bool, channels: int | None) -> Stored:
    with _opened(path) as (header, file):
        array = np.empty(_shape(header.get_data_shape(), channels), header.get_data_dtype())
        file.seek(header.get_data_offset() or header.single_vox_offset)
        fill(file, array)
    return _stored(array, header, *header.get_slope_inter())


def _header_of(image: Any) -> Any:
    """The NIfTI header that `image` would be saved with. Its own may lag behind its affine."""
    kind = type(image) if isinstance(image, nibabel.Nifti1Pair) else nibabel.Nifti1Image
    header = kind.from_image(image).header
    if not header["sform_code"] and (name := image.get_filename()):
        with suppress(OSError, FormatError), _opened(Path(name)) as (stored, _):  # loading turned each size of 0 into 1
            header["pixdim"][(stored["pixdim"] == 0) & (header["pixdim"] == 1)] = 0
    return header


def from_image(image: Any, channels: int | None) -> Stored:
    """A nibabel image, as `read` gives its file. The array is read-only."""
    shape, voxels = _shape(image.shape, channels), image.dataobj
    scaling = image.header.get_slope_inter() if isinstance(image, nibabel.Nifti1Pair) else (None, None)
    # Loading moves the scaling into the proxy, which would apply it with other rounding than `read`.
    if scaling[0] is None and type(voxels) is ArrayProxy:
        voxels, scaling = voxels.get_unscaled(), (voxels.slope, voxels.inter)
    array = np.asarray(voxels).T.reshape(shape)
    array.flags.writeable = False
    return _stored(array, _header_of(image), *scaling)


def _header_like(model: Any, shape: tuple[int, ...]) -> Any:
    """A header for an array of `shape`, (volumes, z, y, x), on the grid of the header `model`.

    Copied field by field: readers differ on qform and sform, and the other fields may name the patient.
    """
    header, size = type(model)(), shape[:0:-1]
    header.set_data_shape(size[: len(model.get_data_shape())] if shape[0] == 1 else (*size, shape[0]))
    for key in _GEOMETRY:
        header[key] = model[key]
    return header


def labels_like(image: Any, labels: np.ndarray) -> Any:
    """(z, y, x) `labels` as a nibabel image of the class and geometry of `image`."""
    voxels = labels.T.reshape(image.shape[:3])
    if not isinstance(image, nibabel.Nifti1Pair):
        # The older formats have no unsigned type but the byte.
        return type(image)(voxels if voxels.dtype == np.uint8 else voxels.astype(np.int32), image.affine)
    header = _header_like(_header_of(image), (1, *labels.shape))
    header.set_data_dtype(labels.dtype)
    return type(image)(voxels, image.affine, header)


def write(
    path: Path, array: np.ndarray, grid: Grid, like: Path | None, segments: dict[int, str], mark: str = ""
) -> None:
    if like:
        with _opened(like) as (model, _):
            header = _header_like(model, array.shape)
    else:
        header = nibabel.Nifti1Header()
        header.set_data_shape(array.shape[:0:-1] if len(array) == 1 else array.shape[::-1])
        header.set_xyzt_units("mm")
        header.set_qform(_RAS @ grid.matrix[:, _XYZ], int(grid.oriented))
        header.set_sform(_RAS @ grid.matrix[:, _XYZ], int(grid.oriented))
        if not grid.spacing:
            header["pixdim"][3:0:-1] = [size or 0 for size in grid.sizes]
    dtype = np.float32 if array.dtype == np.float16 else array.dtype  # NIfTI has no half precision
    header.set_data_dtype(dtype)
    header["descrip"] = mark
    if segments:
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", _NAMES + json.dumps(segments).encode()))
    with igzip.open(path, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        header.write_to(file)
        for volume in array:
            for plane in volume:
                file.write(plane.astype(dtype, copy=False).tobytes())
