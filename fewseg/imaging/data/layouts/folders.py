"""Layouts in which folders and names say what is an image and what a label: plain, Decathlon and nnU-Net."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fewseg.imaging.data.layouts.listing import SPLITS, Entry, Listing
from fewseg.imaging.data.layouts.structure_sets import by_reference
from fewseg.imaging.io.finding import by_name, join_channels, list_scans, pair_labels, with_spacings
from fewseg.imaging.io.formats import suffix_of
from fewseg.imaging.io.sources import Input, entries, is_hdf5
from fewseg.imaging.naming import names_a_label, pair, some

Place = tuple[Path, list[Path], str | None]
"""A folder of images, the folders of their labels, and their split."""

_LITTER = (".db", ".ini", ".txt", ".md", ".csv", ".json", ".raw", ".zraw", ".raw.gz")
_LABELS = ("labels", "masks", "label", "mask", "segmentations", "annotations", "gt")
# Folders of images, the folders that may hold their labels, and the split that a label there implies.
_FOLDERS = (
    *((name, _LABELS, None) for name in ("images", "image", "imgs")),
    ("imagestr", ("labelstr",), None),
    ("imagesva", ("labelsva",), "validation"),
    ("imagests", ("labelsts",), "test"),
    ("unlabelled", (), None),
    ("unlabeled", (), None),
)
LABEL_FOLDERS = {name for _, names, _ in _FOLDERS for name in names}


def _skipped(folders: list[Path], scans: list[Input]) -> list[str]:
    """A note on files that may be scans or labels in a format that is not read."""
    used = {path for item in scans for path in item.source.paths}
    files = [path for folder in folders for path in entries(folder) if path not in used and not path.is_dir()]
    odd = [f"{path.parent.name}/{path.name}" for path in files if not path.name.lower().endswith(_LITTER)]
    return [f"Skipped, as no format that can be read: {some(odd)}."] if odd else []


def _subfolders(folder: Path) -> dict[str, Path]:
    return {path.name.casefold(): path for path in entries(folder) if path.is_dir()}


def places(root: Path, split: str | None = None) -> Iterator[Place]:
    """The usual folders of `root`, also as images/train/ and train/images/."""
    folders = _subfolders(root)
    for images, others, implied in _FOLDERS:
        if images not in folders or "images" in (parts := _subfolders(folders[images])):
            continue
        labels = [folders[name] for name in others if name in folders]
        labels = [folder for folder in labels if folder.name.casefold() in _LABELS[:2]] or labels
        if parts and parts.keys() <= SPLITS.keys() and not any(map(suffix_of, entries(folders[images]))):
            for name, part in parts.items():
                yield part, [inner[name] for inner in map(_subfolders, labels) if name in inner], SPLITS[name]
        else:
            yield folders[images], labels, split or implied
    for name in sorted(folders.keys() & SPLITS.keys()) if split is None else ():
        yield from places(folders[name], SPLITS[name])


def labels_among(scans: list[Input]) -> list[Input]:
    """The label maps that lie beside their images, such as case1_seg beside case1. None, unless some do pair."""
    labels = [item for item in scans if names_a_label(item.name)]
    images = [item for item in scans if not names_a_label(item.name)]
    names = [item.name for item in join_channels(images)] if labels else []
    return labels if pair_labels(names, by_name(labels, []))[0] else []


def _outside(label_folders: list[Path], image_folder: Path) -> list[Input]:
    """The scans of `image_folder`, but for those that it reaches through a link into a folder of labels."""
    own = image_folder.resolve()
    barred = [place for place in map(Path.resolve, label_folders) if not own.is_relative_to(place)]

    def is_label(path: Path) -> bool:
        return any(map((path if path.is_dir() else path.parent).resolve().is_relative_to, barred))

    return [item for item in list_scans(image_folder) if not is_label(item.source.paths[0])]


def from_folders(layout: str, found_places: list[Place]) -> Listing:
    listing = Listing(layout)
    joined = False
    for image_folder, label_folders, split in found_places:
        scans = with_spacings(_outside(label_folders, image_folder))
        found = [item for folder in label_folders for item in list_scans(folder, labels=True)]
        listing.notes += _skipped([image_folder, *label_folders], [*scans, *found])
        beside = set(labels_among(scans))
        scans, found = [item for item in scans if item not in beside], found + [i for i in scans if i in beside]
        labels = by_name(found, listing.problems)
        # NAME_0001 is a second channel if the labels are called NAME, and otherwise a case of its own.
        whole, apart = join_channels(scans), {item.name for item in scans}
        gathered = [item for item in whole if item.name not in apart]
        paired = pair((item.name for item in gathered), labels.keys() - apart)
        joined |= any(item.name in labels or (item.name in paired and item.source.paths[1:]) for item in gathered)
        # With no label to tell, only nnU-Net's own folder of several such cases is taken so.
        joined |= not labels and image_folder.name.casefold() == "imagestr" and len(gathered) == len(whole) > 1
        images = by_name(whole if joined else scans, listing.problems)
        drawn, spare = pair_labels(images, labels)
        drawn |= {case: spare.pop(name) for case, name in by_reference(images, drawn, spare).items()}
        for name, image in images.items():
            label = drawn.get(name) or (image if is_hdf5(image.paths[0]) else None)
            folder = image.paths[0].parent if image.paths[0].parent != image_folder else None
            # Decathlon's test images have no labels, and are there to be learnt from.
            free = name not in drawn and image_folder.name.casefold() == "imagests"
            listing.cases.append(Entry(name, image, label, split=None if free else split, folder=folder))
        listing.problems += [
            f"The label {label} has no image of that name, or that image has another. Rename or remove it."
            for label in spare.values()
        ]
    # A test case may share its name with a training case.
    seen: Counter[str] = Counter()
    for index, entry in enumerate(listing.cases):
        seen[entry.name] += 1
        if seen[entry.name] > 1:
            listing.cases[index] = replace(entry, name=f"{entry.name}_{entry.split or seen[entry.name]}")
    return listing
