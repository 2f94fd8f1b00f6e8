"""Data sets as other programs export them give the classes and voxels of a clean one."""

import json
import unicodedata

import highdicom
import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom.sr.codedict import codes

import fewseg
from fewseg import FewsegError
from fewseg.imaging.classes import build_table
from fewseg.imaging.data.dataset import open_dataset, read_case
from fewseg.imaging.io.dicom_seg import write_dicom_seg
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import find_scans, read_scan
from fewseg.imaging.io.writing import write_labels


def learnt(root):
    """The label maps that training would see, in the user's values."""
    dataset = open_dataset(root)
    assert dataset.problems == []
    return [dataset.classes.decode(read_case(case, dataset.classes)[1]).tolist() for case in dataset.labelled]


def slicer(**segments):
    fields = [(n, key, text) for n, pair in enumerate(segments.items()) for key, text in zip("NL", pair, strict=True)]
    return {f"Segment{number}_{'Name' if key == 'N' else 'LabelValue'}": text for number, key, text in fields}


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/case{}.NII.GZ", "labels/case{}_seg.Nii"),
        ("Images/case{}.MHA", "Masks/Case{}-label.NRRD"),
        ("image/case{}.nii", "label/case{}mask.nii"),
        ("images/case{}.nii", "labels/case{}.nii.seg.nrrd"),
        ("images/case{}_0000.nii", "labels/case{}_gt.nii"),
        ("images/case{}.nii", "images/case{}_mask.nii"),
        ("images/case{}.nii", "labels/case{}/Untitled.nii"),
        ("images/" + unicodedata.normalize("NFD", "José{}.nii"), "labels/José{}.nii"),
        ("case{}.nii", "case{}_seg.nii"),
        ("scans/case{}.nii", "masks/case{}.nii"),
        ("volume-{}.nii", "segmentation-{}.nii"),
        ("case_{}/imaging.nii", "case_{}/segmentation.nii"),
    ],
)
def test_names_and_folders_as_people_have_them(tmp_path, put, volume, image, label):
    for number in (1, 2):
        for name, array in zip((image, label), volume(number), strict=True):
            path = tmp_path / "data" / name.format(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(put(tmp_path / "store" / name.format(number).lower(), array))
            path.with_name(f"._{path.name}").write_text("")
    assert learnt(tmp_path / "data") == [volume()[1].tolist()] * 2
    assert open_dataset(tmp_path / "data").label_files == (2, 0)
    for item in find_scans(case.image.paths[0] for case in open_dataset(tmp_path / "data").labelled[:1]):
        assert np.array_equal(read_label(write_labels(volume()[1], item, tmp_path / "out")).array, volume()[1])


def test_a_manifest_finds_accents_however_they_are_stored(tmp_path, put, volume):
    for part, array in zip(("é", "ü"), volume(), strict=True):
        put(tmp_path / unicodedata.normalize("NFD", f"{part}/ñ.nii"), array)
    (tmp_path / "manifest.csv").write_text("image,label\né/ñ.nii,ü/ñ.nii\n", "utf-16")
    assert learnt(tmp_path) == [volume()[1].tolist()]


@pytest.mark.parametrize(("image", "masks"), [("images/s{}.nii", "labels/s{}"), ("s{}/ct.nii", "s{}/segmentations")])
def test_a_mask_for_each_class(tmp_path, put, volume, image, masks):
    root, label = tmp_path / "data", volume()[1]
    for number in (1, 2):
        put(root / image.format(number), volume(number)[0])
        for name, value in {"spleen": 2, "liver": 1, "brain": 9}.items():
            put(root / masks.format(number) / f"{name}.nii.gz", (label == value).astype(np.uint8))
    dataset = open_dataset(root)
    assert (dataset.problems, dataset.classes.names[1:]) == ([], ("liver", "spleen"))
    for item in find_scans([root / image.format(number) for number in (1, 2)]):
        folder = tmp_path / "found" / item.source.paths[0].parent.name
        write_labels(dataset.classes.decode(label), item, folder, classes=dataset.classes)
    assert fewseg.evaluate(tmp_path / "found", root)["mean"]["dice"] == 1

    bare = put(tmp_path / "s2.nii", label * 5)
    if (root / "labels").exists():
        assert fewseg.evaluate(tmp_path / "found/images", root / "labels")["mean"]["dice"] == 1
        for pair in ((bare, root / "labels"), (root / "labels", bare)):
            with pytest.raises(FewsegError, match="nothing says which label value"):
                fewseg.evaluate(*pair)
    (root / "dataset.json").write_text(json.dumps({"labels": {"Liver": 5, "Spleen": 10}}))
    assert learnt(root) == [(label * 5).tolist()] * 2
    assert fewseg.evaluate(bare, root, partial=True)["mean"]["dice"] == 1
    put(root / masks.format(1) / "lesion.nii", (label == 1).astype(np.uint8))
    assert "'liver' overlaps 'lesion'" in open_dataset(root).problems[0]


def test_dataset_json_never_renames_a_named_segment(tmp_path, put, volume):
    image, label = volume()
    put(tmp_path / "images/a.nii", image)
    put(tmp_path / "labels/a.seg.nrrd", label, **slicer(spleen=1, liver=2))
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"liver": 1, "spleen": 2}}))
    assert learnt(tmp_path) == [volume(values=(2, 1))[1].tolist()]


