import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.geometry import Grid, reordered
from fewseg.imaging.render import viewing
from fewseg.platform.ui import spectral_views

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
    assert kinds.tolist() == [0, 0, *(viewing.ERRORS[kind] for kind in ("missed", "extra", "wrong class")), IGNORE]


def test_a_thinned_mesh_lies_where_its_voxels_do():
    labels = np.zeros((20, 20, 400), np.uint8)
    labels[4:16, 4:16, 50:350] = 2
    ((index, (vertices, _)),) = viewing.meshes(labels, Grid.plain(labels.shape, (3, 2, 1)), 3).items()
    assert index == 2
    assert [*vertices.min(0), *vertices.max(0)] == pytest.approx([49.5, 7, 10.5, 349.5, 31, 46.5], abs=2)


def test_a_box_on_a_slice_becomes_a_region_of_the_volume():
    shape = (30, 40, 5)
    region = spectral_views.region(2, (-3, 10), (8, 99), shape, 4)
    assert region == (2, [0, 10, 4], [8, 40, 5])
    assert spectral_views.regions_on([region], shape, 4) == [(2, [0, 10], [8, 40])]
    assert spectral_views.regions_on([region], shape, 3) == []
    assert spectral_views.region(2, (31, 0), (35, 5), shape, 4) is None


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
