import json
import shutil

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fewseg
from fewseg.errors import FewsegError
from fewseg.imaging.classes import build_table
from fewseg.imaging.data.dataset import DataSettings, open_dataset, read_case
from fewseg.imaging.data.learnt import Learnt
from fewseg.imaging.data.own_output import origin_of
from fewseg.imaging.geometry import Grid, reordered
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import find_scans, read_scan
from fewseg.imaging.io.rtstruct.writing import write_rtstruct
from fewseg.imaging.io.writing import write_labels
from tests.imaging.io.rtstruct.series import oblique_series, square, structure_set

SHAPE = 4, 16, 18
CLASSES = build_table([5, 7, 300], {5: "Rückenmark", 7: "a\\b", 300: "never found"})
PLAN = {
    "BODY": [square(z, 0, 0, 16) for z in range(4)],
    "PTV": [square(z, 2, 2, 8) for z in (1, 2)],
    "Iso": [("POINT", [(1.3, 5, 5)])],
    "GTV": [square(z, 4, 4, 4) for z in (1, 2)],
    "Cord": [square(z, 8, 8, 5) for z in (1, 2)],
    "Not drawn": [],
}


def boxes(*squares):
    """Each is (value, top, left, side), on slices 1 and 2; a later one wins."""
    labels = np.zeros(SHAPE, np.uint8)
    for value, top, left, side in squares:
        labels[1:3, top : top + side, left : left + side] = value
    return labels


def noise(seed=0):
    return np.random.default_rng(seed).integers(-1000, 500, SHAPE, np.int16)


@pytest.fixture
def series(tmp_path):
    return oblique_series(tmp_path / "images/a", noise())


def read(series, rois, **options):
    return read_label(structure_set(series.parent / "rs.dcm", series, rois, **options), read_scan(series).grid)


def learnt(root, **settings):
    """The class names, and each case's class indices."""
    dataset = open_dataset(root, DataSettings(validation=0, **settings))
    assert dataset.problems == []
    return dataset.classes.names[1:], {case.name: read_case(case, dataset.classes)[1] for case in dataset.labelled}


@given(st.integers(0, 10**6), st.tuples(*[st.sampled_from([0, 90, 180, 45, 17, -63])] * 3), st.sampled_from([0, 0.3]))
def test_a_written_one_reads_back_to_the_same_voxels(tmp_path_factory, seed, angles, tilt):
    """Each slice has its own density of noise: single voxels, diagonal touches, holes, and islands in holes."""
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("written")
    shares = [[0.95, 0.03, 0.02], [0.4, 0.5, 0.1], [0.1, 0.1, 0.8], [1, 0, 0]]
    indices = np.array([rng.choice(3, (9, 11), p=share) for share in rng.permutation(shares)], np.uint8)
    (item,) = find_scans([oblique_series(folder / "a", indices.astype(np.int16), angles, tilt=tilt)])
    grid = read_scan(item.source).grid
    path = write_rtstruct(indices, item, folder, grid, CLASSES)
    label, values = read_label(path, grid), CLASSES.decode(indices)
    assert np.array_equal(label.array, values) and label.segments == {5: "Rückenmark", 7: "a/b"}
    # As after a conversion to NIfTI, which may store the axes in any order.
    turned, other = reordered(values, grid, rng.permutation(3), rng.random(3) < 0.5)
    assert np.array_equal(read_label(path, other).array, turned)


def test_each_written_contour_lies_on_the_slice_that_it_names(series):
    (item,) = find_scans([series])
    written = pydicom.dcmread(write_rtstruct(boxes((1, 2, 3, 4)), item, series.parent, read_scan(series).grid, CLASSES))
    slices = {header.SOPInstanceUID: header for header in map(pydicom.dcmread, series.iterdir())}
    contours = written.ROIContourSequence[0].ContourSequence
    assert len(contours) == 2 and [roi.ROINumber for roi in written.StructureSetROISequence] == [5, 7, 300]
    for contour in contours:
        header = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        offsets = np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3)) - header.ImagePositionPatient
        across, down = np.reshape(header.ImageOrientationPatient, (2, 3))
        assert np.abs(offsets @ np.cross(across, down)).max() < 1e-3
        assert np.percentile(offsets @ across / 1.1, [0, 100]) == pytest.approx([2.5, 6.5], abs=1e-3)
        assert (written.StudyInstanceUID, written.FrameOfReferenceUID) == (
            header.StudyInstanceUID,
            header.FrameOfReferenceUID,
        )