def test_a_prediction_names_its_classes_if_the_labels_did(tmp_path, put, volume):
    put(tmp_path / "labels/a.seg.nrrd", volume()[1], **slicer(liver=1, spleen=2))
    put(tmp_path / "labels/b.seg.nrrd", volume(values=(2, 1))[1], **slicer(spleen=1, liver=2))
    for number, name in enumerate(["a.nii.gz", "b.nii.gz"]):
        put(tmp_path / "images" / name, volume(number)[0])
    classes = open_dataset(tmp_path).classes
    path = write_labels(volume()[1], find_scans([tmp_path / "images"])[1], tmp_path / "out", classes=classes)
    scores = fewseg.evaluate(path, tmp_path / "labels/b.seg.nrrd")
    assert {row["name"]: row["dice"] for row in scores["classes"].values()} == {"liver": 1, "spleen": 1}
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), volume()[1])


def test_slicer_segmentations_that_are_padded_empty_or_both_cropped(tmp_path, put, volume):
    label, names = volume()[1], slicer(liver=1, spleen=2)
    grid = read_scan(put(tmp_path / "a.nii", label)).grid
    padded = put(tmp_path / "padded.seg.nrrd", np.pad(label, 2), origin=(-2, -4, -6), **names)
    assert np.array_equal(read_label(padded, grid).array, label)
    assert not read_label(put(tmp_path / "empty.seg.nrrd", label[:1, :1, :1], (1, 1, 1), **names), grid).array.any()
    with pytest.raises(FewsegError, match="grids disagree"):
        read_label(put(tmp_path / "outside.seg.nrrd", label, origin=(-4, 0, 0), **names), grid)
    found, truth = (put(tmp_path / f"{x}.seg.nrrd", label[1:4, 1:7, 2:7], origin=(x, 2, 3), **names) for x in (2, 3))
    assert fewseg.evaluate(found, truth)["mean"]["dice"] == pytest.approx(0.8)


def test_compressed_layers_of_a_slicer_segmentation(tmp_path, volume):
    label = volume()[1]
    layers = sitk.GetImageFromArray(np.stack([label == 1, label == 2], -1).astype(np.uint8), True)
    for key, text in (slicer(liver=1, spleen=1) | {"Segment1_Layer": 1}).items():
        layers.SetMetaData(key, str(text))
    sitk.WriteImage(layers, tmp_path / "a.seg.nrrd", True)
    assert np.array_equal(read_label(tmp_path / "a.seg.nrrd").array, label)


