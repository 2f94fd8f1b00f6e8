import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path
from scipy import ndimage

from fewseg.imaging.io.rtstruct.polygons import filled, is_traced, outlines

SHAPE = 14, 17
CENTRES = np.indices(SHAPE).reshape(2, -1).T


def inside(contour):
    return Path(contour).contains_points(CENTRES).reshape(SHAPE)


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.sampled_from([0.05, 0.3, 0.5, 0.7, 0.9, 1]))
def test_outlines_enclose_their_mask_whether_they_are_joined_or_subtracted(seed, share):
    """Noise has single pixels, diagonal touches, holes over holes and islands in holes."""
    mask = np.random.default_rng(seed).random(SHAPE) < share
    mask[0, 0] = True
    contours = outlines(mask)
    assert len(contours) == ndimage.label(mask)[1] and min(map(len, contours)) >= 4
    assert np.array_equal(filled(contours, SHAPE), mask)
    assert np.array_equal(sum(inside(contour).astype(int) for contour in contours), mask)
    assert not is_traced(contours, SHAPE)


@given(st.integers(0, 10**6))
def test_any_polygons_are_filled_by_the_even_odd_rule(seed):
    contours = list(np.random.default_rng(seed).uniform(-5, 22, (3, 7, 2)))
    assert np.array_equal(filled(contours, SHAPE), np.logical_xor.reduce(list(map(inside, contours))))
    assert np.array_equal(filled(contours + contours[:1], SHAPE), filled(contours, SHAPE))


def test_a_contour_through_the_outermost_pixels_includes_them():
    ring, hole = [(1, 1), (1, 7), (7, 7), (7, 1)], [(2, 4), (4, 6), (6, 4), (4, 2)]
    contours = [np.array(points) + 0.004 for points in (ring, hole, [(10, 3)], [(12, 3), (12, 5)])]
    expected = np.zeros(SHAPE, bool)
    expected[1:8, 1:8] = expected[10, 3] = expected[12, 3:6] = True
    expected[3:6, 4] = expected[4, 3:6] = False
    assert is_traced(contours, SHAPE) and np.array_equal(filled(contours, SHAPE, traced=True), expected)
