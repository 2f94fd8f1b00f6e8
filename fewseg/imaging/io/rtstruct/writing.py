"""A label map as a structure set that refers to its source series."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid
from scipy import ndimage

from fewseg import __version__
from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.dicom_source import COPIED, item, source_slices, stored_name
from fewseg.imaging.io.formats.dicom_geometry import file_grid
from fewseg.imaging.io.rtstruct.polygons import outlines
from fewseg.imaging.io.sources import Input
from fewseg.imaging.io.writing import new_file
from fewseg.imaging.render.pictures import palette

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # Detached Study Management, by which planning systems refer to a study
_DECIMALS = 4

Plane = tuple[np.ndarray, dict[str, Any]]
"""Where a slice's first pixel lies, and the fields that refer to it."""


def _referring(header: Any) -> dict[str, Any]:
    return {"ReferencedSOPClassUID": header.SOPClassUID, "ReferencedSOPInstanceUID": header.SOPInstanceUID}


def _planes(slices: list[Any], grid: Grid) -> list[Plane]:
    """A series' own positions are taken, as planning systems drop a contour that is a hair off its slice."""
    if len(slices) > 1:
        return [(np.array(header.ImagePositionPatient, float), _referring(header)) for header in slices]
    order = file_grid(slices[0])[1]
    frames = [{"ReferencedFrameNumber": frame + 1} if len(order) > 1 else {} for frame in order]
    return [(grid.matrix[:3] @ [z, 0, 0, 1], _referring(slices[0]) | frame) for z, frame in enumerate(frames)]


def _contours(mask: np.ndarray, box: tuple[slice, ...], planes: list[Plane], grid: Grid) -> Iterator[Dataset]:
    """Of the `mask` that fills `box`."""
    for plane, (origin, image) in zip(mask, planes[box[0]], strict=True):
        for outline in outlines(plane):
            points = origin + np.add(outline, [box[1].start, box[2].start]) @ grid.matrix[:3, 1:3].T
            yield item(
                ContourImageSequence=[item(**image)],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
                ContourData=points.round(_DECIMALS).ravel().tolist(),
            )


def _about(slices: list[Any], mark: str) -> Any:
    """All of a structure set but its ROIs."""
    first = slices[0]
    images = [item(**_referring(header)) for header in slices]
    series = item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=images)
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    frame = first.get("FrameOfReferenceUID") or generate_uid()
    return item(
        **{keyword: first.get(keyword) and str(first.get(keyword)) for keyword in COPIED},
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=generate_uid(),
        StudyInstanceUID=first.StudyInstanceUID,
        SeriesInstanceUID=generate_uid(),
        FrameOfReferenceUID=frame,
        PositionReferenceIndicator=None,
        Modality="RTSTRUCT",
        SeriesNumber=901,
        SeriesDescription="fewseg prediction",
        OperatorsName=None,
        Manufacturer="fewseg",
        ManufacturerModelName="fewseg",
        SoftwareVersions=__version__,
        StructureSetLabel="fewseg",
        StructureSetDescription=mark,
        StructureSetDate=time.strftime("%Y%m%d"),
        StructureSetTime=time.strftime("%H%M%S"),
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
        StructureSetROISequence=[],
        ROIContourSequence=[],
        RTROIObservationsSequence=[],
    )


def write_rtstruct(
    indices: np.ndarray, like: Input, folder: Path | str, grid: Grid, classes: ClassTable, mark: str = ""
) -> Path:
    """Write (z, y, x) class indices on `grid` as NAME.rtstruct.dcm. ROIs are numbered by label value."""
    slices = source_slices(like, "RTSTRUCT")
    if not grid.oriented:
        raise FewsegError(
            f"{like.source} does not say where it lies in the patient, which an RTSTRUCT needs. "
            "Ask for a plain label map."
        )
    header, planes = _about(slices, mark), _planes(slices, grid)
    boxes, colours = ndimage.find_objects(indices, len(classes) - 1), palette(len(classes)).tolist()
    for index, box in enumerate(boxes, 1):
        number = classes.values[index]
        roi = item(
            ROINumber=number,
            ReferencedFrameOfReferenceUID=header.FrameOfReferenceUID,
            ROIName=stored_name(classes.names[index]),
            ROIGenerationAlgorithm="AUTOMATIC",
        )
        drawn = item(ReferencedROINumber=number, ROIDisplayColor=colours[index])
        if box:
            drawn.ContourSequence = list(_contours(indices[box] == index, box, planes, grid))
        header.StructureSetROISequence.append(roi)
        header.ROIContourSequence.append(drawn)
        header.RTROIObservationsSequence.append(
            item(ObservationNumber=index, ReferencedROINumber=number, RTROIInterpretedType=None, ROIInterpreter=None)
        )
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian  # with explicit VR, a contour cannot pass 64 kB
    with new_file(path := Path(folder) / f"{like.name}.rtstruct.dcm") as draft:
        header.save_as(draft, enforce_file_format=True)
    return path
