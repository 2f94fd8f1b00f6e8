"""NRRD, 3D Slicer segmentations and MetaImage, through SimpleITK."""

import math
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from fewseg.errors import FewsegError
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import (
    CUT_SHORT,
    MAX_VOXELS,
    FormatError,
    Stored,
    check_fourth_axis,
    check_size,
    compressed,
)
from fewseg.imaging.io.formats.segments import flattened
from fewseg.imaging.io.formats.text_headers import Statement, is_nrrd, restate, statement_of


def _reader(path: Path, kind: str = "") -> Any:
    if any("\ud800" <= letter <= "\udfff" for letter in str(path)):
        raise FormatError("its path is not UTF-8, which ITK needs. Rename the file or its folder.")
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(kind or ("NrrdImageIO" if is_nrrd(path) else "MetaImageIO"))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        if "Reason:" not in str(error):
            raise
        path.open("rb").close()  # ITK's reason is the process's last errno, such as "Success"; this gives a true one
        raise FormatError("its header is damaged or cut short. Copy or export it again.") from None
    return reader


def _voxels(path: Path, reader: Any) -> np.ndarray:
    if reader.GetImageIO() == "GDCMImageIO":
        return sitk.GetArrayFromImage(reader.Execute())
    place, components = compressed.locate(path), reader.GetNumberOfComponents()
    total = math.prod(reader.GetSize()) * components
    dtype = sitk.GetArrayViewFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
    if place.compressed:
        voxels = compressed.inflate(place, total, dtype)
        if components == 1:  # NRRD may keep components on any axis, which ITK sorts out
            return voxels
    try:
        return sitk.GetArrayFromImage(reader.Execute())
    except RuntimeError:  # of MetaImage, ITK says "No such file" whatever the cause
        missing = f"its voxels are in {place.path.name}, which is missing. Keep the two files together."
        raise FormatError(CUT_SHORT if place.path.is_file() else missing) from None


def _grid(header: Any, components: int, channels: int | None) -> Grid:
    """Of an image or a file's reader, unless its size is refused."""
    size = header.GetSize()
    check_size((*size, components))
    check_fourth_axis(math.prod(size[3:]), channels)
    axes = min(len(size), 3)
    affine = np.eye(4)
    affine[:axes, :axes] = (np.reshape(header.GetDirection(), (len(size), -1)) * header.GetSpacing())[:axes, :axes]
    affine[:axes, 3] = header.GetOrigin()[:axes]
    return Grid((*size, 1, 1)[2::-1], affine[:, [2, 1, 0, 3]])


def _channels_first(voxels: np.ndarray, grid: Grid, components: int) -> np.ndarray:
    return np.moveaxis(voxels.reshape(-1, *grid.shape, components), -1, 0).reshape(-1, *grid.shape)


def load(path: Path, channels: int | None, kind: str = "") -> tuple[np.ndarray, Grid, Any]:
    """The voxels, their grid, and the reader, which holds the header."""
    reader = _reader(path, kind)
    components = reader.GetNumberOfComponents()
    grid = _grid(reader, components, channels)
    return _channels_first(_voxels(path, reader), grid, components), grid, reader


def grid_by_itk(path: Path, kind: str = "") -> Grid:
    """Where programs built on ITK take a file's voxels to lie. NRRD and MetaImage need no `kind` of reader."""
    reader = _reader(path, kind)
    return _grid(reader, reader.GetNumberOfComponents(), None)


def from_image(image: Any, channels: int | None) -> Stored:
    """A SimpleITK image, as `read` gives its file. The array may be a read-only view, valid while `image` lives."""
    components = image.GetNumberOfComponentsPerPixel()
    grid = _grid(image, components, channels)
    keys = [key for axis in range(4) if image.HasMetaDataKey(key := f"NRRD_units[{axis}]")]
    if keys:  # of a file's units, ITK passes on only these
        grid = Statement(False, [*map(str, image.GetSpacing())], [*map(image.GetMetaData, keys)]).grid(grid)
    voxels = sitk.GetArrayViewFromImage(image)
    # ITK counts a complex number as two components, and NumPy as one.
    return Stored(_channels_first(voxels, grid, 1 if voxels.dtype.kind == "c" else components), grid)


