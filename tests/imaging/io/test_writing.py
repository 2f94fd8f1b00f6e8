import resource

import highdicom
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from fewseg import FewsegError
from fewseg.imaging.classes import COLOUR, build_table
from fewseg.imaging.data.dataset import open_dataset, read_case
from fewseg.imaging.geometry import Grid, aligned
from fewseg.imaging.io.dicom_seg import write_dicom_seg
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import Source, find_scans, read_scan
from fewseg.imaging.io.writing import write_labels, write_maps
from fewseg.imaging.phantom import write_phantom
from fewseg.imaging.render.meshes import surface, volumes, write_surfaces
from fewseg.imaging.render.pictures import key_slice, overlay, palette, save_sheet

CLASSES = build_table([1, 2], {1: "Hüfte/left"})


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".npy", ".h5", ".tif", ".png"])
@pytest.mark.parametrize("flat", [False, True])
def test_outputs_keep_name_format_and_grid(tmp_path, put, volume, suffix, flat):
    image, label = volume(values=(1, 300))
    if flat or suffix == ".png":
        image, label = image[2].view(np.uint16), label[2:3]
    (item,) = find_scans([put(tmp_path / f"a{suffix}", image)])
    grid = read_scan(item.source).grid
    path = write_labels(label, item, tmp_path / "out")
    written = read_label(path)
    assert (path.name, written.grid) == (f"a{suffix}", grid)
    assert np.array_equal(written.array, label)
    if suffix not in (".npy", ".h5"):
        theirs = [sitk.ReadImage(file) for file in (path, tmp_path / path.name)]
        assert len({(i.GetSize(), i.GetSpacing(), i.GetOrigin(), i.GetDirection()) for i in theirs}) == 1
    maps = np.stack([label / 300, 1 - label / 300]).astype(np.float16)
    stored = write_maps(maps, item, tmp_path / "out", "probabilities")
    assert np.array_equal(read_scan(Source((stored,), channels=2)).array, maps)
    for folder in (tmp_path, tmp_path / "out"):
        with pytest.raises(FewsegError, match="already exists"):
            write_labels(label, item, folder)
    assert not list(tmp_path.rglob(".partial*"))


def test_a_nifti_header_keeps_its_geometry_and_drops_its_text(tmp_path, volume):
    image = nibabel.Nifti2Image(volume()[0].T, np.diag([1, 2, 3, 1]))
    image.set_qform(np.diag([-1, 2, 3, 1]), 1)
    image.header["descrip"] = "Jane Doe"
    image.header.set_slope_inter(2, 5)
    nibabel.save(image, tmp_path / "a.nii")
    path = write_labels(volume()[1], find_scans([tmp_path])[0], tmp_path / "out")
    written = nibabel.load(path)
    assert np.array_equal([written.get_qform(), written.get_sform()], [image.get_qform(), image.get_sform()])
    assert np.array_equal(written.get_fdata().T, volume()[1])
    assert b"Jane" not in path.read_bytes()


def test_colour_masks_come_back_in_colour(tmp_path, put):
    (item,) = find_scans([put(tmp_path / "a.jpg", np.zeros((1, 3), np.uint8))])
    path = write_labels(np.array([[[0, 255, COLOUR + 0xFF8000]]]), item, tmp_path)
    assert np.array(Image.open(path)).tolist() == [[[0, 0, 0], [255, 255, 255], [255, 128, 0]]]


@pytest.mark.parametrize("empty", [False, True])
def test_a_dicom_series_gives_nifti_or_dicom_seg(tmp_path, put_series, volume, empty):
    image, label = volume()
    label *= not empty
    (item,) = find_scans([put_series(tmp_path / "ct", image)])
    path = write_labels(label, item, tmp_path)
    assert (path.name, read_label(path).grid) == ("ct.nii.gz", read_scan(item.source).grid)
    segmentation = highdicom.seg.segread(write_dicom_seg(label, item, tmp_path, CLASSES))
    sources = sorted(map(highdicom.imread, item.source.paths), key=lambda header: header.ImagePositionPatient[2])
    stored = segmentation.get_pixels_by_source_instance(
        [header.SOPInstanceUID for header in sources], combine_segments=True, assert_missing_frames_are_empty=True
    )
    assert np.array_equal(stored, label)
    assert segmentation.get_segment_description(1).segment_label == "Hüfte/left"


