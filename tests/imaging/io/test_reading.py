import csv
import re

import nibabel
import numpy as np
import pytest
from PIL import Image

from fewseg import FewsegError
from fewseg.imaging.classes import COLOUR
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import Source, find_scans, read_scan


def test_every_file_reads_as_its_manifest_says(shared):
    folder = shared / "formats"
    rows = list(csv.DictReader((folder / "MANIFEST.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) >= 12
    for row in rows:
        path, reading = folder / row["file"], row["nibabel_reading"] or row["simpleitk_reading"]
        if "4D" in row["special"]:
            with pytest.raises(FewsegError, match=r"overlaps .* 15,514 voxels" if "seg" in path.name else "4D"):
                read_scan(path)
            if "seg" in path.name:
                continue
        scan = read_scan(Source((path,), channels=2) if "4D" in row["special"] else path)
        size, spacing, origin = (np.array(text.split(","), float)[:3] for text in re.findall(r" \((.*?)\)", reading))
        ras = np.diag([-1, -1, 1, 1]) @ scan.grid.affine[:, [2, 1, 0, 3]]
        assert scan.grid.shape[::-1] == tuple(size)
        assert np.allclose(scan.grid.spacing[::-1], spacing, atol=1e-3)
        assert np.allclose((ras if "(RAS)" in reading else scan.grid.affine)[:3, 3], origin, atol=1e-3)
        assert f"axes {''.join(nibabel.aff2axcodes(ras))}" in reading
        if "range" in reading:
            assert reading.endswith(f"range {scan.array.min()}..{scan.array.max()}")
        else:
            assert reading.endswith(f"values {read_label(path).values}".replace(", ", ","))


def test_slicer_segments_keep_their_names(shared):
    folder = shared / "formats/slicer_seg"
    label = read_label(folder / "Segmentation.seg.nrrd", read_scan(folder / "CTChest4.nrrd").grid)
    assert (label.segments[5], np.count_nonzero(label.array == 5)) == ("right lung", 34450)


def test_the_dicom_series_pairs_with_its_flipped_label_map(shared):
    scan = read_scan(shared / "formats/totalsegmentator/example_ct_dicom")
    path = shared / "formats/totalsegmentator/example_seg_dicom.nii.gz"
    label = read_label(path, scan.grid).array
    assert np.array_equal(label, np.asarray(nibabel.load(path).dataobj).T[:, ::-1])
    assert scan.array[0][label == 32].mean() > 150  # a vertebra is bone
    assert scan.modality == "CT"


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".npy", ".h5", ".tif"])
def test_every_format_gives_the_same_voxels(tmp_path, put, volume, suffix):
    image, _ = volume()
    scan = read_scan(put(tmp_path / f"é 1{suffix}", image))
    assert np.array_equal(scan.array, image[None])
    assert scan.grid.spacing == (None if suffix in (".npy", ".h5", ".tif") else (3, 2, 1))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".npy", ".h5", ".tif", ".png"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_damaged_file_is_refused_by_name(tmp_path, put, suffix, kept):
    image = np.random.default_rng(0).integers(0, 9999, (5, 40, 40), np.uint16)
    path = put(
        tmp_path / f"cut{suffix}",
        image[0] if suffix == ".png" else image,
        **({"compression": "zlib"} if suffix == ".tif" else {}),
    )
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(FewsegError, match=f"cut{suffix}"):
        read_scan(path)


def test_a_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}]]))
    with pytest.raises(FewsegError, match="objects"):
        read_scan(tmp_path / "a.npy")


def test_nifti_scaling_and_units_are_applied(tmp_path, volume):
    stored, _ = volume()
    image = nibabel.Nifti1Image(stored.T, np.diag([500, 500, 2000, 1]))
    image.header.set_slope_inter(0.5, -1024)
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "a.nii.gz")
    scan = read_scan(tmp_path / "a.nii.gz")
    assert np.array_equal(scan.array[0], stored * 0.5 - 1024)
    assert scan.grid.spacing == (2, 0.5, 0.5)


