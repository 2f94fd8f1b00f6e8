"""Files that a visitor sends. They are on disk only while they are read, in a folder of their own."""

import hashlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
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
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.io import formats
from fewseg.imaging.io.finding import join_channels, list_scans, with_spacings
from fewseg.imaging.io.reading import Input, Source, read_scan
from fewseg.imaging.io.writing import output_path, write_labels
from fewseg.imaging.naming import some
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
        path.write_bytes(file.getvalue())
    return paths


def _refuse_empty(paths: Iterable[Path]) -> None:
    for path in paths:
        if not path.stat().st_size:
            raise FewsegError(f"{path.name} is empty. Copy or export it again.")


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


def _only_scan(paths: list[Path], channels: int) -> Input:
    """As in a folder that `predict` is given, a DICOMDIR, a README and the like are passed over."""
    found = list_scans(paths[0].parent, split_series=True)
    found = with_spacings(join_channels(found) if channels > 1 else found)
    if len(found) > 1:
        names = some(item.source.paths[0].name + "..." * bool(item.source.paths[1:]) for item in found)
        raise FewsegError(
            f"These files hold {len(found)} scans: {names}. Send one at a time; `fewseg predict` takes many at once."
        )
    # If none looks like a scan, reading the first will say why.
    item = found[0] if found else Input(formats.stem_of(paths[0]), Source((paths[0],)))
    _refuse_empty(item.source.paths)
    return replace(item, source=replace(item.source, channels=channels))


@contextmanager
def scan_on_disk(files: Sequence[Upload], channels: int) -> Iterator[Input]:
    """The one scan or label map in `files`, to be read within the block, where its size is limited."""
    shown = [file for file in files if not PureWindowsPath(file.name).name.startswith("._")]  # macOS's, beside each
    with on_disk(shown or files) as (paths,):
        for path in filter(_refers_elsewhere, paths):
            raise FewsegError(f"{path} keeps its voxels in other files. Save it as one, such as .nii.gz or .mha.")
        before = formats.voxel_limit.set(MAX_VOXELS)
        try:
            yield _only_scan(paths, channels)
        finally:
            formats.voxel_limit.reset(before)


def _as_name(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", text))[:80]


def _series_name(path: Path) -> str:
    """A browser does not send the name of the folder, by which `predict` calls a series. This names no patient."""
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    words = [str(header.get(key) or "") for key in ("Modality", "StudyDate", "SeriesDescription")]
    return f"{_as_name(' '.join(words)) or 'series'}_{hashlib.sha256(path.read_bytes()).hexdigest()[:6]}"


@dataclass(frozen=True)
class UploadedScan:
    files: Sequence[Upload]
    scan: Scan
    title: str
    name: str
    suffix: str
    """Of its label map."""

    @property
    def lacks_spacing(self) -> bool:
        """As an HDF5 file does, for which `predict` would look in a cases.csv."""
        return not (self.scan.grid.spacing or self.scan.grid.oriented)

    def spaced(self, spacing: Sequence[float | None]) -> "UploadedScan":
        """With voxels of `spacing` mm along (z, y, x), if that says all there is to know."""
        grid = Grid.plain(self.scan.grid.shape, spacing)
        return replace(self, scan=replace(self.scan, grid=grid)) if grid.spacing else self

    def label_name(self, model: str) -> str:
        """Unlike the scan's own, which it would replace in the downloads folder, and unlike another model's."""
        return f"{self.name}_labels_{_as_name(model)}{self.suffix}"

    def label_file(self, labels: np.ndarray, classes: ClassTable, learnt: Learnt | None = None) -> bytes:
        """The label map that `predict` would write."""
        scan, values = self.scan, classes.decode(labels)
        with scan_on_disk(self.files, len(scan.array)) as item, tempfile.TemporaryDirectory() as out:
            note(origin := origin_of(values, scan.grid, voxel_digest(scan.array, scan.grid), learnt or Learnt()))
            return write_labels(values, item, out, scan.grid, classes, origin.mark).read_bytes()


def read_upload(files: Sequence[Upload], channels: int) -> Scan:
    """The one scan in `files`: a file, the files of a DICOM series, or a file for each channel."""
    return open_upload(files, channels).scan


def open_upload(files: Sequence[Upload], channels: int) -> UploadedScan:
    """The same, with its names and what it takes to write its label map."""
    with scan_on_disk(files, channels) as item:
        scan, paths = read_scan(item.source), item.source.paths
        name = _series_name(min(paths)) if item.source.parts == "dicom" else item.name
        title = paths[0].name if len(paths) == 1 else name
        return UploadedScan(files, scan, title, name, output_path(item, "").name.removeprefix(item.name))


def read_spectral(
    files: Sequence[Upload], air: Sequence[Upload], mask: Sequence[Upload], settings: SpectralSettings
) -> SpectralInput:
    limit = MAX_MB * 2**20
    with on_disk(files, air, mask) as (paths, air_paths, mask_paths):
        _refuse_empty([*paths, *air_paths, *mask_paths])
        bins = load_bins(paths, air_paths or None, settings, limit)
        # Copies, as a reader may only have mapped its file.
        bins = replace(bins, values=np.array(bins.values), air=None if bins.air is None else np.array(bins.air))
        truth = np.array(load_mask(mask_paths[0], bins.shape, limit)) if mask_paths else None
        names, air_names = ([path.name for path in paths_of(some)] if some else [] for some in (paths, air_paths))
        return SpectralInput(bins, truth, names, air_names, mask_paths[0].name if mask_paths else None)
