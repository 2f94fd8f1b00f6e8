"""A CSV file with a row for each case."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from fewseg.errors import FewsegError, unknown
from fewseg.imaging.data.layouts.listing import SPLITS, Entry, Listing
from fewseg.imaging.io.finding import spacing_finder
from fewseg.imaging.io.formats import stem_of
from fewseg.imaging.io.sources import Source, as_on_disk
from fewseg.imaging.io.tables import open_text, read_table
from fewseg.imaging.naming import composed

_COLUMNS = {
    "image": ("img", "scan"),
    "label": ("mask", "seg", "segmentation"),
    "patient": ("subject",),
    "split": ("set", "subset"),
    "marking": (),
    "undrawn": (),
}
_MARKINGS = ("whole", "slices", "scribbles")
_EMPTY = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")


def is_manifest(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv") or not path.is_file():
        return False
    if path.stem.casefold() == "manifest":
        return True
    with open_text(path, errors="replace") as file:
        header = file.readline().casefold()
    return all(re.search(rf"\b{column}\b", header) for column in ("image", "label"))


def from_manifest(path: Path) -> Listing:
    rows = read_table(path, _COLUMNS)
    if rows is None:
        raise FewsegError(f"{path} has no 'image' column. Start it with the header: image,label,patient,split")
    listing, spaced = Listing("CSV manifest"), spacing_finder()

    def located(cell: str) -> Path:
        return as_on_disk(path.parent / Path(cell.replace("\\", "/")).expanduser())

    stems = Counter(stem_of(located(row["image"])) for _, row in rows)
    has_patients = any(row.get("patient") for _, row in rows)
    spellings: dict[str, str] = {}
    for line, row in rows:
        cells = {column: "" if text.casefold() in _EMPTY else text for column, text in row.items()}
        where, word = f"{path}, line {line}", composed(cells.get("split", "")).casefold()
        images = tuple(located(text) for column, text in cells.items() if text and re.fullmatch(r"image_?\d*", column))
        label = located(cells["label"]) if cells.get("label") else None
        marking = composed(cells.get("marking", "")).casefold()
        if not cells["image"]:
            listing.problems.append(f"{where}: no image is given. Fill in the cell, or remove the row.")
        elif missing := [file for file in images if not file.exists()]:
            listing.problems.append(f"{where}: {missing[0]} does not exist. Paths start at the manifest's folder.")
        elif word and word not in SPLITS:
            listing.problems.append(f"{where}: {unknown('split', word, set(SPLITS.values()))}")
        elif marking and marking not in _MARKINGS:
            listing.problems.append(f"{where}: {unknown('marking', marking, _MARKINGS)}")
        elif has_patients and not cells["patient"]:
            listing.problems.append(f"{where}: no patient is given, though other rows have one. Fill in the cell.")
        else:
            name = stem_of(images[0])
            if stems[name] > 1:
                name = "_".join([*re.split(r"[\\/]+", row["image"].lstrip("./\\"))[:-1], name])
            patient = cells.get("patient") or None
            patient = patient and spellings.setdefault(" ".join(composed(patient).casefold().split()), patient)
            drawn = Source((label,)) if label else None
            undrawn = tuple(filter(None, map(str.strip, re.split("[;,|]", cells.get("undrawn", "")))))
            entry = Entry(name, spaced(Source(images)), drawn, patient, SPLITS.get(word), marking=marking or None)
            listing.cases.append(replace(entry, undrawn=undrawn) if "undrawn" in cells else entry)
    return listing