def labels_like(image: Any, labels: np.ndarray) -> Any:
    """(z, y, x) `labels` as a SimpleITK image with the geometry of `image`, and none of its metadata."""
    dims = image.GetDimension()
    axes = min(dims, 3)
    result = sitk.GetImageFromArray(labels.reshape(labels.shape[-axes:]), isVector=False)
    result.SetSpacing(image.GetSpacing()[:axes])
    result.SetOrigin(image.GetOrigin()[:axes])
    result.SetDirection(np.reshape(image.GetDirection(), (dims, dims))[:axes, :axes].ravel().tolist())
    return result


def _from_layers(layers: np.ndarray, header: dict[str, str]) -> tuple[np.ndarray, dict[int, str]]:
    """Slicer's layers as one label map. Layers reuse values, so a value already taken is replaced."""
    names: dict[int, str] = {}
    places: dict[int, tuple[int, int | None]] = {}
    for number in takewhile(lambda number: f"Segment{number}_Name" in header, count()):
        if f"Segment{number}_LabelValue" in header:
            layer, stored = int(header.get(f"Segment{number}_Layer", 0)), int(header[f"Segment{number}_LabelValue"])
        else:  # before Slicer 4.11, each segment had a layer of its own
            layer, stored = number, None
        value = max(names) + 1 if (stored or number + 1) in names else stored or number + 1
        names[value], places[value] = header[f"Segment{number}_Name"], (layer, stored)
    if len(layers) == 1 and all(value == stored for value, (_, stored) in places.items()):
        return layers, names
    masks = ((value, 0, layers[at] == stored if stored else layers[at]) for value, (at, stored) in places.items())
    return flattened(layers.shape[1:], names, masks), names


def read(path: Path, label: bool, channels: int | None) -> Stored:
    array, raw, reader = load(path, channels)
    grid = statement_of(path).grid(raw)
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if key.startswith("Segment")}
    if "Segment0_Name" not in header:
        return Stored(array, grid)
    array, names = _from_layers(array, header)
    return Stored(array, grid, segments=names, covers="box")


def write(
    path: Path, array: np.ndarray, grid: Grid, like: Path | None, segments: dict[int, str], mark: str = ""
) -> None:
    axes = 3
    if like:  # in the scan's own unit, so that the two also lie on each other in programs that ignore it
        model = _reader(like)
        axes, grid = min(model.GetDimension(), 3), _grid(model, 1, math.prod(model.GetSize()[3:]))
    voxels = array if axes == 3 else array[:, 0]
    image = sitk.GetImageFromArray(np.moveaxis(voxels, 0, -1) if len(array) > 1 else voxels[0], len(array) > 1)
    steps = grid.matrix[:3, 2::-1][:axes, :axes]
    spacing = np.linalg.norm(steps, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    image.SetOrigin(grid.matrix[:axes, 3].tolist())
    for number, (value, name) in enumerate(segments.items()):
        fields = {"ID": f"Segment_{value}", "Name": " ".join(name.split()), "LabelValue": value, "Layer": 0}
        for key, text in fields.items():
            image.SetMetaData(f"Segment{number}_{key}", str(text))
    if mark:
        image.SetMetaData("fewseg", mark)
    written = path.with_suffix(path.suffix.lower())  # ITK knows its suffixes in lower case only
    try:
        sitk.WriteImage(image, str(written), useCompression=True, compressionLevel=1)
        if like:
            restate(written, statement_of(like), axes, len(array) > 1)
        if array.size <= MAX_VOXELS:
            load(written, len(array))  # ITK does not report every failed write.
    except (RuntimeError, ValueError, EOFError):
        raise FewsegError(f"{path.name} could not be written whole. Is the disk full?") from None
    written.rename(path)
