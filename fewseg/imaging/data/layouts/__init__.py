"""Recognising how a data set is laid out, and listing its cases without reading a voxel."""

from pathlib import Path

from fewseg.console import warn
from fewseg.errors import FewsegError
from fewseg.imaging.data.layouts.description import describe
from fewseg.imaging.data.layouts.folders import from_folders, labels_among, places
from fewseg.imaging.data.layouts.listing import Listing
from fewseg.imaging.data.layouts.lists import from_lists
from fewseg.imaging.data.layouts.manifest import from_manifest, is_manifest
from fewseg.imaging.data.layouts.structure_sets import from_export, with_structure_sets
from fewseg.imaging.io.finding import list_scans
from fewseg.imaging.io.sources import Input, entries, is_hdf5
from fewseg.imaging.naming import names_a_label


def _by_manifest(path: Path) -> Listing | None:
    manifests = list(filter(is_manifest, entries(path)))
    if len(manifests) > 1:
        raise FewsegError(f"{path} holds several manifests. Name one as the data set, such as {manifests[0]}.")
    return from_manifest(manifests[0]) if manifests else None


def _by_names(path: Path) -> Listing | None:
    inside = entries(path)
    lists = {item.stem.casefold(): item for item in inside if item.suffix.lower() in (".list", ".txt")}
    listed, usual = lists.keys() & {"train", "train_slices"}, list(places(path))
    if any(labels or not listed for _, labels, _ in usual):
        nnunet = any(folder.name.casefold() == "imagestr" for folder in inside)
        return from_folders("Decathlon or nnU-Net" if nnunet else "plain", usual)
    if listed:
        return from_lists(path, lists)
    # A look two levels down comes first, so that a wrong path, such as a home folder, is not searched whole.
    near = (inner for item in inside for inner in [item, *(entries(item) if item.is_dir() else ())])
    beside = any(names_a_label(item.name) for item in near) and labels_among(list_scans(path))
    return from_folders("side by side", [(path, [], None)]) if beside else None


def find_layout(path: Path) -> Listing | None:
    """The cases of a data set folder or manifest; None if `path` is neither."""
    if path.is_file():
        is_table = path.suffix.lower() in (".csv", ".tsv", ".txt")
        return describe(with_structure_sets(from_manifest(path)), path.parent) if is_table else None
    listing = _by_manifest(path) or _by_names(path) or from_export(path)
    return listing and describe(with_structure_sets(listing), path)


def images_of(folder: Path) -> list[Input]:
    """The images of a data set that has labels; none if `folder` is anything else."""
    listing = _by_names(folder) or _by_manifest(folder)
    if listing is None or not any(entry.label for entry in listing.cases):
        return []
    for problem in listing.problems:  # it may have cost a case
        warn(problem)
    return [Input(entry.name, entry.image) for entry in listing.cases]


def list_cases(path: Path, needs_labels: bool = True) -> Listing:
    if not path.exists():
        raise FewsegError(f"{path} does not exist. Give a data set folder or a CSV manifest.")
    listing = find_layout(path)
    if listing is None and path.is_dir() and any(map(is_hdf5, entries(path))):
        listing = describe(from_lists(path, {}), path)
    if listing is None and path.is_dir() and not needs_labels and list_scans(path):
        listing = from_folders("plain", [(path, [], None)])
    if listing is None:
        raise FewsegError(
            f"{path} is not a data set. Put scans in images/ and the label maps that you have, under the same names, "
            "in labels/; or give a Decathlon, nnU-Net or SSL4MIS folder, or a CSV manifest."
        )
    return listing