def test_a_label_drawn_on_the_qform_of_its_image(tmp_path, put, volume):
    image, label = volume()
    path = put(tmp_path / "label.nii", label)
    qform = nibabel.load(path).affine

    def read(change):
        scan = nibabel.Nifti1Image(image.T, qform @ change)
        scan.set_qform(qform, 1, update_affine=False)
        nibabel.save(scan, tmp_path / "image.nii")
        return read_label(path, read_scan(tmp_path / "image.nii").grid).array

    assert np.array_equal(read(np.eye(4) + 0.3 * np.eye(4, k=1)), label)
    with pytest.raises(FewsegError, match="two ways"):
        read(np.diag([-1, 1, 1, 1]) + 13 * np.eye(4, k=3))


def test_a_label_that_itk_drew_on_a_tilted_series(tmp_path, put_series, volume):
    image, label = volume()
    folder = put_series(tmp_path / "images/a", image, tilt=0.25)
    drawn = sitk.GetImageFromArray(label)
    drawn.CopyInformation(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))
    sitk.WriteImage(drawn, tmp_path / "images/a_seg.nii.gz")
    assert learnt(tmp_path) == [label.tolist()]


def test_labels_as_scaled_bytes_in_one_frame_and_without_their_compression(tmp_path, volume):
    label = volume(values=(1, 2, 4))[1]
    stored = nibabel.Nifti1Image(label.T[..., None].astype(float), np.eye(4), dtype=np.uint8)
    nibabel.save(stored, tmp_path / "a.nii")
    assert np.abs(nibabel.load(tmp_path / "a.nii").get_fdata().T - label).max() > 1e-3
    assert np.array_equal(read_label((tmp_path / "a.nii").rename(tmp_path / "a.nii.gz")).array, label)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_one_frame_of_big_endian_voxels(tmp_path, volume, suffix):
    image, path = volume()[0], tmp_path / f"a{suffix}"
    sitk.WriteImage(sitk.JoinSeries([sitk.GetImageFromArray(image.byteswap())]), path, True)
    path.write_bytes(
        path.read_bytes().replace(b"endian: little", b"endian: big").replace(b"MSB = False", b"MSB = True")
    )
    assert np.array_equal(read_scan(path).array[0], image)


def test_each_dicom_slice_has_its_own_rescaling(tmp_path, put_series, volume):
    image = volume()[0]
    for path in put_series(tmp_path / "images/anna/study/series", image).iterdir():
        header = pydicom.dcmread(path)
        header.RescaleSlope = 1 + header.ImagePositionPatient[2] / 6
        header.save_as(path)
    (item,) = find_scans([tmp_path / "images"])
    assert item.name == "anna"
    assert np.array_equal(read_scan(item.source).array[0].T, (image.T + 1024) * (1 + np.arange(5) / 2) - 1024)


@pytest.mark.parametrize(("bits", "signed"), [(12, 0), (12, 1), (16, 0), (16, 1)])
@pytest.mark.parametrize("syntax", [pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian])
def test_uncompressed_ct_reads_as_gdcm_reads_it(tmp_path, put_series, volume, bits, signed, syntax):
    for seed, path in enumerate(put_series(tmp_path, volume()[0]).iterdir()):
        header = pydicom.dcmread(path)
        header.update({"BitsStored": bits, "HighBit": bits - 1, "PixelRepresentation": signed})
        header.PixelData = np.random.default_rng(seed).bytes(len(header.PixelData))
        header.file_meta.TransferSyntaxUID = syntax
        header.save_as(path)
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    assert np.array_equal(read_scan(tmp_path).array[0], sitk.GetArrayFromImage(theirs))


def test_dicom_slices_that_drift_from_an_even_spacing_are_refused(tmp_path, put_series):
    heights = np.cumsum([2.5] * 10 + [2.9] * 10).round(1).tolist()
    with pytest.raises(FewsegError, match=r"2\.5 to 2\.9 mm apart"):
        read_scan(put_series(tmp_path, np.zeros((20, 4, 4), np.int16), heights))