def test_dicom_seg_of_a_series_whose_uids_were_blanked(shared, tmp_path):
    (item,) = find_scans([shared / "formats/totalsegmentator/example_ct_dicom"])
    grid = read_scan(item.source).grid
    indices = CLASSES.encode(read_label(shared / "formats/totalsegmentator/example_seg_dicom.nii.gz", grid).array)
    stored = highdicom.seg.segread(write_dicom_seg(indices, item, tmp_path, CLASSES)).get_volume(combine_segments=True)
    assert indices.any()
    assert np.array_equal(aligned(stored.array, Grid(stored.spatial_shape, stored.affine), grid, cropped=True), indices)


@pytest.mark.parametrize("handedness", [1, -1])
def test_a_mesh_is_closed_faces_outwards_and_lies_in_the_patient(tmp_path, handedness):
    ball = np.linalg.norm(np.indices((21, 21, 21)) - 10, axis=0) <= 10
    grid = Grid(ball.shape, [[0, 0, handedness, 5], [0, 2, 0, 6], [3, 0, 0, 7], [0, 0, 0, 1]])
    vertices, faces = surface(ball, grid)
    assert np.allclose(vertices.mean(0), [5 + 10 * handedness, 26, 37], atol=0.01)
    ml = volumes(ball.astype(np.uint8), grid, CLASSES)[0]["ml"]
    assert ml == pytest.approx(ball.sum() * 0.006)
    assert np.linalg.det(vertices[faces]).sum() / 6000 == pytest.approx(ml, rel=0.02)
    edges = {(a, b) for face in faces.tolist() for a, b in zip(face, [*face[1:], face[0]], strict=True)}
    assert edges == {(b, a) for a, b in edges}
    (path,) = write_surfaces(ball.astype(np.uint8), grid, CLASSES, "a", tmp_path)
    assert (path.name, path.stat().st_size) == ("a_1_Hüfte_left.stl", 84 + 50 * len(faces))


def test_pictures_show_the_classes_in_true_proportions(tmp_path, volume):
    image, label = volume()
    assert label[key_slice(label)].any()
    assert len(np.unique(palette(60), axis=0)) == 60
    drawn = overlay(image[2], label[2], outline=True)
    assert np.array_equal(drawn[1, 2], palette(3)[1])
    assert np.ptp(drawn[2, 4]) == 0
    sheet = np.array(Image.open(save_sheet(tmp_path / "a.png", [("a", image, {"b": label}, (3, 2, 1))], CLASSES, "c")))
    rows, columns = np.nonzero((sheet[70:] == palette(3)[1]).all(-1))
    assert np.ptp(rows) / np.ptp(columns) == pytest.approx(6 / 5, rel=0.05)


def test_the_phantom_has_its_left_hip_on_the_left(tmp_path):
    dataset = open_dataset(write_phantom(tmp_path / "a", cases=3, labelled=2))
    assert (dataset.problems, dataset.label_files, dataset.classes.names[2]) == ([], (2, 1), "left hip")
    scan, labels = read_case(dataset.labelled[0], dataset.classes)
    left, right = (surface(labels == index, scan.grid)[0][:, 0].mean() for index in (2, 3))
    assert left > 30 > -30 > right
    assert open_dataset(write_phantom(tmp_path / "b", cases=3, labelled=2)).fingerprint == dataset.fingerprint
    with pytest.raises(FewsegError, match="not empty"):
        write_phantom(tmp_path / "a")


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".npy", ".h5", ".tif", ".png"])
@pytest.mark.parametrize("room", [0.3, 0.999])
def test_a_full_disk_leaves_no_label_map(tmp_path, put, suffix, room):
    label = np.random.default_rng(0).integers(0, 9, (1, 150, 150), np.uint8)
    (item,) = find_scans([put(tmp_path / f"a{suffix}", label[0])])
    size = max(path.stat().st_size for path in write_labels(label, item, tmp_path / "whole").parent.iterdir())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(room * size), limits[1]))
    try:
        with pytest.raises((OSError, FewsegError), match=f"a{suffix}"):
            write_labels(label, item, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "out").iterdir())
