import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid


@pytest.fixture(scope="session")
def put():
    """Save a (z, y, x) array in the format of its name, by other means than the product's."""

    def save(path, array, spacing=(3, 2, 1), origin=(0, 0, 0), **header):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.name.endswith((".nii", ".nii.gz")):
            affine = np.diag([-spacing[2], -spacing[1], spacing[0], 1.0])
            affine[:3, 3] = np.multiply(origin, [-1, -1, 1])
            nibabel.save(nibabel.Nifti1Image(array.T, affine, dtype=array.dtype), path)
        elif path.suffix == ".npy":
            np.save(path, array)
        elif path.suffix in (".png", ".jpg"):
            from PIL import Image

            Image.fromarray(array).save(path)
        elif path.suffix == ".tif":
            import tifffile

            tifffile.imwrite(path, array, **header)
        elif path.suffix == ".h5":
            import h5py

            with h5py.File(path, "w") as file:
                file.update({"image": array, **header})
        else:
            import SimpleITK as sitk

            image = sitk.GetImageFromArray(array)
            image.SetSpacing(spacing[::-1])
            image.SetOrigin(origin)
            for key, value in header.items():
                image.SetMetaData(key, str(value))
            sitk.WriteImage(image, path)
        return path

    return save


@pytest.fixture(scope="session")
def volume():
    """A small image that differs with its seed, and labels for it."""

    def make(seed=0, values=(1, 2)):
        labels = np.zeros((5, 12, 14), np.int16)
        for row, value in enumerate(values):
            labels[1:4, 1 + 3 * row : 4 + 3 * row, 2:7] = value
        return np.random.default_rng(seed).integers(-500, 500, labels.shape, np.int16), labels

    return make


@pytest.fixture(scope="session")
def put_series():
    """Save a (z, y, x) int16 array as a CT series whose file names do not follow its slices."""

    def save(folder, array, heights=None, patient="someone", tilt=0.0, syntax=None):
        folder.mkdir(parents=True, exist_ok=True)
        study, series = generate_uid(), generate_uid()
        for plane, height in zip(array, heights or [3.0 * z for z in range(len(array))], strict=True):
            header = pydicom.Dataset()
            header.file_meta = pydicom.dataset.FileMetaDataset()
            header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            header.SOPClassUID, header.SOPInstanceUID = CTImageStorage, generate_uid()
            header.StudyInstanceUID = header.FrameOfReferenceUID = study
            header.SeriesInstanceUID, header.Modality, header.PatientID = series, "CT", patient
            header.ImageOrientationPatient, header.PixelSpacing = [1, 0, 0, 0, 1, 0], [2, 1]
            header.ImagePositionPatient = [0, tilt * height, height]
            header.RescaleSlope, header.RescaleIntercept = 1, -1024
            header.set_pixel_data((plane + 1024).astype(np.uint16), "MONOCHROME2", 12, generate_instance_uid=False)
            if syntax:
                header.compress(syntax, generate_instance_uid=False)
            header.save_as(folder / f"IM{header.SOPInstanceUID[-12:]}", enforce_file_format=True)
        return folder

    return save
