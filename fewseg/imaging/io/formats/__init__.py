"""One module for each family of file formats, with a `read` and a `write`."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np

from fewseg.imaging.geometry import Grid, times

MAX_VOXELS = 2**31
voxel_limit = ContextVar("voxel_limit", default=MAX_VOXELS)  # lowered while an upload is read
CHUNK = 1 << 20
SURPLUS = 1 << 24  # bytes allowed after the last voxel
TOO_LONG = "it holds far more than its header says. Export it again."
CUT_SHORT = "it ends before its last voxel. Copy or export it again."
_FAMILIES = {
    "nifti": (".nii.gz", ".nii"),
    "itk": (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd"),
    "arrays": (".h5", ".hdf5", ".npy"),
    "raster": (".png", ".tiff", ".tif", ".jpeg", ".jpg", ".bmp"),
    "dicom": (".seg.dcm", ".rtstruct.dcm", ".dcm"),
}
SUFFIXES = {suffix: family for family, suffixes in _FAMILIES.items() for suffix in suffixes}

Cover = Literal["all", "box", "slices"]
"""How much of its image a label file holds. The rest is background; "slices" need not be neighbours in the image."""


class FormatError(ValueError):
    """The cause and the mend, worded to follow "Cannot read FILE: "."""


@dataclass(frozen=True)
class Stored:
    """What a file holds; `array` is (channels, z, y, x)."""

    array: np.ndarray
    grid: Grid
    modality: str | None = None
    patient: str | None = None
    segments: dict[int, str] = field(default_factory=dict)
    covers: Cover = "all"
    palette: dict[int, int] = field(default_factory=dict)
    """The colour, as 0xRRGGBB, that each value of a palette mask is shown in."""
    turned: bool = False
    """Whether an EXIF tag has viewers show the picture turned or mirrored, with its width and height unchanged."""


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
        raise FormatError(
            f"its header gives {times(shape)} voxels, and a scan must have between 1 and {voxel_limit.get():,}. "
            "Crop it, or export it again if it is damaged."
        )


def fill(file: Any, array: np.ndarray) -> None:
    """Read `array` from a file or a gzip stream, and go on to its end, where gzip compares its checksum."""
    buffer = array.reshape(-1).view(np.uint8)
    if sum(file.readinto(buffer[start : start + CHUNK]) for start in range(0, len(buffer), CHUNK)) < len(buffer):
        raise FormatError(CUT_SHORT)
    if all(file.read(1 << 16) for _ in range(SURPLUS >> 16)):
        raise FormatError(TOO_LONG)


def check_fourth_axis(size: int, channels: int | None) -> None:
    """A fourth axis may be time, echoes or channels: it is read only if that many channels are expected."""
    if size not in (1, channels):
        other = f"if they are channels of one image, set data.channels={size}"
        mend = f"only {channels} can be used here" if channels else other
        raise FormatError(f"it is 4D, with {size} volumes. Save each time point as a file of its own; {mend}.")
