"""Label maps as DICOM Segmentation objects that refer to their source series."""

from pathlib import Path
from typing import Any

import numpy as np

from fewseg import __version__
from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.io.dicom_source import item, source_slices, stored_name
from fewseg.imaging.io.sources import Input
from fewseg.imaging.io.writing import new_file
from fewseg.imaging.render.pictures import palette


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
        header.SharedFunctionalGroupsSequence = [
            item(
                PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(directions))],
                PixelMeasuresSequence=[item(PixelSpacing=decimals(sizes[1:]), SliceThickness=decimals(sizes)[0])],
            )
        ]
        places = (item(ImagePositionPatient=decimals(grid.matrix[:3] @ [z, 0, 0, 1])) for z in slices)
        header.PerFrameFunctionalGroupsSequence = [item(PlanePositionSequence=[place]) for place in places]
    return indices[slices]


def write_dicom_seg(indices: np.ndarray, like: Input, folder: Path | str, classes: ClassTable, mark: str = "") -> Path:
    """Write (z, y, x) class indices as NAME.seg.dcm. Segment i is class i, as DICOM numbers segments in a row."""
    import highdicom
    from pydicom.sr.codedict import codes

    from fewseg.imaging.io.formats.seg import VALUE_NOTE

    slices = source_slices(like, "DICOM SEG")
    if len(slices) == 1:
        indices = _place_frames(slices[0], indices)
    algorithm = highdicom.AlgorithmIdentificationSequence("fewseg", codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        highdicom.seg.SegmentDescription(
            segment_number=index,
            segment_label=stored_name(classes.names[index]),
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