def test_the_frames_of_one_dicom_file_are_put_in_order(tmp_path, put_series, volume):
    def group(**fields):
        item = pydicom.Dataset()
        item.update(fields)
        return [item]

    image, order = volume()[0], [3, 0, 4, 1, 2]
    series = read_scan(put_series(tmp_path / "ct", image))
    header = pydicom.dcmread(next((tmp_path / "ct").iterdir()))
    header.SOPClassUID = header.file_meta.MediaStorageSOPClassUID = pydicom.uid.EnhancedCTImageStorage
    header.set_pixel_data(image[order], "MONOCHROME2", 16)
    del header.RescaleSlope, header.RescaleIntercept
    header.SharedFunctionalGroupsSequence = group(
        PlaneOrientationSequence=group(ImageOrientationPatient=header.ImageOrientationPatient),
        PixelMeasuresSequence=group(PixelSpacing=header.PixelSpacing),
    )
    places = [group(PlanePositionSequence=group(ImagePositionPatient=[0, 0, 3 * z]))[0] for z in order]
    header.PerFrameFunctionalGroupsSequence = places
    header.save_as(tmp_path / "a.dcm")
    scan = read_scan(tmp_path / "a.dcm")
    assert (scan.grid, scan.array.tolist()) == (series.grid, series.array.tolist())


@pytest.mark.parametrize("tilt", [0, 0.25])
def test_a_predicted_dicom_seg_reads_back_in_the_users_values(tmp_path, put, put_series, volume, tilt):
    image, label = (array[:, :11, :13] for array in volume(values=(300, 5)))  # frames that end within a byte
    classes = build_table([5, 300], {})
    (item,) = find_scans([put_series(tmp_path / "images/a", image, tilt=tilt)])
    path = write_dicom_seg(classes.encode(label), item, tmp_path / "labels", classes)
    assert learnt(tmp_path) == [label.tolist()]
    plain = write_labels(label, item, tmp_path / "plain")
    for pair in ((path, plain), (plain, path), (path, path), (path.parent, tmp_path)):
        assert {value: row["dice"] for value, row in fewseg.evaluate(*pair)["classes"].items()} == {"5": 1, "300": 1}
    write_labels(label * 0, item, path.parent)
    assert fewseg.evaluate(path.parent, plain.parent)["mean"]["dice"] == 0
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FewsegError, match="ends before"):
        read_label(path)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("place", ["a.dcm", "a", "a/study/series/1-1.dcm"])
def test_a_dicom_seg_of_a_few_slices_that_states_no_spacing(tmp_path, put_series, kind, place):
    label = np.zeros((9, 8, 8), np.uint8)
    label[[1, 5], :3], label[7, 4:] = 1, 2
    sources = sorted(
        map(pydicom.dcmread, put_series(tmp_path / "images/a", label.astype(np.int16)).iterdir()),
        key=lambda header: header.ImagePositionPatient[2],
    )
    for header in sources:
        header.update(dict.fromkeys(["PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"]))
        header.update({"StudyDate": None, "StudyTime": None, "SliceThickness": 5})
    tissue = codes.SCT.Tissue
    segments = [highdicom.seg.SegmentDescription(i, name, tissue, tissue, "MANUAL") for i, name in enumerate("xy", 1)]
    seg = highdicom.seg.Segmentation(sources, label, kind, segments, "1.2", 1, "1.3", 1, *"abcd")
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = None
    (path := tmp_path / "labels" / place).parent.mkdir(parents=True)
    seg.save_as(path)
    assert (learnt(tmp_path), open_dataset(tmp_path).classes.names[1:]) == ([label.tolist()], ("x", "y"))
    assert fewseg.evaluate(tmp_path / "labels", tmp_path)["mean"]["dice"] == 1


def palette_mask(path, indices, *colours):
    path.parent.mkdir(exist_ok=True)
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(bytes.fromhex("".join(colours)))
    picture.save(path)
    return path


def test_palettes_in_another_order(tmp_path, put, volume):
    label = volume()[1][2]
    inverted = palette_mask(tmp_path / "a.png", label == 0, "ffffff", "000000")
    assert np.array_equal(read_label(inverted).array[0], 255 * (label > 0))
    palette_mask(tmp_path / "labels/0.png", label, "000000", "ff0000", "00ff00")
    palette_mask(tmp_path / "labels/1.png", label == 2, "000000", "00ff00")
    for number in range(2):
        put(tmp_path / f"images/{number}.png", volume(number)[0][2].view(np.uint16))
    assert "#00ff00 is index 2 in 0 and index 1 in 1" in open_dataset(tmp_path).problems[0]


