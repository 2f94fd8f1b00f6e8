"""NRRD, 3D Slicer segmentations and MetaImage, through SimpleITK."""

from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from fewseg.imaging.classes import values_in
from fewseg.imaging.formats import Stored, check_fourth_axis, check_size
from fewseg.imaging.geometry import Grid


def load(path: Path, channels: int | None, kind: str = "") -> tuple[np.ndarray, Grid, Any]:
    """The voxels, their grid, and the reader, which holds the header."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(kind)
    reader.ReadImageInformation()
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    check_size((*size, components))
    check_fourth_axis(int(np.prod(size[3:])), channels)
    shape = (*size, 1, 1)[2::-1]
    voxels = sitk.GetArrayFromImage(reader.Execute()).reshape(-1, *shape, components)
    axes = min(len(size), 3)
    affine = np.eye(4)
    affine[:axes, :axes] = (np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing())[:axes, :axes]
    affine[:axes, 3] = reader.GetOrigin()[:axes]
    return np.moveaxis(voxels, -1, 0).reshape(-1, *shape), Grid(shape, affine[:, [2, 1, 0, 3]]), reader


def _flatten_segments(layers: np.ndarray, header: dict[str, str]) -> tuple[np.ndarray, dict[int, str]]:
    """Slicer's layers as one label map. Layers reuse values, so a value already taken is replaced."""
    flat = np.zeros(layers.shape[1:], np.int32)
    names: dict[int, str] = {}
    for number in takewhile(lambda number: f"Segment{number}_Name" in header, count()):
        name = header[f"Segment{number}_Name"]
        if f"Segment{number}_LabelValue" in header:
            value = int(header[f"Segment{number}_LabelValue"])
            mask = layers[int(header.get(f"Segment{number}_Layer", 0))] == value
        else:  # before Slicer 4.11, each segment had a layer of its own
            value, mask = number + 1, layers[number] != 0
        if shared := np.count_nonzero(under := flat[mask]):
            others = ", ".join(repr(names[other]) for other in values_in(under) if other)
            raise ValueError(
                f"its segment {name!r} overlaps {others} in {shared:,} voxels, and a voxel can have one class only. "
                "Subtract one from the other in 3D Slicer (Segment Editor, Logical operators)."
            )
        value = max(names) + 1 if value in names else value
        flat[mask], names[value] = value, name
    return flat[None], names


def read(path: Path, label: bool, channels: int | None) -> Stored:
    array, grid, reader = load(path, channels)
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if key.startswith("Segment")}
    if "Segment0_Name" not in header:
        return Stored(array, grid)
    array, names = _flatten_segments(array, header)
    return Stored(array, grid, segments=names)


def write(path: Path, array: np.ndarray, grid: Grid, like: Path | None, segments: dict[int, str]) -> None:
    axes = 3
    if like:
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(like))
        reader.ReadImageInformation()
        axes = min(reader.GetDimension(), 3)
    voxels = array if axes == 3 else array[:, 0]
    image = sitk.GetImageFromArray(np.moveaxis(voxels, 0, -1) if len(array) > 1 else voxels[0], len(array) > 1)
    steps = grid.matrix[:3, 2::-1][:axes, :axes]
    spacing = np.linalg.norm(steps, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((steps / spacing).ravel().tolist())
    image.SetOrigin(grid.matrix[:axes, 3].tolist())
    if path.suffix.lower() in (".nrrd", ".nhdr"):
        for number, (value, name) in enumerate(segments.items()):
            fields = {"ID": f"Segment_{value}", "Name": " ".join(name.split()), "LabelValue": value, "Layer": 0}
            for key, text in fields.items():
                image.SetMetaData(f"Segment{number}_{key}", str(text))
    written = path.with_suffix(path.suffix.lower())  # ITK knows its suffixes in lower case only
    sitk.WriteImage(image, str(written), useCompression=True, compressionLevel=1)
    written.rename(path)
