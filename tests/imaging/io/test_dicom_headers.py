"""What a DICOM header states is used, and what it does not state is unknown."""

import struct

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

import fewseg
from fewseg import FewsegError
from fewseg.imaging.classes import build_table
from fewseg.imaging.io.dicom_seg import write_dicom_seg
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import find_scans, read_scan
from fewseg.imaging.io.rtstruct.writing import write_rtstruct
from fewseg.imaging.io.writing import write_labels
from fewseg.imaging.planning.plan import Layout
from fewseg.imaging.render.meshes import volumes

FRAMES = np.random.default_rng(0).integers(0, 200, (4, 10, 12)).astype(np.uint16)
AXIAL = [1, 0, 0, 0, 1, 0]
CLASSES = build_table([1], {})
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.RLELossless]


def group(**fields):
    item = pydicom.Dataset()
    item.update(fields)
    return [item]


def dicom(path, pixels, kind, syntax=uid.ExplicitVRLittleEndian, **fields):
    (header,) = group(SOPClassUID=kind, SOPInstanceUID=uid.generate_uid())
    header.set_pixel_data(pixels, "MONOCHROME2", 12)
    header.update(fields)
    if syntax.is_compressed:
        header.compress(syntax)
    path.parent.mkdir(exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def region(cm, kind=1):
    units = {"PhysicalUnitsXDirection": 3 if kind == 1 else 4, "PhysicalUnitsYDirection": 3}
    return group(RegionSpatialFormat=kind, PhysicalDeltaX=cm, PhysicalDeltaY=2 * cm, **units)


def enhanced(heights, slopes):
    shared = group(
        PlaneOrientationSequence=group(ImageOrientationPatient=AXIAL), PixelMeasuresSequence=group(PixelSpacing=[2, 1])
    )
    frames = [
        group(
            PlanePositionSequence=group(ImagePositionPatient=[0, 0, height]),
            PixelValueTransformationSequence=group(RescaleSlope=slope, RescaleIntercept=-1),
        )[0]
        for height, slope in zip(heights, slopes, strict=True)
    ]
    return {"SharedFunctionalGroupsSequence": shared, "PerFrameFunctionalGroupsSequence": frames}


def nuclear(kind="RECON TOMO", step=-4, slices=(1, 2, 3, 4)):
    detector = group(ImagePositionPatient=[-5, -6, 100], ImageOrientationPatient=AXIAL)
    about = {"Modality": "NM", "ImageType": ["ORIGINAL", "PRIMARY", kind, "EMISSION"], "SliceVector": list(slices)}
    return about | {"PixelSpacing": [2, 1], "SpacingBetweenSlices": step, "DetectorInformationSequence": detector}


DX, NM, US = uid.DigitalXRayImageStorageForPresentation, uid.NuclearMedicineImageStorage, uid.UltrasoundImageStorage
CAPTURE, PET = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, uid.EnhancedPETImageStorage
PIXEL, UNKNOWN = {"PixelSpacing": [2, 1]}, (None, None, None)
PLACED = {"ImagePositionPatient": [1, 2, 3], "ImageOrientationPatient": AXIAL}
MAGNIFIED = {"ImagerPixelSpacing": [3, 1.5], "EstimatedRadiographicMagnificationFactor": 1.5}
# The number of frames, the class, the fields, and the sizes in mm.
FILES = {
    "radiograph": (1, DX, {"Modality": "DX", "ImagerPixelSpacing": [2, 1], "SliceThickness": 5}, (None, 2, 1)),
    "calibrated": (1, DX, {"ImagerPixelSpacing": [3, 3], **PIXEL}, (None, 2, 1)),
    "magnified": (1, DX, MAGNIFIED, (None, 2, 1)),
    "zero": (1, DX, {"PixelSpacing": [0, 0]}, UNKNOWN),
    "film": (1, uid.SecondaryCaptureImageStorage, {"NominalScannedPixelSpacing": [2, 1]}, (None, 2, 1)),
    "slice": (1, uid.MRImageStorage, {"SliceThickness": 5, **PIXEL, **PLACED}, (5, 2, 1)),
    "unsized": (1, uid.SecondaryCaptureImageStorage, PLACED, UNKNOWN),
    "doppler": (1, US, {"SequenceOfUltrasoundRegions": region(9, kind=3) + region(0.1)}, (None, 2, 1)),
    "two scales": (1, US, {"SequenceOfUltrasoundRegions": region(0.2) + region(0.1)}, UNKNOWN),
    "cine": (4, uid.UltrasoundMultiFrameImageStorage, {"SequenceOfUltrasoundRegions": region(0.1)}, (None, 2, 1)),
    "timed": (4, CAPTURE, {"FrameIncrementPointer": 0x00181063, "SliceThickness": 3, **PIXEL}, (None, 2, 1)),
    "gap": (4, CAPTURE, {"SpacingBetweenSlices": 3, "SliceThickness": 5, **PIXEL}, (3, 2, 1)),
    "thickness": (4, CAPTURE, {"SliceThickness": 3, **PIXEL, **PLACED}, (3, 2, 1)),
    "locations": (4, CAPTURE, {"SliceLocationVector": [6, 0, 3, 9], **PIXEL}, (3, 2, 1)),
    "spect": (4, NM, nuclear(), (4, 2, 1)),
    "projections": (4, NM, nuclear("TOMO"), (None, 2, 1)),
    "shuffled": (4, PET, enhanced([6, 0, 9, 3], [1] * 4), (3, 2, 1)),
}


@pytest.mark.parametrize("name", FILES)
def test_sizes_are_the_stated_ones_and_label_maps_read_back(tmp_path, name):
    count, kind, fields, sizes = FILES[name]
    (item,) = find_scans([dicom(tmp_path / "a.dcm", FRAMES if count > 1 else FRAMES[0], kind, **fields)])
    grid = read_scan(item.source).grid
    assert grid.sizes == pytest.approx(sizes)
    assert (grid.spacing is None) == (None in sizes[count == 1 :])
    label = (FRAMES[:count] > 150).astype(np.uint8)
    label[1:][-1:] = 0
    ml = None if None in sizes else pytest.approx(label.sum() * np.prod(sizes) / 1000)
    assert volumes(label, grid, CLASSES)[0]["ml"] == ml
    plain = write_labels(label, item, tmp_path / "out")
    assert read_label(plain).grid == grid
    if grid.oriented:
        contours = write_rtstruct(label, item, tmp_path / "out", grid, CLASSES)
        assert np.array_equal(read_label(contours, grid).array, label)
    else:
        with pytest.raises(FewsegError, match="where it lies"):
            write_rtstruct(label, item, tmp_path / "out", grid, CLASSES)
    if count > 1 and not grid.oriented:
        with pytest.raises(FewsegError, match="where its frames lie"):
            write_dicom_seg(label, item, tmp_path / "out", CLASSES)
        return
    segmentation = write_dicom_seg(label, item, tmp_path / "out", CLASSES)
    assert np.array_equal(read_label(segmentation, grid).array, label)
    assert fewseg.evaluate(segmentation, plain)["mean"]["dice"] == 1


def test_a_cine_loop_is_planned_by_its_pixels_and_scored_in_voxels(tmp_path, put):
    _, kind, fields, _ = FILES["cine"]
    grid = read_scan(dicom(tmp_path / "images/a.dcm", FRAMES, kind, **fields)).grid
    put(tmp_path / "labels/a.npy", (FRAMES > 99).astype(np.uint8))
    assert (Layout(dims=2).extent(grid)[1][1:], Layout(dims=3).extent(grid)[1]) == ((2, 1), None)
    assert fewseg.check(tmp_path)["spacings"]["median"] == [None, 2, 1]
    assert fewseg.evaluate(tmp_path / "labels", tmp_path)["unit"] == "voxels"


@pytest.mark.parametrize("step", [4, -4])
def test_spect_is_stacked_from_its_detector_position(tmp_path, step):
    scan = read_scan(dicom(tmp_path / "a.dcm", FRAMES, NM, **nuclear(step=step)))
    assert np.array_equal(scan.array[0], FRAMES)
    assert (scan.grid.matrix @ [3, 1, 1, 1]).tolist() == [-4, -4, 100 + 3 * step, 1]
    with pytest.raises(FewsegError, match="4D"):
        read_scan(dicom(tmp_path / "gated.dcm", FRAMES, NM, **nuclear("RECON GATED TOMO", step, (1, 2, 1, 2))))


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_each_frame_has_its_own_slope(tmp_path, syntax):
    path = dicom(tmp_path / "a.dcm", FRAMES, PET, syntax, **enhanced([3, 0, 6, 9], [0.5, 1, 2, 10]))
    assert np.array_equal(read_scan(path).array[0], (FRAMES.T * [0.5, 1, 2, 10] - 1).T[[1, 0, 2, 3]])


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_monochrome1_is_turned_round_unless_its_values_have_a_unit(tmp_path, syntax):
    def read(pixels, **fields):
        path = dicom(tmp_path / "a.dcm", pixels, DX, syntax, PhotometricInterpretation="MONOCHROME1", **fields)
        return read_scan(path).array[0, 0]

    signed = FRAMES[0].astype(np.int16) - 100
    assert np.array_equal(read(FRAMES[0]), 4095 - FRAMES[0])
    assert np.array_equal(read(signed), -1 - signed)
    assert np.array_equal(read(signed, Modality="PT", RescaleSlope=2, RescaleIntercept=0), 2 * signed)


def test_a_modality_lut_is_applied(tmp_path):
    table = np.arange(200, dtype=np.uint16) ** 2
    (lut,) = group()
    lut.add_new("LUTDescriptor", "US", [200, 0, 16])
    lut.add_new("LUTData", "US", table.tolist())
    path = dicom(tmp_path / "a.dcm", FRAMES[0], DX, ModalityLUTSequence=[lut])
    assert np.array_equal(read_scan(path).array[0, 0], table[FRAMES[0]])


def test_slices_of_two_pixel_sizes_are_refused(tmp_path, put_series):
    path = next(put_series(tmp_path, FRAMES.astype(np.int16)).iterdir())
    header = pydicom.dcmread(path)
    header.PixelSpacing = [1, 1]
    header.save_as(path)
    with pytest.raises(FewsegError, match="differ in pixel size"):
        read_scan(tmp_path)


def test_a_label_that_itk_drew_on_a_file_that_it_misplaces(tmp_path):
    path = dicom(tmp_path / "a.dcm", FRAMES, uid.CTImageStorage, **FILES["thickness"][2])
    sitk.WriteImage(sitk.ReadImage(path) > 99, tmp_path / "a.nii")
    assert np.array_equal(read_label(tmp_path / "a.nii", read_scan(path).grid).array, FRAMES > 99)


def siemens(**fields):
    """A CSA header."""
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields), 77)
    for name, (kind, *values) in fields.items():
        data += struct.pack("<64si4s3i", name.encode(), len(values), kind.encode(), 0, len(values), 77)
        data += b"".join(struct.pack("<4i4s", 4, 4, 77, 4, str(value).encode()) for value in values)
    return data


def test_a_mosaic_is_a_volume_if_its_header_says_how(tmp_path):
    tiled = np.block([[FRAMES[0], FRAMES[1]], [FRAMES[2], 0 * FRAMES[3]]])
    fields = {"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"], "SpacingBetweenSlices": 3, **PIXEL, **PLACED}
    path = dicom(tmp_path / "a.dcm", tiled, uid.MRImageStorage, **fields)
    with pytest.raises(FewsegError, match=r"it is a mosaic.*dcm2niix"):
        read_scan(path)
    header = pydicom.dcmread(path)
    private = siemens(NumberOfImagesInMosaic=("US", 3), SliceNormalVector=("FD", 0, 0, -1))
    header.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", private)
    header.save_as(path)
    scan = read_scan(path)
    assert np.array_equal(scan.array[0], FRAMES[:3])
    assert (scan.grid.matrix @ [1, 0, 0, 1]).tolist() == [1 + 6, 2 + 10, 3 - 3, 1]
