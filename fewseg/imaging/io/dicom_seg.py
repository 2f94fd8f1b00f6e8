"""Label maps as DICOM Segmentation objects that refer to their source series."""

from pathlib import Path
from typing import Any

import numpy as np

from fewseg import __version__
from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.io.sources import Input, dicom_files
from fewseg.imaging.io.writing import new_file
from fewseg.imaging.render.pictures import palette

# DICOM requires these but lets them be empty, and anonymisers often remove them.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "SliceThickness"),
)


def _complete(slices: list[Any]) -> None:
    """Put back, in memory, what a segmentation needs of its source and an anonymiser may have taken."""
    from pydicom.uid import generate_uid

    needed: dict[str, Any] = {f"{part}UID": generate_uid() for part in ("StudyInstance", "SeriesInstance")}
    needed |= dict.fromkeys(_MAY_BE_EMPTY) | {"Modality": "OT"}
    if len(slices) > 1:
        gap = np.subtract(slices[1].ImagePositionPatient, slices[0].ImagePositionPatient)
        needed |= {"SliceThickness": round(float(np.linalg.norm(gap)), 4), "FrameOfReferenceUID": generate_uid()}
    for header in slices:
        own = {key: header.file_meta.get(f"MediaStorage{key}") for key in ("SOPClassUID", "SOPInstanceUID")}
        for keyword, value in (needed | own).items():
            setattr(header, keyword, header.get(keyword) or value)


def _item(**fields: Any) -> list[Any]:
    from pydicom import Dataset

    item: Any = Dataset()
    item.update(fields)
    return [item]


def _place_frames(header: Any, indices: np.ndarray) -> np.ndarray:
    """Give a scan in one file, in memory, the geometry that it was read with; and `indices` the order of its frames."""
    from pydicom.uid import generate_uid
    from pydicom.valuerep import DSfloat

    from fewseg.imaging.io.formats.dicom_geometry import file_grid

    def decimals(values: Any) -> list[DSfloat]:
        return [DSfloat(float(value), auto_format=True) for value in values]

    grid, order = file_grid(header)
    slices = np.argsort(order)
    if not grid.oriented:
        if len(order) > 1:
            raise FewsegError(
                f"{header.filename} does not say where its frames lie in the patient, which a DICOM SEG of several "
                "frames needs. Ask for a plain label map."
            )
        header.pop("FrameOfReferenceUID", None)  # the segments then refer to the picture instead of to a place
        return indices
    header.FrameOfReferenceUID = header.get("FrameOfReferenceUID") or generate_uid()
    sizes = np.linalg.norm(grid.matrix[:3, :3], axis=0)
    header.SliceThickness = header.SliceThickness or decimals(sizes)[0]
    if len(order) > 1:
        directions = (grid.matrix[:3, :3] / sizes)[:, :0:-1].T.ravel()
        header.SharedFunctionalGroupsSequence = _item(
            PlaneOrientationSequence=_item(ImageOrientationPatient=decimals(directions)),
            PixelMeasuresSequence=_item(PixelSpacing=decimals(sizes[1:]), SliceThickness=decimals(sizes)[0]),
        )
        places = (_item(ImagePositionPatient=decimals(grid.matrix[:3] @ [z, 0, 0, 1])) for z in slices)
        header.PerFrameFunctionalGroupsSequence = [_item(PlanePositionSequence=place)[0] for place in places]
    return indices[slices]


def write_dicom_seg(indices: np.ndarray, like: Input, folder: Path | str, classes: ClassTable, mark: str = "") -> Path:
    """Write (z, y, x) class indices as NAME.seg.dcm. Segment i is class i, as DICOM numbers segments in a row."""
    import highdicom
    from pydicom.sr.codedict import codes

    from fewseg.imaging.io.formats.dicom import is_mosaic
    from fewseg.imaging.io.formats.dicom_headers import sorted_series
    from fewseg.imaging.io.formats.seg import VALUE_NOTE

    if not (files := dicom_files(like.source)):
        raise FewsegError(f"{like.source} is not DICOM, so no DICOM SEG can refer to it. Ask for a plain label map.")
    slices = sorted_series(files)
    if is_mosaic(slices[0]):
        raise FewsegError(f"{like.source} is a mosaic, to which no DICOM SEG can refer. Ask for a plain label map.")
    _complete(slices)
    if len(slices) == 1:
        indices = _place_frames(slices[0], indices)
    algorithm = highdicom.AlgorithmIdentificationSequence("fewseg", codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        highdicom.seg.SegmentDescription(
            segment_number=index,
            segment_label=classes.names[index].replace("\\", "/")[:64],
            segmented_property_category=codes.SCT.Tissue,
            segmented_property_type=codes.SCT.Tissue,
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
            display_color=highdicom.color.CIELabColor.from_rgb(*colour),
        )
        for index, colour in enumerate(palette(len(classes))[1:].tolist(), 1)
    ]
    for segment, value in zip(segments, classes.values[1:], strict=True):
        segment.SegmentDescription = f"{VALUE_NOTE}{value}"
    try:
        segmentation = highdicom.seg.Segmentation(
            source_images=slices,
            pixel_array=np.ascontiguousarray(indices, np.uint8),
            segmentation_type="BINARY",
            segment_descriptions=segments,
            series_instance_uid=highdicom.UID(),
            series_number=900,
            series_description="fewseg prediction",
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            content_description=mark or None,
            manufacturer="fewseg",
            manufacturer_model_name="fewseg",
            software_versions=__version__,
            device_serial_number="0",
            omit_empty_frames=bool(indices.any()),
            specific_character_set="ISO_IR 192",
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FewsegError(f"Cannot make a DICOM SEG for {like.source}: {error}. Ask for a plain label map.") from None
    with new_file(path := Path(folder) / f"{like.name}.seg.dcm") as draft:
        segmentation.save_as(draft)
    return path
