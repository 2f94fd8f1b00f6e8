"""Recognising how a data set is laid out, and listing its cases without reading a voxel."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from fewseg.errors import FewsegError, unknown
from fewseg.imaging.formats import stem_of, suffix_of
from fewseg.imaging.naming import pair, some
from fewseg.imaging.reading import Input, Source, entries, join_channels, list_scans, natural, with_spacings
from fewseg.imaging.tables import listed_spacings, read_table, read_text

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("unlabelled", "unlabeled"), "unlabelled"),
}
_COLUMNS = {
    "image": ("img", "scan"),
    "label": ("mask", "seg", "segmentation"),
    "patient": ("subject",),
    "split": ("set", "subset"),
}
_EMPTY = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")
_LITTER = (".db", ".ini", ".txt", ".md", ".csv", ".json", ".raw", ".zraw", ".raw.gz")
# Folders of images, the folders that may hold their labels, and the split that a label there implies.
_FOLDERS = (
    ("images", ("labels", "masks"), None),
    ("imagestr", ("labelstr",), None),
    ("imagesva", ("labelsva",), "validation"),
    ("imagests", ("labelsts",), "test"),
    ("unlabelled", (), None),
    ("unlabeled", (), None),
)


@dataclass(frozen=True)
class Entry:
    """A case as its layout gives it. A label in the image's own HDF5 file may turn out not to be there."""

    name: str
    image: Source
    label: Source | None = None
    patient: str | None = None
    split: str | None = None
    folder: Path | None = None
    """The subfolder that holds the image, which is taken for a patient's."""


@dataclass
class Listing:
    layout: str
    cases: list[Entry] = field(default_factory=list)
    ordered: bool = False
    """Whether the order of the cases says which are labelled first."""
    names: dict[int, str] = field(default_factory=dict)
    not_labelled: int | None = None
    channels: int | None = None
    modality: str | None = None
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def by_name(scans: list[Input], problems: list[str]) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for item in scans:
        if sources.setdefault(item.name, item.source) != item.source:
            problems.append(f"{sources[item.name]} and {item.source} are both case {item.name}. Rename or remove one.")
    return sources


def _skipped(folders: list[Path], scans: list[Input]) -> list[str]:
    """A note on files that may be scans or labels in a format that is not read."""
    used = {path for item in scans for path in item.source.paths}
    files = [path for folder in folders for path in entries(folder) if path not in used and not path.is_dir()]
    odd = [f"{path.parent.name}/{path.name}" for path in files if not path.name.lower().endswith(_LITTER)]
    return [f"Skipped, as no format that can be read: {some(odd)}."] if odd else []


def _subfolders(folder: Path) -> dict[str, Path]:
    return {path.name.casefold(): path for path in entries(folder) if path.is_dir()}


def _places(root: Path, split: str | None = None) -> Iterator[tuple[Path, list[Path], str | None]]:
    """Each folder of images, the folders of their labels, and their split: also images/train/ and train/images/."""
    folders = _subfolders(root)
    for images, others, implied in _FOLDERS:
        if images not in folders or "images" in (parts := _subfolders(folders[images])):
            continue
        labels = [folders[name] for name in others if name in folders]
        if parts and parts.keys() <= _SPLITS.keys() and not any(map(suffix_of, entries(folders[images]))):
            for name, part in parts.items():
                yield part, [inner[name] for inner in map(_subfolders, labels) if name in inner], _SPLITS[name]
        else:
            yield folders[images], labels, split or implied
    for name in sorted(folders.keys() & _SPLITS.keys()) if split is None else ():
        yield from _places(folders[name], _SPLITS[name])


