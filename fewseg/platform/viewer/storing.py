"""Putting what a viewer sends into the data folder. Every label that was sent or replaced stays in its history."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from fewseg.errors import FewsegError
from fewseg.files import atomic, staging
from fewseg.imaging.data.inspection import label_voxels, voxel_digest
from fewseg.imaging.data.layouts.listing import Entry
from fewseg.imaging.data.own_output import OwnOutput
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.io.formats import SUFFIXES, compressed, family, suffix_of
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.io.sources import Source
from fewseg.imaging.io.writing import new_file, refuse_existing
from fewseg.platform.ui.uploads import Upload, read_upload, scan_on_disk
from fewseg.platform.viewer.contents import Contents, file_name
from fewseg.platform.viewer.legend import LabelParams, Legend
from fewseg.platform.viewer.showing import VOLUMES, shown_grid

HISTORY = ".label-history"
"""Hidden, so that no layout takes what it holds for cases."""


@dataclass(frozen=True)
class Drawing:
    """A label in the data set's values, on its scan's grid."""

    values: np.ndarray
    names: dict[int, str]
    drawn: set[int]


def keep_upload(contents: Contents, name: str, upload: Upload, params: str) -> Path:
    """Save a label as it came, before anything can go wrong with it. Returns its folder in the history."""
    history = contents.root / HISTORY
    folder = history / file_name(name) / f"{datetime.now():%Y-%m-%d_%H-%M-%S.%f}"
    contents.require_inside(folder)
    history.mkdir(mode=0o700, exist_ok=True)
    with atomic(folder) as draft:
        draft.mkdir()
        (draft / f"sent{suffix_of(Path(upload.name))}").write_bytes(upload.getvalue())
        (draft / "params.json").write_text(params, encoding="utf-8")
    return folder


def read_drawing(upload: Upload, params: LabelParams, grid: Grid, legend: Legend) -> Drawing:
    with scan_on_disk([upload], 1) as item:
        label = read_label(item.source, shown_grid(grid), drawn=False)
    drawn = set(label.values) - {0}
    changes, names = legend.translate(label.segments or params.names(drawn), drawn)
    wanted = [changes.get(value, 0) for value in label.values]
    values = np.zeros(grid.shape, np.result_type(*map(np.min_scalar_type, wanted)))
    for value in drawn:
        values[label.array == value] = changes[value]
    return Drawing(values, names, set(wanted) - {0})


def _files_to_keep(entry: Entry) -> list[Path]:
    """Of the label that `entry` has. One inside the scan's HDF5 file stays there, and yields to a file of its own."""
    paths = [path for path in (entry.label.paths if entry.label else ()) if path not in entry.image.paths]
    voxels = [compressed.locate(path).path for path in paths if suffix_of(path) in (".mhd", ".nhdr")]
    return [*paths, *(path for path in voxels if path not in paths and path.is_file())]


def store_label(contents: Contents, entry: Entry, scan: Scan, drawing: Drawing, history: Path) -> Path:
    """Make `drawing` the label of `entry`, and move the one that it had into `history`.

    Names must survive, so it is a Slicer segmentation or, for a NIfTI scan, a NIfTI with the scan's own header.
    """
    image, stem, earlier = entry.image.paths[0], contents.label_stem(entry), _files_to_keep(entry)
    like = image if SUFFIXES.get(suffix_of(image)) == "nifti" else None
    path = stem.with_name(stem.name + (suffix_of(image) if like else ".seg.nrrd"))
    contents.require_inside(path.parent, *(file.parent for file in earlier))
    if path not in earlier:
        refuse_existing(path)
    with staging(path.parent) as stage:
        draft = stage / path.name
        family(suffix_of(path)).write(draft, drawing.values[None], shown_grid(scan.grid), like, drawing.names)
        digests = label_voxels(drawing.values, scan.grid), voxel_digest(scan.array, scan.grid)
        if OwnOutput().made(Source((draft,)), digests[0], scan=digests[1]):
            raise FewsegError("It is the model's own prediction, unedited. Correct it to make it a label.")
        for file in earlier:
            (history / "replaced").mkdir(exist_ok=True)
            shutil.move(file, history / "replaced" / file.name)
        with new_file(path) as whole:
            draft.rename(whole)
    return path


def add_scan(contents: Contents, name: str, upload: Upload, reread: Callable[[], Contents]) -> str:
    """Make a case of an uploaded scan, unless the data set has that very scan under `name`. Returns the case's name."""
    suffix = suffix_of(Path(upload.name)).removeprefix(".seg")  # the extension has one suffix for scans and labels
    if suffix not in VOLUMES and SUFFIXES.get(suffix) != "raster":
        raise FewsegError(
            f"Upload a scan as one picture or as {', '.join(VOLUMES)}, and copy any other into the data folder. "
            'In the settings of the extension, switch off "Include DICOM files".'
        )
    entry = contents.find(name)
    scan = read_upload([upload], next((case.channels for case in contents.cases.values()), 1))
    if entry:
        own = read_scan(contents.image(entry))
        if voxel_digest(own.array, own.grid) != voxel_digest(scan.array, scan.grid):
            raise FewsegError(f"The data set has another scan called {entry.name}. Rename this one in the viewer.")
        return entry.name
    name = file_name(name)
    path = contents.image_folder() / f"{name}{suffix}"
    contents.require_inside(path.parent)
    with new_file(path) as draft:
        draft.write_bytes(upload.getvalue())
    after = reread()
    names = [{entry.name for entry in one.listing.cases} for one in (contents, after)]
    if names[1] != names[0] | {name}:
        path.unlink()
        reread()
        raise FewsegError(f"{path.name} would be taken for a label or a part of another scan. Rename it in the viewer.")
    return name
