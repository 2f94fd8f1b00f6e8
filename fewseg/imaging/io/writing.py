"""Writing results on the grid, and in the format, of the scan that they belong to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fewseg.errors import FewsegError
from fewseg.files import atomic
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import family, stem_of, suffix_of
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.io.sources import Input

# Formats that cannot hold a label map, or a map of real numbers, and what stands in for them.
_FOR_LABELS = {"": ".nii.gz", ".dcm": ".nii.gz", ".jpg": ".png", ".jpeg": ".png", ".bmp": ".png"}
_FOR_MAPS = {".png": ".tif", ".seg.nrrd": ".nrrd"}


def refuse_existing(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise FewsegError(f"{path} already exists, and nothing is overwritten. Move it, or choose another folder.")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """`atomic`, for a file that must not exist yet; whatever is written beside the draft comes along."""
    refuse_existing(path)
    with atomic(path) as draft:
        yield draft
        files = list(draft.parent.iterdir())
        for file in files:
            refuse_existing(path.with_name(file.name))
        for file in set(files) - {draft}:  # the voxels of a .mhd or .nhdr header
            file.rename(path.with_name(file.name))


def _model_file(like: Input) -> Path | None:
    """The file whose header the outputs follow."""
    path = like.source.paths[0]
    return path if like.source.parts != "dicom" and suffix_of(path) not in _FOR_LABELS and not path.is_dir() else None


def output_path(like: Input, folder: Path | str, kind: str | None = None) -> Path:
    """Where the label map of `like` goes or, given a `kind` such as "probabilities", that map."""
    path = like.source.paths[0]
    suffix = path.name[len(stem_of(path)) :] if _model_file(like) else _FOR_LABELS.get(suffix_of(path), ".nii.gz")
    if kind:
        return Path(folder) / f"{like.name}_{kind}{_FOR_MAPS.get(suffix.lower(), suffix)}"
    return Path(folder) / f"{like.name}{suffix}"


def _write(
    array: np.ndarray, like: Input, path: Path, grid: Grid | None, segments: dict[int, str], mark: str = ""
) -> Path:
    grid = grid or read_scan(like.source).grid
    if array.shape[1:] != grid.shape:
        raise ValueError(f"an array of {array.shape[1:]} is not on the grid of {like.name}, {grid.shape}")
    with new_file(path) as draft:
        family(suffix_of(path)).write(draft, array, grid, _model_file(like), segments, mark)
    return path


def write_labels(
    values: np.ndarray,
    like: Input,
    folder: Path | str,
    grid: Grid | None = None,
    classes: ClassTable | None = None,
    mark: str = "",
) -> Path:
    """Write (z, y, x) label values. `grid` saves reading `like` again; `classes` names the segments.

    `mark`, a short ASCII text, goes into the file as it is.
    """
    path, names = output_path(like, folder), {}
    # Where the labels were matched by name, only names tell `evaluate` which value is which.
    if classes and (classes.segments or suffix_of(path).endswith((".nrrd", ".nhdr"))):
        names = dict(zip(classes.values[1:], classes.names[1:], strict=True))
    values = values.astype(np.min_scalar_type(int(values.max())), copy=False)
    return _write(values[None], like, path, grid, names, mark)


def write_maps(maps: np.ndarray, like: Input, folder: Path | str, kind: str, grid: Grid | None = None) -> Path:
    """Write real numbers, (z, y, x) or (K, z, y, x), as float32 in NAME_KIND."""
    path = output_path(like, folder, kind)
    if maps.dtype != np.float16 or ".nii" not in suffix_of(path):  # NIfTI widens one slice at a time
        maps = maps.astype(np.float32, copy=False)
    return _write(maps[None] if maps.ndim == 3 else maps, like, path, grid, {})
