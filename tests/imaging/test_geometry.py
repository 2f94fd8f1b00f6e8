from itertools import permutations

import nibabel
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from fewseg.imaging.geometry import Grid, aligned, canonical, reordered, restore
from fewseg.imaging.io.formats import family
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import find_scans, read_scan
from fewseg.imaging.io.writing import write_labels

orders = st.sampled_from(list(permutations(range(3))))
flips = st.tuples(*[st.booleans()] * 3)
angles = st.tuples(*[st.sampled_from([0, 45, -45, 90, 135]) | st.floats(-180, 180)] * 3)
spacings = st.tuples(*[st.floats(0.2, 12)] * 3)
shapes = st.tuples(st.integers(1, 5), st.integers(2, 5), st.integers(2, 5))


def scan(shape, turn, spacing):
    affine = np.eye(4)
    affine[:3] = np.column_stack([Rotation.from_euler("xyz", turn, degrees=True).as_matrix() * spacing, [-90, 12, 700]])
    return np.arange(np.prod(shape), dtype=np.int16).reshape(shape), Grid(shape, affine)


def places(array, grid):
    """Where in the patient each value lies."""
    indices = np.unravel_index(np.argsort(array, axis=None), array.shape)
    return nibabel.affines.apply_affine(grid.affine, np.column_stack(indices))


@given(shapes, angles, spacings, orders, flips)
@example((3, 4, 5), (45, 0, 0), (1, 1, 1), (1, 0, 2), (True, False, True))
@example((3, 4, 5), (45, 45, 45), (1, 2, 3), (2, 0, 1), (False, True, True))
def test_every_storage_order_has_one_canonical_form(shape, turn, spacing, order, flip):
    array, grid = scan(shape, turn, spacing)
    other, other_grid = reordered(array, grid, order, flip)
    upright, upright_grid = canonical(other, other_grid)
    assert np.array_equal(upright, canonical(array, grid)[0])
    assert np.allclose(places(upright, upright_grid), places(array, grid))
    assert np.array_equal(restore(upright[None], other_grid)[0], other)
    assert np.array_equal(aligned(other, other_grid, grid), array)
    assert shape[0] > 1 or upright.shape[0] == 1


def test_canonical_runs_superior_posterior_left():
    _, grid = canonical(np.zeros((3, 4, 5)), Grid((3, 4, 5), np.diag([-1, -2, 3, 1])))
    assert np.array_equal(grid.affine[:3, :3], [[0, 0, 1], [0, 2, 0], [3, 0, 0]])


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@given(shape=shapes, turn=angles, spacing=spacings, order=orders, flip=flips)
def test_a_prediction_lands_on_the_same_place_in_the_patient(
    tmp_path_factory, suffix, shape, turn, spacing, order, flip
):
    def predict(image):  # depends on direction, as a network does
        return (np.cumsum(image) % 7).reshape(image.shape)

    array, grid = scan(shape, turn, spacing)
    folder = tmp_path_factory.mktemp("scan")
    stored, stored_grid = reordered(array, grid, order, flip)
    family(suffix).write(folder / f"a{suffix}", stored[None], stored_grid, None, {})
    (item,) = find_scans([folder])
    read = read_scan(item.source)
    path = write_labels(restore(predict(canonical(read.array[0], read.grid)[0]), read.grid), item, folder / "out")
    assert np.allclose(read_scan(path).grid.affine, stored_grid.affine, atol=1e-3)
    assert np.array_equal(read_label(path, grid, drawn=False).array, restore(predict(canonical(array, grid)[0]), grid))


@pytest.mark.parametrize(
    "change", [np.diag([1, 1.2, 1, 1]), np.eye(4) + np.eye(4, k=3), np.eye(4) + np.eye(4, k=3) / 2]
)
def test_grids_that_differ_do_not_align(change):
    array, grid = scan((3, 4, 5), (10, 20, 30), (1, 2, 3))
    assert aligned(array, Grid(grid.shape, grid.affine @ change), grid, cropped=True) is None
