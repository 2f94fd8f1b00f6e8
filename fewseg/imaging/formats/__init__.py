"""One module for each family of file formats, with a `read` and a `write`."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from fewseg.imaging.geometry import Grid, times

MAX_VOXELS = 2**31
voxel_limit = ContextVar("voxel_limit", default=MAX_VOXELS)  # lowered while an upload is read
_FAMILIES = {
    "nifti": (".nii.gz", ".nii"),
    "itk": (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd"),
    "arrays": (".h5", ".hdf5", ".npy"),
    "raster": (".png", ".tiff", ".tif", ".jpeg", ".jpg", ".bmp"),
    "dicom": (".dcm",),
}
SUFFIXES = {suffix: family for family, suffixes in _FAMILIES.items() for suffix in suffixes}


@dataclass(frozen=True)
class Stored:
    """What a file holds; `array` is (channels, z, y, x)."""

    array: np.ndarray
    grid: Grid
    modality: str | None = None
    patient: str | None = None
    segments: dict[int, str] = field(default_factory=dict)


def suffix_of(path: Path) -> str:
    """The known ending of the name, in lower case, or an empty string."""
    name = path.name.lower()
    return next((suffix for suffix in SUFFIXES if name.endswith(suffix)), "")


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


def family(suffix: str) -> ModuleType:
    """Imported only now, as each brings a large library. DICOM files often have no suffix."""
    return import_module(f"{__name__}.{SUFFIXES.get(suffix, 'dicom')}")


def check_size(shape: Sequence[int]) -> None:
    if not 0 < math.prod(int(size) for size in shape) <= voxel_limit.get():
        raise ValueError(
            f"its header gives {times(shape)} voxels, and a scan must have between 1 and {voxel_limit.get():,}. "
            "Crop it, or export it again if it is damaged."
        )


def check_fourth_axis(size: int, channels: int | None) -> None:
    """A fourth axis may be time, echoes or channels: it is read only if that many channels are expected."""
    if size not in (1, channels):
        other = f"if they are channels of one image, set data.channels={size}"
        mend = f"only {channels} can be used here" if channels else other
        raise ValueError(f"it is 4D, with {size} volumes. Save each time point as a file of its own; {mend}.")
