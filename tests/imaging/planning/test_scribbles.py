import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.planning.filling import nearest_marks
from fewseg.imaging.planning.scribbles import grow_scribbles

RADIUS = np.hypot(*np.indices((64, 64)) - 31.5)
POOL, WALL = 1, 2


def ring(seed=0, slices=3):
    """A bright pool in a thin dark wall, with a circular stroke in each and one on the background."""
    truth = np.select([RADIUS < 13, RADIUS < 17], [POOL, WALL]).astype(np.uint8)
    strokes = np.select([abs(RADIUS - at) < 0.6 for at in (6, 15, 25)], [POOL, WALL, 0], IGNORE).astype(np.uint8)
    image = np.array([0.5, 0.9, 0.2])[truth] + np.random.default_rng(seed).normal(0, 0.04, (slices, *truth.shape))
    strokes = np.stack([strokes if index % 2 == 0 else np.full_like(strokes, IGNORE) for index in range(slices)])
    return image, strokes, np.stack([truth] * slices)


def grown_from(image, strokes):
    return grow_scribbles(Scan(image[None], Grid(image.shape)), strokes)


@settings(max_examples=10)
@given(seed=st.integers(0, 999), axis=st.integers(0, 2), scale=st.sampled_from([1e-3, 1, 4000]))
def test_strokes_grow_to_the_edges_in_any_plane_and_on_any_scale(seed, axis, scale):
    image, strokes, truth = ring(seed)
    grown = np.moveaxis(grown_from(np.moveaxis(image * scale, 0, axis), np.moveaxis(strokes, 0, axis)), axis, 0)
    assert np.array_equal(grown[strokes != IGNORE], strokes[strokes != IGNORE])
    assert (grown[1] == IGNORE).all()
    assert np.mean(grown[::2] == IGNORE) < 0.04
    assert np.mean((grown != truth) & (grown != IGNORE)) < 0.005
    assert np.mean(grown[::2] == WALL) == pytest.approx(np.mean(truth == WALL), rel=0.1)


def test_where_no_edge_shows_the_border_stays_unmarked():
    image, strokes, _ = ring()
    grown = grown_from(np.zeros_like(image), strokes)[0]
    assert (grown[(RADIUS > 16) & (RADIUS < 24)] == IGNORE).any()
    assert (grown[RADIUS > 26] == 0).all()


def test_a_class_that_was_drawn_on_other_slices_is_not_taught_as_something_else():
    image, strokes, truth = ring()
    strokes[0][strokes[0] == POOL] = strokes[2][strokes[2] == WALL] = IGNORE
    grown = grown_from(image, strokes)
    wrong = (grown != truth) & (grown != IGNORE)
    assert np.mean(wrong[truth > 0]) < 0.02


def test_a_region_that_was_outlined_in_full_says_nothing_of_the_rest():
    image, _, truth = ring()
    labels = np.where(RADIUS < 20, truth, IGNORE).astype(np.uint8)
    assert np.array_equal(grown_from(image, labels), labels)


def test_the_nearest_marks_give_the_shape_and_the_pieces():
    z, y, x = np.indices((60, 40, 80))
    truth = ((z - 30) ** 2 + (y - 20) ** 2 + (abs(x - 40) - 18) ** 2 < 150).astype(np.uint8)
    filled = nearest_marks(np.where(z % 4 == 0, truth, IGNORE).astype(np.uint8), (1, 1, 1))
    assert 2 * (filled & truth).sum() / (filled.sum() + truth.sum()) > 0.9
    assert not filled[..., 40].any()


def test_a_picture_in_colour_grows_by_the_channel_that_shows_the_edges():
    image, strokes, truth = ring(slices=1)
    noise = np.random.default_rng(1).normal(100, 8, image.shape)
    colours = np.stack([0 * image, 200 * image.clip(0, 1.2), noise]).astype(np.uint8)
    grown = grow_scribbles(Scan(colours, Grid(image.shape)), strokes)
    assert np.mean(grown == IGNORE) < 0.1
    assert np.mean((grown != truth) & (grown != IGNORE)) < 0.01


def test_a_scan_with_no_structure_keeps_its_strokes_and_has_no_shape():
    image, strokes, _ = ring()
    strokes[strokes > 0] = IGNORE
    assert np.array_equal(grown_from(image, strokes), strokes)
    assert not nearest_marks(strokes, (1, 1, 1)).any()
