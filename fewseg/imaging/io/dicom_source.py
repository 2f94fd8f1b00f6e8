"""The DICOM series that a segmentation or a structure set refers to, and what both writers need besides."""

from typing import Any

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.io.sources import Input, dicom_files

COPIED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
"""From the source. DICOM requires these but lets them be empty, and anonymisers often remove them."""


def _complete(slices: list[Any]) -> None:
    """Put back, in memory, what is needed of a source and an anonymiser may have taken."""
    from pydicom.uid import generate_uid

    needed: dict[str, Any] = {f"{part}UID": generate_uid() for part in ("StudyInstance", "SeriesInstance")}
    needed |= dict.fromkeys((*COPIED, "SliceThickness")) | {"Modality": "OT"}
    if len(slices) > 1:
        gap = np.subtract(slices[1].ImagePositionPatient, slices[0].ImagePositionPatient)
        needed |= {"SliceThickness": round(float(np.linalg.norm(gap)), 4), "FrameOfReferenceUID": generate_uid()}
    for header in slices:
        own = {key: header.file_meta.get(f"MediaStorage{key}") for key in ("SOPClassUID", "SOPInstanceUID")}
        for keyword, value in (needed | own).items():
            setattr(header, keyword, header.get(keyword) or value)


def source_slices(like: Input, kind: str) -> list[Any]:
    """The headers of a scan, in the order of its array's slices. `kind` names what is to refer to them."""
    from fewseg.imaging.io.formats.dicom import is_mosaic
    from fewseg.imaging.io.formats.dicom_headers import sorted_series

    if not (files := dicom_files(like.source)):
        raise FewsegError(f"{like.source} is not DICOM, so no {kind} can refer to it. Ask for a plain label map.")
    slices = sorted_series(files)
    if is_mosaic(slices[0]):
        raise FewsegError(f"{like.source} is a mosaic, to which no {kind} can refer. Ask for a plain label map.")
    _complete(slices)
    return slices


def item(**fields: Any) -> Any:
    from pydicom import Dataset

    found: Any = Dataset()
    found.update(fields)
    return found


def stored_name(name: str) -> str:
    """A backslash would part a DICOM text in two."""
    return name.replace("\\", "/")[:64]
