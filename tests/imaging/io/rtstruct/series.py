"""Series in any direction and structure sets for them, made with pydicom alone."""

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, RTStructureSetStorage, generate_uid
from scipy.spatial.transform import Rotation

ORIGIN = np.array([-31.3, 12.7, 140.1])


def dataset(**fields):
    found = pydicom.Dataset()
    found.update(fields)
    return found


def save(header, path):
    header.SOPInstanceUID, header.file_meta = generate_uid(), pydicom.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def oblique_series(folder, array, angles=(20, -35, 50), spacing=(3, 0.7, 1.1), tilt=0.0):
    across, down, normal = Rotation.from_euler("xyz", angles, degrees=True).as_matrix().T
    uids = {f"{part}UID": generate_uid() for part in ("StudyInstance", "SeriesInstance", "FrameOfReference")}
    for z, plane in enumerate(array):
        header = dataset(SOPClassUID=CTImageStorage, Modality="CT", RescaleSlope=1, RescaleIntercept=-1100, **uids)
        header.ImageOrientationPatient, header.PixelSpacing = np.round([*across, *down], 8).tolist(), list(spacing[1:])
        header.ImagePositionPatient = (ORIGIN + z * spacing[0] * (normal + tilt * down)).round(4).tolist()
        header.set_pixel_data((plane + 1100).astype(np.uint16), "MONOCHROME2", 12)
        save(header, folder / f"CT{len(array) - z}.dcm")
    return folder


def square(z, top, left, side):
    """Round `side` by `side` pixels, as (slice, row, column)."""
    corners = (0, 0), (0, side), (side, side), (side, 0)
    return [(z, top + down - 0.4, left + across - 0.4) for down, across in corners]


def structure_set(path, series, rois, first=1, undefined_lengths=False):
    """`rois` gives each name its contours: points, or a geometric type and points."""
    slices = list(map(pydicom.dcmread, sorted(series.glob("CT*"), key=lambda file: -int(file.stem[2:]))))
    one, (across, down) = slices[0], np.reshape(slices[0].ImageOrientationPatient, (2, 3))
    step = np.subtract(slices[1].ImagePositionPatient, one.ImagePositionPatient)

    def contour(drawn):
        kind, points = drawn if isinstance(drawn, tuple) else ("CLOSED_PLANAR", drawn)
        mm = ORIGIN + np.array(points) @ [step, down * one.PixelSpacing[0], across * one.PixelSpacing[1]]
        return dataset(ContourGeometricType=kind, ContourData=mm.round(2).ravel().tolist())

    study = dataset(RTReferencedSeriesSequence=[dataset(SeriesInstanceUID=one.SeriesInstanceUID)])
    frame = dataset(FrameOfReferenceUID=one.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    header = dataset(SOPClassUID=RTStructureSetStorage, Modality="RTSTRUCT", SeriesInstanceUID=generate_uid())
    header.ReferencedFrameOfReferenceSequence = [frame]
    header.StructureSetROISequence = [dataset(ROINumber=n, ROIName=name) for n, name in enumerate(rois, first)]
    header.ROIContourSequence = [
        dataset(ReferencedROINumber=n, ContourSequence=list(map(contour, contours)))
        for n, contours in enumerate(rois.values(), first)
    ]
    for element in header.iterall():
        element.is_undefined_length = undefined_lengths and element.VR == "SQ"
    return save(header, path)
