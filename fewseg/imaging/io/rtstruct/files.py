"""Telling a structure set from other files, and which series it was drawn on."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fewseg.imaging.io.sources import Source, dicom_files

_CLASS, _HEAD = b"1.2.840.10008.5.1.4.1.1.481.3", 1024
_LAST_REFERENCE = 0x30060010  # Referenced Frame of Reference Sequence
_NO_SLICES = "SEG", "RTDOSE"


class Anchor(NamedTuple):
    """The UIDs of a series, or those that a structure set refers to. An anonymiser may have left none."""

    series: frozenset[str] = frozenset()
    frames: frozenset[str] = frozenset()
    """Of reference."""

    def excludes(self, other: "Anchor") -> bool:
        """Whether both say where they lie, and neither their series nor their frame of reference is the same."""
        stated = [ours.isdisjoint(theirs) for ours, theirs in zip(self, other, strict=True) if ours and theirs]
        return bool(stated) and all(stated)


def _is_structure_set(path: Path) -> bool:
    """A look at the first bytes spares parsing every slice of a series."""
    with suppress(Exception), path.open("rb") as file:  # whoever reads a damaged file explains it
        if _CLASS in file.read(_HEAD):
            return _head(path).get("Modality", "RTSTRUCT") == "RTSTRUCT"
    return False


def _head(path: Path) -> Any:
    """Without pixels or contours."""
    from pydicom.filereader import read_partial

    with path.open("rb") as file:
        return read_partial(file, stop_when=lambda tag, *_: tag > _LAST_REFERENCE, force=True)


def structure_sets(source: Source) -> list[Path]:
    """Those among the files of `source`."""
    return list(filter(_is_structure_set, dicom_files(source))) if source.paths[0].exists() else []


def drawn_as_contours(label: Source) -> list[Path]:
    """The structure sets that a label is to be read from: none if a DICOM SEG, which is exact, lies beside them."""
    found = structure_sets(label)
    with suppress(Exception):
        if found and any(_head(path).get("Modality") == "SEG" for path in dicom_files(label)):
            return []
    return found


def _anchor_of(header: Any) -> Anchor:
    if header.get("Modality") != "RTSTRUCT":
        series, frames = [header], [header]
    else:
        frames = header.get("ReferencedFrameOfReferenceSequence") or []
        studies = (study for frame in frames for study in frame.get("RTReferencedStudySequence") or ())
        series = [one for study in studies for one in study.get("RTReferencedSeriesSequence") or ()]
    uids = (item.get("SeriesInstanceUID") for item in series), (item.get("FrameOfReferenceUID") for item in frames)
    return Anchor(*(frozenset(map(str, filter(None, found))) for found in uids))


def anchor(path: Path) -> Anchor:
    """Empty for a file that is neither a slice nor a structure set."""
    with suppress(Exception):
        header = _head(path)
        if header.get("Modality") == "RTSTRUCT" or ("Rows" in header and header.get("Modality") not in _NO_SLICES):
            return _anchor_of(header)
    return Anchor()


def scan_anchor(image: Source) -> Anchor:
    """Empty unless the scan is DICOM. Its middle files are asked first, as scout views come at the ends."""
    files = dicom_files(image)
    ordered = files[len(files) // 2 :] + files[: len(files) // 2]
    return next((found for path in ordered if not _is_structure_set(path) and any(found := anchor(path))), Anchor())


def label_anchor(label: Source) -> Anchor:
    """Empty unless the label is one structure set."""
    found = drawn_as_contours(label)
    return anchor(found[0]) if len(found) == 1 else Anchor()
