"""Reading the headers of DICOM files, and sorting them into series."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pydicom
from pydicom.encaps import parse_fragments
from pydicom.pixels.utils import get_expected_length

from fewseg.imaging.io.formats import FormatError
from fewseg.imaging.io.formats.dicom_geometry import in_order, one_direction

_KNOWN = "Give NIfTI, NRRD, MetaImage, DICOM, PNG, TIFF, HDF5 or npy."
_NOT_SCANS = {
    "SEG": "it is a DICOM SEG, not a scan. To use it as a label, put it in labels/ under the name of its image.",
    "RTSTRUCT": "it is an RTSTRUCT, not a scan. To use it as a label, put it in labels/.",
    "RTDOSE": "it is a dose map, not a scan. Move it out of the data set.",
}


def _header(path: Path) -> Any:
    """The header of a file whose pixels, if it should have any, are all there. GDCM would make up missing ones."""
    with path.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        syntax, kind = (header.file_meta.get(key) for key in ("TransferSyntaxUID", "MediaStorageSOPClassUID"))
        header.pixels_at = file.tell() + (8 if header.original_encoding[0] else 12)  # past their tag and length
        left = path.stat().st_size - header.pixels_at
        if "Rows" not in header and not header.preamble:
            raise FormatError(f"it is not a scan in a known format, or {path.name} is cut short. {_KNOWN}")
        if header.get("Modality") in _NOT_SCANS:
            return header
        if "Rows" not in header:
            whole = len(header) > 0 and "Image Storage" not in getattr(kind, "name", "")
        elif syntax and syntax.is_transfer_syntax and syntax.is_deflated:
            whole = True
        elif syntax and syntax.is_transfer_syntax and syntax.is_compressed and left > 0:
            file.seek(header.pixels_at)
            file.seek(parse_fragments(file)[1][-1] + 4)
            file.seek(int.from_bytes(file.read(4), "little"), 1)
            whole = file.read(4) == b"\xfe\xff\xdd\xe0"  # the delimiter after the last fragment
        else:
            whole = left > 0 and left >= get_expected_length(header)
    if not whole:
        raise FormatError(f"its file {path.name} ends before its last pixel. Copy or export it again.")
    return header


def modality_of(path: Path) -> str:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=["Modality"]).get("Modality", "")


def series_in(files: Iterable[Path]) -> list[list[Any]]:
    """The headers of the images among `files`, each once, by series. Scout views are dropped from beside a volume."""

    def identity(header: Any) -> object:  # an anonymiser may blank every UID, or make them all alike
        name, position = header.get("SOPInstanceUID"), header.get("ImagePositionPatient")
        return (name, *position) if name and position else header.filename

    images = (header for header in map(_header, files) if "Rows" in header)
    found = list({identity(header): header for header in images if header.get("Modality") not in _NOT_SCANS}.values())
    groups: dict[str, list[Any]] = {}
    for header in [header for header in found if "LOCALIZER" not in (header.get("ImageType") or ())] or found:
        key = header.get("SeriesInstanceUID", "") if header.get("ImagePositionPatient") else header.filename
        groups.setdefault(key, []).append(header)
    return list(groups.values())


def sorted_series(files: Sequence[Path]) -> list[Any]:
    """The headers of the one series in `files`, in the order of the array's slices."""
    groups = series_in(files)
    if not groups:
        raise FormatError(
            _NOT_SCANS.get(modality_of(files[0]) if files else "", f"it is not a scan in a known format. {_KNOWN}")
        )
    if len(groups) > 1:
        raise FormatError(f"it holds {len(groups)} DICOM series. Give each series a folder of its own.")
    slices = groups[0]
    if len(slices) == 1:
        return slices
    if len({(header.Rows, header.Columns) for header in slices}) > 1:
        raise FormatError("its slices differ in size, so they form no volume. Keep one stack.")
    directions = one_direction([header.ImageOrientationPatient for header in slices])
    return [slices[index] for index in in_order(directions, [header.ImagePositionPatient for header in slices])]