@pytest.mark.parametrize("kind", ["nested", "xor", "keyhole"])
def test_holes_and_several_contours_on_a_slice(series, kind):
    def drawn(z):
        outer, hole, rest = square(z, 1, 1, 9), square(z, 3, 3, 5), [square(z, 5, 5, 1), square(z, 11, 12, 3)]
        if kind == "keyhole":
            return [[*outer, outer[0], hole[0], *hole[::-1]], *rest]
        return [("CLOSEDPLANAR_XOR", points) if kind == "xor" else points for points in (outer, hole, *rest)]

    expected = boxes((1, 1, 1, 9), (0, 3, 3, 5), (1, 5, 5, 1), (1, 11, 12, 3))
    assert np.array_equal(read(series, {"ring": drawn(1) + drawn(2)}).array, expected)


def test_markers_lines_and_empty_rois_are_no_segments_and_0_is_no_number(series):
    line = "OPEN_NONPLANAR", [(0, 1, 1), (1, 2, 2), (2.5, 3, 3)]
    label = read(series, {"GTV": PLAN["GTV"], "Iso": PLAN["Iso"], "Needle": [line], "Not drawn": []}, first=0)
    assert label.segments == {1: "GTV"} and np.array_equal(label.array, boxes((1, 4, 4, 4)))


def test_a_contour_may_reach_past_the_field_of_view(series):
    assert read(series, {"BODY": [square(1, -3, -3, 40)]}).array.sum((1, 2)).tolist() == [0, 16 * 18, 0, 0]


@pytest.mark.parametrize(
    ("contour", "message"),
    [
        (square(2.5, 4, 4, 4), "do not lie on the slices"),
        ([(1, 2, 2), (1, 2, 9), (2, 9, 9)], "do not lie on the slices"),
        (square(4, 4, 4, 4), "outside its scan"),
        (square(-1, 4, 4, 4), "outside its scan"),
        (("OPEN_PLANAR", square(3, 4, 4, 4)), "open contour"),
    ],
)
def test_contours_that_would_be_lost_are_refused(series, contour, message):
    with pytest.raises(FewsegError, match=f"'GTV'.*{message}"):
        read(series, {"GTV": [*PLAN["GTV"], contour]})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_one_that_is_cut_short_is_refused(series, undefined_lengths):
    path = structure_set(series.parent / "rs.dcm", series, {"GTV": PLAN["GTV"]}, undefined_lengths=undefined_lengths)
    whole, grid = path.read_bytes(), read_scan(series).grid
    assert read_label(path, grid).array.any()
    for size in range(len(whole) - 2, 0, -11):
        path.write_bytes(whole[:size])
        with pytest.raises(FewsegError):
            read_label(path, grid)


def test_it_needs_a_grid_in_the_patient(series):
    path = structure_set(series.parent / "rs.dcm", series, {"GTV": PLAN["GTV"]})
    with pytest.raises(FewsegError, match="no place in the patient"):
        read_label(path, Grid(SHAPE))
    with pytest.raises(FewsegError, match="beside its series"):
        read_label(path)
    assert np.array_equal(read_label(shutil.move(path, series)).array, boxes((1, 4, 4, 4)))


def test_overlapping_rois_must_be_named_and_then_the_smaller_wins(tmp_path, series):
    structure_set(tmp_path / "labels/a.dcm", series, PLAN)
    assert "'PTV' overlaps 'BODY'" in (problem := open_dataset(tmp_path).problems[0]) and "'Cord'" in problem
    names, labels = learnt(tmp_path, classes=["gtv", "PTV"])
    assert names == ("GTV", "PTV") and np.array_equal(labels["a"], boxes((2, 2, 2, 8), (1, 4, 4, 4)))
    assert np.array_equal(learnt(tmp_path, classes=["PTV"])[1]["a"], boxes((1, 2, 2, 8)))
    assert np.array_equal(learnt(tmp_path, classes={"target": "*TV"})[1]["a"], boxes((1, 2, 2, 8)))
    for name in ("iso", "not drawn"):
        assert f"named {name!r}. It has 'BODY'" in open_dataset(tmp_path, DataSettings(classes=[name])).problems[0]
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "cord": 1, "gtv": 2}}))
    assert np.array_equal(learnt(tmp_path)[1]["a"], boxes((1, 8, 8, 5), (2, 4, 4, 4)))
    assert np.array_equal(learnt(tmp_path, classes=[2])[1]["a"], boxes((1, 4, 4, 4)))


def test_an_empty_roi_is_not_taken_for_an_absent_class(tmp_path, series):
    structure_set(tmp_path / "labels/a.dcm", series, PLAN)
    structure_set(tmp_path / "labels/b.dcm", oblique_series(tmp_path / "images/b", noise(1)), PLAN | {"Cord": []})
    (problem,) = open_dataset(tmp_path, DataSettings(classes=["GTV", "Cord"])).problems
    assert "Cord in b" in problem and "data.undrawn" in problem