def _from_folders(root: Path) -> Listing:
    listing = Listing("Decathlon or nnU-Net" if "imagestr" in _subfolders(root) else "plain")
    joined = False
    for image_folder, label_folders, split in _places(root):
        scans = with_spacings(list_scans(image_folder))
        found = [item for folder in label_folders for item in list_scans(folder)]
        labels = by_name(found, listing.problems)
        listing.notes += _skipped([image_folder, *label_folders], [*scans, *found])
        # NAME_0001 is a second channel if the labels are called NAME, and otherwise a case of its own.
        whole = join_channels(scans)
        apart = {item.name for item in scans}
        joined |= any(item.name in labels and item.name not in apart for item in whole)
        images = by_name(whole if joined else scans, listing.problems)
        pairs = pair(images, labels)
        for name, image in images.items():
            label = labels.pop(pairs[name]) if name in pairs else None
            if label is None and suffix_of(image.paths[0]) in (".h5", ".hdf5"):
                label = image
            folder = image.paths[0].parent if image.paths[0].parent != image_folder else None
            # Decathlon's test images have no labels, and are there to be learnt from.
            spare = name not in pairs and image_folder.name.casefold() == "imagests"
            listing.cases.append(Entry(name, image, label, split=None if spare else split, folder=folder))
        listing.problems += [
            f"The label {label} has no image of that name. Rename or remove it." for label in labels.values()
        ]
    # A test case may share its name with a training case.
    seen: Counter[str] = Counter()
    for index, entry in enumerate(listing.cases):
        seen[entry.name] += 1
        if seen[entry.name] > 1:
            listing.cases[index] = replace(entry, name=f"{entry.name}_{entry.split or seen[entry.name]}")
    return listing


def _read_list(path: Path) -> list[str]:
    return [stem_of(Path(line.strip())) for line in read_text(path).splitlines() if line.strip()]


def _from_lists(root: Path, lists: dict[str, Path]) -> Listing:
    """SSL4MIS: HDF5 files that hold image and label, as volumes or cut into slices."""
    listing = Listing("SSL4MIS", ordered=bool(lists))
    volumes: dict[str, Source] = {}
    slices: dict[str, list[Path]] = defaultdict(list)
    for item in list_scans(root):
        path = item.source.paths[0]
        if suffix_of(path) not in (".h5", ".hdf5"):
            continue
        if cut := re.fullmatch(r"(.+)_slice_\d+", stem_of(path)):
            slices[cut[1]].append(path)
        else:  # the left atrium set calls every file mri_norm2.h5, in a folder named for the case
            volumes.setdefault(path.parent.name if stem_of(path) == "mri_norm2" else stem_of(path), item.source)
    sources = {name: Source(tuple(paths), "slices") for name, paths in slices.items()} | volumes
    listed = {split: _read_list(lists[stem]) for stem, split in _SPLITS.items() if stem in lists}
    if "train" not in listed and "train_slices" in lists:
        listed["train"] = [re.sub(r"_slice_\d+$", "", name) for name in _read_list(lists["train_slices"])]
    spacings = listed_spacings(root)
    for split, names in (listed or {"": sorted(sources, key=natural)}).items():
        for name in dict.fromkeys(names):
            if name not in sources:
                listing.problems.append(
                    f"The {split} list names {name}, but {root} holds no {name}.h5. Add or unlist it."
                )
                continue
            source = replace(sources[name], spacing=spacings.get(name))
            listing.cases.append(Entry(name, source, source, split=split or None))
    return listing


