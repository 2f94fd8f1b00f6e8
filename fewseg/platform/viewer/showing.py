"""A scan as a file that the viewer places exactly as fewseg does, so that what is drawn on it lies right."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from fewseg.files import atomic, digest
from fewseg.imaging.geometry import Grid, Scan, share_a_header
from fewseg.imaging.io.formats import itk, suffix_of
from fewseg.imaging.io.sources import Source, stamp_of
from fewseg.platform.viewer.contents import file_name

VOLUMES = {".nii.gz": "NiftiImageIO", ".nii": "NiftiImageIO", ".nrrd": "NrrdImageIO", ".mha": "MetaImageIO"}
"""The formats that hold a whole volume in one file and that Slicer reads, each with its reader in ITK."""


def shown_grid(grid: Grid) -> Grid:
    """Where the viewer has the voxels. It gives every scan a place in the patient, even a photograph."""
    return grid if grid.oriented else Grid(grid.shape, grid.matrix)


def _opens_as_it_is(source: Source, scan: Scan) -> bool:
    """Slicer takes a single slice for one of a series, and some headers otherwise than fewseg does."""
    path, grid = source.paths[0], scan.grid
    if (
        suffix_of(path) in VOLUMES
        and len(source.paths) == len(scan.array) == 1
        and grid.oriented
        and min(grid.shape) > 1
    ):
        with suppress(RuntimeError, ValueError):  # ITK refuses a sheared NIfTI
            return share_a_header(itk.grid_by_itk(path, VOLUMES[suffix_of(path)]), Grid(grid.shape, grid.matrix))
    return False


def viewer_file(name: str, source: Source, scan: Scan, scratch: Path) -> Path:
    """The scan's own file, or else an NRRD under `scratch`: in colour if it is RGB, and else of its first channel."""
    if _opens_as_it_is(source, scan):
        return source.paths[0]
    path = scratch / digest(source, stamp_of(source)) / f"{file_name(name)}.nrrd"
    if not path.exists():
        array = scan.array if (len(scan.array), scan.array.dtype) == (3, np.uint8) else scan.array[:1]
        with atomic(path) as draft:
            itk.write(draft, array.astype(np.float32) if array.dtype == np.float16 else array, scan.grid, None, {})
    return path
