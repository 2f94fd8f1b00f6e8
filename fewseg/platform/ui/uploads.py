"""Files that a visitor sends. They are on disk only while they are read, in a folder of their own."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import Protocol

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.data.inspection import voxel_digest
from fewseg.imaging.data.learnt import Learnt
from fewseg.imaging.data.own_output import note, origin_of
from fewseg.imaging.geometry import Scan
from fewseg.imaging.io import formats
from fewseg.imaging.io.reading import Input, find_scans, read_scan
from fewseg.imaging.io.writing import write_labels
from fewseg.spectral.bins import Bins
from fewseg.spectral.io.reading import load_bins, load_mask, paths_of
from fewseg.spectral.settings import SpectralSettings

MAX_MB = 500
"""Of the files sent together; for spectral bins also after decompression."""
MAX_VOXELS = 512 * 512 * 1024


class Upload(Protocol):
    name: str

    def getvalue(self) -> bytes: ...


@dataclass(frozen=True)
class SpectralInput:
    bins: Bins
    truth: np.ndarray | None
    names: list[str]
    """The bins' files, in the order in which they were read."""
    air_names: list[str]
    truth_name: str | None
    synthetic: bool = False


@contextmanager
def on_disk(*groups: Sequence[Upload]) -> Iterator[list[list[Path]]]:
    """The paths of each group of files. Messages raised within name a file as its sender knows it."""
    size = sum(len(file.getvalue()) for files in groups for file in files) / 2**20
    if size > MAX_MB:
        raise FewsegError(f"These files have {size:,.0f} MB, and the limit is {MAX_MB} MB. Use the command line.")
    with tempfile.TemporaryDirectory(prefix="upload-") as root:
        try:
            yield [_saved(files, Path(root, str(number), "upload")) for number, files in enumerate(groups)]
        except (FewsegError, OSError) as error:
            inside = re.sub(rf"[^\s'\"]*{Path(root).name}[/\\]\d+[/\\](upload[/\\])?", "", str(error))
            raise FewsegError(inside) from None


def _saved(files: Sequence[Upload], folder: Path) -> list[Path]:
    folder.mkdir(parents=True)
    paths = [folder / (PureWindowsPath(file.name.replace("\0", "")).name.lstrip(".") or "file") for file in files]
    for file, path in zip(files, paths, strict=True):
        if path.exists():
            raise FewsegError(f"{path.name} was sent twice. Remove one, or rename it.")
        if not file.getvalue():
            raise FewsegError(f"{path.name} is empty. Copy or export it again.")
        path.write_bytes(file.getvalue())
    return paths


def _refers_elsewhere(path: Path) -> bool:
    """Whether reading a scan would open other files, which could be any of this machine's."""
    suffix = formats.suffix_of(path)
    if suffix in (".h5", ".hdf5"):
        import h5py

        if not h5py.is_hdf5(path):
            return False
        with h5py.File(path, locking=False) as file:
            if not all(isinstance(file.get(name, getlink=True), h5py.HardLink) for name in file):
                return True
            return any(isinstance(one, h5py.Dataset) and (one.external or one.is_virtual) for one in file.values())
    if formats.SUFFIXES.get(suffix) != "itk":
        return False
    with path.open("rb") as lines:
        if suffix in (".mha", ".mhd"):
            for line in lines:
                if b"ElementDataFile" in line:
                    return not re.fullmatch(rb"ElementDataFile *= *(LOCAL|Local|local)", line.strip())
            return False
        header = list(takewhile(lambda line: line not in (b"\n", b"\r\n"), lines))
        return bool(re.search(rb"(?i)(^|[\r\n])\s*data\s*file\s*:", b"".join(header)))


@contextmanager
def scan_on_disk(files: Sequence[Upload], channels: int) -> Iterator[Input]:
    """The one scan or label map in `files`, to be read within the block, where its size is limited."""
    with on_disk(files) as (paths,):
        for path in filter(_refers_elsewhere, paths):
            raise FewsegError(f"{path} keeps its voxels in other files. Save it as one, such as .nii.gz or .mha.")
        before = formats.voxel_limit.set(MAX_VOXELS)
        try:
            found = find_scans(paths, channels)
            if len(found) != 1:
                raise FewsegError(
                    f"These files hold {len(found)} scans. Send one at a time; `fewseg predict` takes many at once."
                )
            yield found[0]
        finally:
            formats.voxel_limit.reset(before)


def read_upload(files: Sequence[Upload], channels: int) -> Scan:
    """The one scan in `files`: a file, the files of a DICOM series, or a file for each channel."""
    with scan_on_disk(files, channels) as item:
        return read_scan(item.source)


def label_file(
    files: Sequence[Upload], scan: Scan, labels: np.ndarray, classes: ClassTable, learnt: Learnt | None = None
) -> tuple[str, bytes]:
    """The name and contents of the label map that `predict` would write for the scan in `files`."""
    with scan_on_disk(files, len(scan.array)) as item, tempfile.TemporaryDirectory() as out:
        item = replace(item, name=f"{item.name}_labels")  # or it would replace the scan in the downloads folder
        values = classes.decode(labels)
        note(origin := origin_of(values, scan.grid, voxel_digest(scan.array, scan.grid), learnt or Learnt()))
        path = write_labels(values, item, out, scan.grid, classes, origin.mark)
        return path.name, path.read_bytes()


def read_spectral(
    files: Sequence[Upload], air: Sequence[Upload], mask: Sequence[Upload], settings: SpectralSettings
) -> SpectralInput:
    limit = MAX_MB * 2**20
    with on_disk(files, air, mask) as (paths, air_paths, mask_paths):
        bins = load_bins(paths, air_paths or None, settings, limit)
        # Copies, as a reader may only have mapped its file.
        bins = replace(bins, values=np.array(bins.values), air=None if bins.air is None else np.array(bins.air))
        truth = np.array(load_mask(mask_paths[0], bins.shape, limit)) if mask_paths else None
        names, air_names = ([path.name for path in paths_of(some)] if some else [] for some in (paths, air_paths))
        return SpectralInput(bins, truth, names, air_names, mask_paths[0].name if mask_paths else None)
