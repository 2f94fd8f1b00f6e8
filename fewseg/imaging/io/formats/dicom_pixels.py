"""The values of DICOM pixels. GDCM decodes them, compressed or not; what it scales wrongly is scaled here."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_modality_lut, pixel_array

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import fill
from fewseg.imaging.io.formats.dicom_geometry import of_frames

_PIXEL_FORM = (
    *("SOPClassUID", "PhotometricInterpretation", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
    *("RescaleSlope", "RescaleIntercept"),
)
_MEASUREMENTS = ("CT", "PT")  # their values have a unit, in whichever shade they are to be shown


def _stored_values(header: Any) -> np.ndarray:
    """(frames, y, x), as the file holds them."""
    from fewseg.imaging.io.formats.itk import load

    syntax = header.file_meta.get("TransferSyntaxUID")
    if syntax and not syntax.is_compressed and not syntax.is_deflated:
        return pixel_array(header.filename).reshape(-1, header.Rows, header.Columns)
    # GDCM cannot be told to leave the values alone, so it is given the pixels without the fields that it would apply.
    whole = pydicom.dcmread(header.filename, force=True)
    bare: Any = whole.group_dataset(0x28)
    bare.update(whole.group_dataset(0x7FE0))
    bare.update({"SOPClassUID": uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "SOPInstanceUID": "1"})
    bare.update({"PhotometricInterpretation": "MONOCHROME2", "RescaleSlope": 1, "RescaleIntercept": 0})
    bare.file_meta = pydicom.dataset.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = syntax or uid.ImplicitVRLittleEndian
    with tempfile.TemporaryDirectory() as folder:
        bare.save_as(path := Path(folder, "pixels.dcm"), enforce_file_format=True)
        return load(path, None, "GDCMImageIO")[0][0]


def _scaled(values: np.ndarray, header: Any, item: Any) -> np.ndarray:
    if header.get("ModalityLUTSequence"):
        return apply_modality_lut(values, header).astype(float)
    return values * float(item.get("RescaleSlope") or 1) + float(item.get("RescaleIntercept") or 0)


def _real_values(header: Any, items: list[Any]) -> np.ndarray:
    """Each frame on its own scale, and with bright as high."""
    stored = _stored_values(header)
    array = np.empty(stored.shape, np.float32)
    turned = header.PhotometricInterpretation == "MONOCHROME1" and header.get("Modality") not in _MEASUREMENTS
    for index, item in enumerate(items * len(stored) if len(items) == 1 else items):
        values = _scaled(stored[index], header, item)
        if turned:
            lowest = -(1 << header.BitsStored - 1) if header.PixelRepresentation else 0
            ends = np.array([lowest, lowest + (1 << header.BitsStored) - 1])
            values = _scaled(ends, header, item).sum() - values
        array[index] = values
    return array[None]


def decoded(header: Any) -> tuple[np.ndarray, Grid]:
    """(channels, frames, y, x), and the grid that programs built on ITK give it."""
    from fewseg.imaging.io.formats.itk import grid_by_itk, load

    path, items = Path(header.filename), of_frames(header, "PixelValueTransformationSequence")
    unusual = header.get("PhotometricInterpretation") == "MONOCHROME1" or header.get("ModalityLUTSequence")
    if header.get("SamplesPerPixel", 1) == 1 and (unusual or any(item is not header for item in items)):
        grid = grid_by_itk(path, "GDCMImageIO")  # first, as it refuses a size that is too large
        return _real_values(header, items), grid
    array, grid, _ = load(path, None, "GDCMImageIO")
    return array.astype(np.float32) if array.dtype == float else array, grid


def plain_ct(slices: list[Any]) -> np.ndarray | None:
    """The usual, uncompressed CT in whole HU, read in about half the time that GDCM takes; None for anything else."""
    forms = {(header.file_meta.get("TransferSyntaxUID"), *map(header.get, _PIXEL_FORM)) for header in slices}
    syntax, kind, photometric, allocated, bits, high, signed, slope, intercept = next(iter(forms))
    usual = (kind, photometric, allocated, slope) == (uid.CTImageStorage, "MONOCHROME2", 16, 1) and len(forms) == 1
    plain = syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
    if not (usual and plain and bits and high == bits - 1 and intercept is not None and intercept % 1 == 0):
        return None
    array = np.empty((len(slices), slices[0].Rows, slices[0].Columns), "<i2" if signed else "<u2")
    for plane, header in zip(array, slices, strict=True):
        with Path(header.filename).open("rb") as file:
            file.seek(header.pixels_at)
            fill(file, plane)
        plane <<= 16 - bits  # the bits above those stored may hold anything
        plane >>= 16 - bits
    if not -(2**15) <= int(array.min()) + min(intercept, 0) <= int(array.max()) + max(intercept, 0) < 2**15:
        return np.add(array, int(intercept), dtype=np.int32)[None]
    return np.add(array.view("<i2"), np.int16(intercept), out=array.view("<i2"))[None]