def test_pictures_of_every_kind_and_size_in_one_set(tmp_path, put):
    truths = []
    for number, (suffix, bands, depth) in enumerate([(".jpg", 3, "u1"), (".png", 4, "u1"), (".png", 1, "u2")]):
        mask = np.zeros((40 + 9 * number, 64 - 7 * number), np.uint8)
        mask[5:20, 8:30] = 255 * (number < 2)
        image = np.random.default_rng(number).integers(0, np.iinfo(depth).max, (*mask.shape, bands), depth)
        put(tmp_path / f"images/{number}{suffix}", image.squeeze())
        put(tmp_path / f"masks/{number}_mask.png", np.dstack([mask] * bands).squeeze())
        truths.append(mask[None])
    report = fewseg.check(tmp_path, labelled=3)
    assert (report["problems"], report["channels"], report["classes"]) == ([], 3, [0, 255])
    assert "all background: 2" in report["notes"][-1]
    for item, truth in zip(find_scans([tmp_path / "images"], 3), truths, strict=True):
        write_labels(truth // 255, item, tmp_path / "found")
    assert fewseg.evaluate(tmp_path / "found", tmp_path / "masks")["mean"]["dice"] == 1


def test_a_decathlon_image_has_its_channels_on_the_fourth_axis(tmp_path, put, volume):
    channels, label = np.stack([volume(seed)[0] for seed in range(3)]), volume()[1]
    path = put(tmp_path / "imagesTr/a.nii.gz", channels)
    put(tmp_path / "labelsTr/a.nii.gz", label.astype(np.float32))
    assert "4D" in open_dataset(tmp_path).problems[0]
    about = {"modality": {"0": "FLAIR", "1": "T1w", "2": "T2w"}, "labels": {"0": "background", "1": "oedema"}}
    (tmp_path / "dataset.json").write_text(json.dumps(about), "utf-16")
    dataset = open_dataset(tmp_path)
    assert np.array_equal(read_case(dataset.labelled[0], dataset.classes)[0].array, channels)
    written = write_labels(label, find_scans([path], 3)[0], tmp_path / "found")
    assert nibabel.load(written).shape == label.T.shape
    assert fewseg.evaluate(written, tmp_path)["classes"]["1"]["name"] == "oedema"


def test_sixteen_bit_colour_keeps_its_lower_bits(tmp_path, volume):
    image, label = (array[2].astype(np.uint16) for array in volume())
    for name, pixels in {"image": [image, image // 2, image // 3], "label": [label] * 3}.items():
        (tmp_path / f"{name}.png").write_bytes(imagecodecs.png_encode(np.dstack(pixels)))
    assert np.array_equal(read_scan(tmp_path / "image.png").array[1, 0], image // 2)
    assert np.array_equal(read_label(tmp_path / "label.png").array[0], label)


def test_a_jpeg_mask_and_a_photograph_that_viewers_turn_are_problems(tmp_path, put):
    mask = 255 * (np.hypot(*np.indices((400, 400)) - 200) < 150).astype(np.uint8)
    put(tmp_path / "labels/a.jpg", mask)
    (exif := Image.Exif())[274] = 3
    (tmp_path / "images").mkdir()
    Image.fromarray(mask).save(tmp_path / "images/a.jpg", exif=exif)
    first, second = open_dataset(tmp_path).problems
    assert "EXIF rotation" in first
    assert "JPEG" in second


def test_a_labels_folder_is_scored_as_its_dataset_json_says(tmp_path, put, volume):
    put(tmp_path / "labelsTr/a.nii", volume()[1])
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"liver": 1, "ignore": 2}}))
    scores = fewseg.evaluate(put(tmp_path / "a.nii", volume(values=(1, 1))[1]), tmp_path / "labelsTr")
    assert [(row["name"], row["dice"]) for row in scores["classes"].values()] == [("liver", 1)]