def _from_manifest(path: Path) -> Listing:
    rows = read_table(path, _COLUMNS)
    if rows is None:
        raise FewsegError(f"{path} has no 'image' column. Start it with the header: image,label,patient,split")
    listing = Listing("CSV manifest")

    def located(cell: str) -> Path:
        return path.parent / Path(cell.replace("\\", "/")).expanduser()

    stems = Counter(stem_of(located(row["image"])) for _, row in rows)
    has_patients = any(row.get("patient") for _, row in rows)
    spellings: dict[str, str] = {}
    for line, row in rows:
        cells = {column: "" if text.casefold() in _EMPTY else text for column, text in row.items()}
        where, word = f"{path}, line {line}", cells.get("split", "").casefold()
        images = tuple(located(text) for column, text in cells.items() if text and re.fullmatch(r"image_?\d*", column))
        label = located(cells["label"]) if cells.get("label") else None
        if not cells["image"]:
            listing.problems.append(f"{where}: no image is given. Fill in the cell, or remove the row.")
        elif missing := [file for file in images if not file.exists()]:
            listing.problems.append(f"{where}: {missing[0]} does not exist. Paths start at the manifest's folder.")
        elif word and word not in _SPLITS:
            listing.problems.append(f"{where}: {unknown('split', word, set(_SPLITS.values()))}")
        elif has_patients and not cells["patient"]:
            listing.problems.append(f"{where}: no patient is given, though other rows have one. Fill in the cell.")
        else:
            name = stem_of(images[0])
            if stems[name] > 1:
                name = "_".join([*re.split(r"[\\/]+", row["image"].lstrip("./\\"))[:-1], name])
            patient = spellings.setdefault(cells["patient"].casefold(), cells["patient"]) if has_patients else None
            drawn = Source((label,)) if label else None
            listing.cases.append(Entry(name, Source(images), drawn, patient, _SPLITS.get(word)))
    return listing


def _describe(listing: Listing, path: Path) -> None:
    """Class names, channels and modality from a Decathlon or nnU-Net dataset.json."""
    try:
        about = json.loads(path.read_bytes())
        for key, value in about.get("labels", {}).items():
            if key == "ignore":
                listing.not_labelled = int(value)
            elif not isinstance(value, list):  # nnU-Net's overlapping regions name no single value
                number, name = (key, value) if str(key).isdigit() and not str(value).isdigit() else (value, key)
                listing.names[int(number)] = str(name)
        kinds = list((about.get("channel_names") or about.get("modality") or {}).values())
    except (ValueError, TypeError, AttributeError) as error:
        listing.problems.append(f'Cannot read {path}: {error}. It should be like {{"labels": {{"liver": 1}}}}.')
        return
    listing.channels = len(kinds) if len(kinds) > 1 else None
    listing.modality = {"CT": "CT", "MRI": "MR", "MR": "MR"}.get("+".join({str(kind).upper() for kind in kinds}))


def _is_manifest(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv"):
        return False
    if path.stem.casefold() == "manifest":
        return True
    with path.open(errors="replace") as file:
        header = file.readline().casefold()
    return all(re.search(rf"\b{column}\b", header) for column in ("image", "label"))


def find_layout(path: Path) -> Listing | None:
    """The cases of a data set folder or manifest; None if `path` is neither."""
    if path.is_file():
        if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
            return None
        listing, path = _from_manifest(path), path.parent
    else:
        inside = entries(path)
        lists = {item.stem: item for item in inside if item.suffix in (".list", ".txt")}
        if manifests := list(filter(_is_manifest, inside)):
            if len(manifests) > 1:
                raise FewsegError(f"{path} holds several manifests. Name one as the data set, such as {manifests[0]}.")
            listing = _from_manifest(manifests[0])
        elif any(labels or not lists.keys() & {"train", "train_slices"} for _, labels, _ in _places(path)):
            listing = _from_folders(path)
        elif lists.keys() & {"train", "train_slices"}:
            listing = _from_lists(path, lists)
        else:
            return None
    if (path / "dataset.json").is_file():
        _describe(listing, path / "dataset.json")
    return listing


def list_cases(path: Path) -> Listing:
    if not path.exists():
        raise FewsegError(f"{path} does not exist. Give a data set folder or a CSV manifest.")
    listing = find_layout(path)
    if listing is None and path.is_dir() and any(suffix_of(item) in (".h5", ".hdf5") for item in entries(path)):
        listing = _from_lists(path, {})
    if listing is None:
        raise FewsegError(
            f"{path} is not a data set. Put scans in images/ and the label maps that you have, under the same names, "
            "in labels/; or give a Decathlon, nnU-Net or SSL4MIS folder, or a CSV manifest."
        )
    return listing