def test_it_finds_its_series_by_reference_and_refuses_another(tmp_path, series):
    other = oblique_series(tmp_path / "images/b", noise(1))
    first = structure_set(tmp_path / "labels/RS.9.dcm", series, {"GTV": PLAN["GTV"]})
    second = structure_set(tmp_path / "labels/study/series/1-1.dcm", other, {"gtv": PLAN["Cord"]}, first=4)
    labels = learnt(tmp_path)[1]
    assert np.array_equal(labels["a"], boxes((1, 4, 4, 4))) and np.array_equal(labels["b"], boxes((1, 8, 8, 5)))
    shutil.copy(first, first.with_stem("RS.10"))
    assert "that image has another" in open_dataset(tmp_path).problems[0]
    first.with_stem("RS.10").unlink()
    second.rename(tmp_path / "labels/a.dcm")
    first.unlink()
    assert "drawn on another scan" in open_dataset(tmp_path).problems[0]
    with pytest.raises(FewsegError, match="drawn on another scan"):
        fewseg.evaluate(tmp_path / "labels", tmp_path)


def test_one_among_the_slices_counts_in_an_export_or_a_manifest(tmp_path, series):
    structure_set(series / "RS.dcm", series, PLAN)
    oblique_series(tmp_path / "images/b", noise(1))
    assert any("RTSTRUCT among the slices of a" in note for note in open_dataset(tmp_path).notes)
    (tmp_path / "cases.csv").write_text("image,label\nimages/a,images/a\nimages/b,\n")
    for root in (series.parent, tmp_path / "cases.csv"):
        labels = learnt(root, classes=["Cord"])[1]
        assert list(labels) == ["a"] and np.array_equal(labels["a"], boxes((1, 8, 8, 5)))
    structure_set(series / "RS2.dcm", series, PLAN)
    assert "2 RTSTRUCT files" in open_dataset(series.parent).problems[0]


def test_evaluate_takes_one_on_either_side(tmp_path, series):
    (item,), grid = find_scans([series]), read_scan(series).grid
    classes = build_table([1, 2], {1: "Cord", 2: "GTV"}, segments={"cord": 1, "gtv": 2})
    found = boxes((1, 8, 8, 5), (2, 4, 4, 2))
    truth = structure_set(tmp_path / "labels/a.dcm", series, PLAN)
    plain = write_labels(found, item, tmp_path / "plain", grid, classes)
    contours = write_rtstruct(found, item, tmp_path / "contours", grid, classes)
    for pair in ((plain, truth), (truth, plain), (contours.parent, tmp_path), (plain.parent, truth.parent)):
        scores = fewseg.evaluate(*pair, classes=["GTV", "Cord"])["classes"].values()
        assert {row["name"]: row["dice"] for row in scores} == {"GTV": pytest.approx(0.4), "Cord": 1}
    with pytest.raises(FewsegError, match="overlaps"):
        fewseg.evaluate(plain, truth)
    with pytest.raises(FewsegError, match="Give the data set as the truth"):
        fewseg.evaluate(contours, truth, classes=["GTV"])
    stranger = structure_set(tmp_path / "other.dcm", oblique_series(tmp_path / "b", noise()), PLAN)
    with pytest.raises(FewsegError, match="different scans"):
        fewseg.evaluate(contours, stranger)


@pytest.mark.parametrize("values", [(2, 4), (4, 2), (1, 9)])
def test_a_merged_class_is_scored_by_its_name_whatever_its_value(tmp_path, series, values):
    (item,), grid = find_scans([series]), read_scan(series).grid
    structure_set(series / "RS.dcm", series, PLAN)
    classes = build_table(values, dict(zip(values, ("target", "Cord"), strict=True)), segments={"cord": values[1]})
    found = boxes((values[0], 2, 2, 8), (values[1], 12, 12, 3))
    path = write_labels(found, item, tmp_path / "out", grid, classes)
    assert fewseg.evaluate(path, series.parent, classes={"target": ["PTV", "GTV"]})["mean"]["dice"] == 1


def test_a_predicted_one_is_no_label_whichever_rois_are_chosen(tmp_path, series):
    (item,), grid, found = find_scans([series]), read_scan(series).grid, boxes((1, 8, 8, 5), (2, 4, 4, 2))
    mark = origin_of(CLASSES.decode(found), grid, "", Learnt()).mark
    path = write_rtstruct(found, item, tmp_path / "labels", grid, CLASSES, mark)
    assert open_dataset(tmp_path, DataSettings(classes=["Rückenmark"])).model_labelled == ("a",)
    with pytest.raises(FewsegError, match="own prediction"):
        fewseg.evaluate(write_labels(found, item, tmp_path / "plain"), path, classes=["Rückenmark"])
