"""Structure sets name the series that they were drawn on, and hold more ROIs than anybody wants as classes."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from fewseg.imaging.classes import Choice, members_of, segment_key
from fewseg.imaging.data.layouts.listing import Entry, Listing
from fewseg.imaging.io.finding import list_scans
from fewseg.imaging.io.rtstruct.files import drawn_as_contours, label_anchor, scan_anchor, structure_sets
from fewseg.imaging.io.sources import Source, entries
from fewseg.imaging.naming import some


def from_export(root: Path) -> Listing | None:
    """A folder for each scan, with its slices and its structure set, as planning systems export them."""
    folders = (Source((folder,)) for folder in entries(root) if folder.is_dir())
    if not any(drawn_as_contours(folder) and any(scan_anchor(folder)) for folder in folders):
        return None
    scans = ((scan.name, scan.source) for scan in list_scans(root))
    cases = [Entry(name, source, source if drawn_as_contours(source) else None) for name, source in scans]
    return Listing("radiotherapy export", cases)


def by_reference(images: Mapping[str, Source], drawn: Collection[str], spare: Mapping[str, Source]) -> dict[str, str]:
    """For cases that are not yet `drawn`, the name of the `spare` label that refers to their series and no other."""
    referring = {name: series for name, label in spare.items() if (series := label_anchor(label).series)}
    own = {case: scan_anchor(image).series for case, image in images.items() if referring}
    cases = {name: [case for case in own if own[case] & wanted] for name, wanted in referring.items()}
    return {found[0]: name for name, found in cases.items() if len(found) == 1 and found[0] not in drawn}


def _resolved(entry: Entry, problems: list[str]) -> Entry:
    """With the structure set itself as its label, in place of a folder that holds it."""
    if not (entry.label and (files := drawn_as_contours(entry.label))):
        return entry
    # Contours fit any scan whose slices lie at the same heights, so only the UIDs can show a mix-up.
    if label_anchor(entry.label).excludes(scan_anchor(entry.image)):
        problems.append(
            f"{files[0]} was drawn on another scan than {entry.image}: neither their series nor their frame of "
            "reference is the same. Give it the series that it refers to."
        )
    return replace(entry, label=Source(tuple(files), "dicom") if files[1:] else Source(tuple(files)))


def with_structure_sets(listing: Listing) -> Listing:
    listing.cases = [_resolved(entry, listing.problems) for entry in listing.cases]
    if unused := [entry.name for entry in listing.cases if not entry.label and structure_sets(entry.image)]:
        listing.notes.append(
            f"The RTSTRUCT among the slices of {some(unused)} is not used. To train on it, give it as their label."
        )
    return listing


def wanted_rois(choice: Choice | None, names: Mapping[int, str]) -> tuple[str, ...] | None:
    """The names that `data.classes`, or else dataset.json, asks for; None if it takes reading every ROI to know."""
    members = [member for member in members_of(choice or [*names]) if member]
    wanted = [member if isinstance(member, str) else names.get(member, "") for member in members]
    return tuple(map(segment_key, wanted)) if wanted and all(wanted) else None


def choosing_rois(listing: Listing, choice: Choice | None) -> Listing:
    """ROIs are chosen before they become voxels, so that one that is not wanted takes none from one that is."""
    rois = wanted_rois(choice, listing.names)
    for index, entry in enumerate(listing.cases):
        if rois and entry.label and drawn_as_contours(entry.label):
            listing.cases[index] = replace(entry, label=replace(entry.label, rois=rois))
    return listing