def test_voxels_that_are_not_finite_take_the_minimum(tmp_path, put):
    scan = read_scan(put(tmp_path / "a.npy", np.array([[np.nan, 2], [np.inf, 5]])))
    assert (scan.array.ravel().tolist(), scan.repaired) == ([2, 2, 2, 5], 2)


def test_pictures_and_masks_in_every_mode(tmp_path, put):
    mask = np.kron([[0, 1], [2, 0]], np.ones((4, 4))).astype(np.uint8)
    colours = np.array([[0, 0, 0], [0, 0, 255], [255, 255, 255]], np.uint8)
    indexed = Image.fromarray(mask)
    indexed.putpalette(colours.tobytes())
    indexed.save(tmp_path / "palette.png")
    assert np.array_equal(read_label(tmp_path / "palette.png").array[0], mask)
    assert np.array_equal(read_scan(tmp_path / "palette.png").array[:, 0], np.moveaxis(colours[mask], -1, 0))
    for name in ("rgb.png", "rgb.tif"):
        assert read_label(put(tmp_path / name, colours[mask])).values == [0, 255, COLOUR + 255]
    assert read_label(put(tmp_path / "bits.png", mask > 0)).values == [0, 1]
    assert read_scan(put(tmp_path / "deep.png", mask * np.uint16(30000))).array.max() == 60000
    assert read_scan(put(tmp_path / "grey.png", np.dstack([mask] * 3))).array.shape == (1, 1, 8, 8)
    assert read_scan(Source((tmp_path / "grey.png",), channels=3)).array.shape == (3, 1, 8, 8)


def test_dicom_slices_are_ordered_by_position_and_keep_a_tilt(tmp_path, put_series, volume):
    image, _ = volume()
    folder = put_series(tmp_path / "ct", image, tilt=0.25)
    (folder / "notes.txt").write_text("no scan")
    (folder / "copy").write_bytes(next(folder.glob("IM*")).read_bytes())
    scan = read_scan(folder)
    assert np.array_equal(scan.array[0], image)
    assert np.allclose(scan.grid.affine[:3, :3], [[0, 0, 1], [0.75, 2, 0], [3, 0, 0]])


@pytest.mark.parametrize(("heights", "cause"), [([0, 3, 6, 12, 15], "missing"), ([0, 0, 3, 3, 6], "4D")])
def test_dicom_slices_that_form_no_volume_are_refused(tmp_path, put_series, volume, heights, cause):
    with pytest.raises(FewsegError, match=cause):
        read_scan(put_series(tmp_path, volume()[0], heights))


def test_finding_scans(tmp_path, put, put_series, volume):
    image, _ = volume()
    for name in ("a_0000.nii.gz", "a_0001.nii.gz", "more/b.mhd", ".hidden/c.nii", "._d.nii"):
        put(tmp_path / name, image)
    (tmp_path / ".DS_Store").write_text("")
    for name in ("one", "two", "two"):
        put_series(tmp_path / name, image)
    rest = ["more_b", "one", "two_series1", "two_series2"]
    assert [item.name for item in find_scans([tmp_path, tmp_path / "one"])] == ["a_0000", "a_0001", *rest]
    joined = find_scans([tmp_path], channels=2)
    assert [item.name for item in joined] == ["a", *rest]
    assert read_scan(joined[0].source).array.shape == (2, *image.shape)
    assert [item.name for item in find_scans((tmp_path / "one").iterdir())] == ["one"]
    with pytest.raises(FewsegError, match="2 are expected"):
        read_scan(joined[1].source)
    with pytest.raises(FewsegError, match="2 DICOM series"):
        read_scan(tmp_path / "two")


def test_a_grey_level_is_a_class_unless_it_only_lines_an_edge(tmp_path, put):
    mask = np.tile(np.array([0, 0, 128, 128, 255, 255], np.uint8), (4, 1))
    assert read_label(put(tmp_path / "a.png", mask)).values == [0, 128, 255]
    with pytest.raises(FewsegError, match=r"anti-aliased.*0, 128, 255"):
        read_label(put(tmp_path / "b.png", np.delete(mask, 2, axis=1)))
