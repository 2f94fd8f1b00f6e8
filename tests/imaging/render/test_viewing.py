import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.geometry import Grid, Scan, reordered
from fewseg.imaging.render import viewing
from fewseg.imaging.render.pictures import natural, palette, tiles_of

SHAPE, SPACING = (10, 60, 80), (6.0, 1.0, 1.5)


def marked():
    """A block towards the head, the front and the patient's left."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[7:9, 10:20, 55:65] = 1
    return labels, Grid(SHAPE, Grid.plain(SHAPE, SPACING).matrix)


def drawn(labels, grid, plane, zoom=False):
    focus = viewing.occupied([labels]) if zoom else None
    slices = viewing.Slices(0 * labels, grid, plane, [viewing.Panel(labels)], (0, 1), focus=focus)
    return slices, np.asarray(slices.picture(0, slices.key_slice(labels), 120)).any(2)


@given(st.permutations(range(3)), st.tuples(*[st.booleans()] * 3))
@pytest.mark.parametrize(
    ("plane", "marks", "shape", "on_the_right"),
    [("axial", "APRL", (60, 120), True), ("coronal", "SIRL", (60, 120), True), ("sagittal", "SIAP", (120, 120), False)],
)
def test_any_storage_order_is_hung_upright_in_true_proportion(plane, marks, shape, on_the_right, order, flips):
    stored = reordered(*marked(), order, flips)
    slices, painted = drawn(*stored, plane)
    rows, columns = np.nonzero(painted)
    assert ("".join(slices.marks.values()), painted.shape) == (marks, shape)
    assert rows.max() < shape[0] / 2 and (columns.min() > shape[1] / 2) == on_the_right
    zoomed = drawn(*stored, plane, zoom=True)[1]
    assert zoomed.mean() > 2 * painted.mean()
    assert not (zoomed[0].any() or zoomed[-1].any() or zoomed[:, 0].any() or zoomed[:, -1].any())


def test_a_scan_with_no_orientation_gets_no_marks():
    slices, painted = drawn(marked()[0], Grid(SHAPE), "coronal", zoom=True)
    assert slices.marks == {} and painted.any()


def test_errors_are_told_apart():
    kinds = viewing.errors(np.array([0, 1, 0, 1, 2, 1]), np.array([0, 1, 1, 0, 1, IGNORE]))
    assert kinds.tolist() == [0, 0, 1, 2, 3, IGNORE] and list(viewing.ERRORS) == ["missed", "extra", "wrong class"]


def test_no_error_has_the_colour_of_a_class():
    labels, grid = marked()
    slices = viewing.Slices(0 * labels, grid, "axial", [viewing.Panel(0 * labels, "errors")], (0, 1), labels, True)
    assert {colour for _, colour in slices.picture(0, 7, 120).getcolors()} == {(0, 0, 0), viewing.ERRORS["missed"]}
    assert np.linalg.norm(palette(IGNORE)[:, None] - np.array([*viewing.ERRORS.values()]), axis=2).min() > 80


def test_a_colour_image_keeps_its_colours_under_its_labels():
    pixels = np.broadcast_to(np.uint8([200, 90, 30])[:, None, None, None], (3, 1, 20, 30))
    labels, scan = np.pad(np.ones((1, 4, 4), np.uint8), [(0, 0), (8, 8), (13, 13)]), Scan(pixels, Grid((1, 20, 30)))
    image = next(iter(viewing.channels(scan).values()))
    slices = viewing.Slices(image, scan.grid, "axial", [viewing.Panel(labels)], viewing.usual_window(image))
    picture = slices.picture(0, 0, 30)
    assert picture.getpixel((0, 0)) == (200, 90, 30) != picture.getpixel((15, 10))
    assert list(viewing.channels(Scan(pixels.astype(np.float32), scan.grid))) == ["0", "1", "2"]
    for axis, depth in [(None, 1), (1, 4), (2, 4)]:
        row = "a", natural(pixels.repeat(depth, 1)), {"truth": labels.repeat(depth, 0)}, None
        assert [tile.getpixel((0, 0)) for _, tile in tiles_of(row, axis)] == [(200, 90, 30)] * 2


def test_side_marks_lie_towards_their_sides():
    labels, grid = marked()
    marks = viewing.side_marks(viewing.room([viewing.meshes(labels, grid, 2)[1][0]]))
    assert [np.sign(np.subtract(marks[a], marks[b])).tolist() for a, b in ("LR", "PA", "SI")] == np.eye(3).tolist()


def test_a_thinned_mesh_lies_where_its_voxels_do():
    labels = np.zeros((20, 20, 400), np.uint8)
    labels[4:16, 4:16, 50:350] = 2
    ((index, (vertices, _)),) = viewing.meshes(labels, Grid.plain(labels.shape, (3, 2, 1)), 3).items()
    assert index == 2
    assert [*vertices.min(0), *vertices.max(0)] == pytest.approx([49.5, 7, 10.5, 349.5, 31, 46.5], abs=2)


@pytest.mark.parametrize(
    ("shape", "spacing", "plane"),
    [
        ((9, 9, 9), None, "axial"),
        ((9, 9, 9), (1, 1.2, 1), "axial"),
        ((9, 9, 9), (1, 1, 4), "sagittal"),
        ((9, 1, 9), (3, 1, 1), "coronal"),
    ],
)
def test_a_scan_opens_on_the_plane_that_it_was_taken_in(shape, spacing, plane):
    assert viewing.acquired_plane(Grid.plain(shape, spacing)) == plane
