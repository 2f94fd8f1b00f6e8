from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from fewseg import FewsegError, spectral
from fewseg.spectral import SpectralSettings, run

pytestmark = pytest.mark.filterwarnings("error")
ROWS, COLUMNS = np.indices((60, 80))


def circle(row, column, radius):
    return np.hypot(ROWS - row, COLUMNS - column) < radius


def v(bins, truth, **settings):
    return run(bins, SpectralSettings(**settings), truth=truth).scores["v_measure"]


def test_finds_and_names_the_phantoms_materials(phantom):
    result = run(phantom.bins, SpectralSettings(edges=phantom.edges), truth=phantom.mask)
    assert result.scores["v_measure"] > 0.98
    assert [row["material"] for row in result.table] == [
        phantom.names[np.bincount(phantom.mask[result.labels == row["cluster"]]).argmax()] for row in result.table
    ]
    assert len(result.boxes) == 5


def test_thicknesses_stay_apart_in_ct(phantom):
    assert len(run(phantom.bins, SpectralSettings(geometry="ct")).table) == len(phantom.names) + 1


def test_concentrations_in_a_body_in_air_stay_apart():
    mask = circle(30, 40, 28) * 1 + circle(30, 28, 7) + 2 * circle(30, 52, 7)
    levels = np.array([0, 40, 46, 52])[mask]
    bins = np.multiply.outer([1, 0.8, 0.6], levels) + np.random.default_rng(0).normal(size=(3, *mask.shape))
    assert v(bins, mask) > 0.97


@given(st.integers(0, 1000), st.integers(1, 8), st.sampled_from([0, 0.7]), st.floats(0, 5))
def test_a_drifting_blank_with_hot_pixels_is_one_material(seed, bins, grain, drift):
    random = np.random.default_rng(seed)
    noise = gaussian_filter(random.normal(size=(bins, *ROWS.shape)), (0, grain, grain))
    image = (
        50 + noise / noise.std() + drift * (COLUMNS / 80 + (ROWS / 60) ** 2) + 40 * (random.random(noise.shape) < 5e-4)
    )
    assert not run(image).labels.any()


def test_a_faint_insert_is_found_under_a_drift_that_dwarfs_it(painted):
    mask = circle(30, 30, 14) * 1
    bins = painted(mask, contrast=2.5) + COLUMNS / 8
    assert v(bins, mask) > 0.85 > 0.3 > v(bins, mask, method="bgmm", clusters=2)


def test_a_piece_too_thin_to_stand_out_joins_its_material():
    mask = circle(30, 18, 9) | circle(30, 58, 7)
    thickness = 8 * circle(30, 18, 9) + 1.4 * circle(30, 58, 7)
    bins = 50 + np.multiply.outer([0.5] * 4, thickness) + np.random.default_rng(0).normal(size=(4, *mask.shape))
    labels = run(bins).labels
    assert labels.max() == 1 and labels[circle(30, 58, 7)].mean() > 0.7 and labels[~mask].mean() < 0.02


@pytest.mark.parametrize(
    "mask",
    [
        ROWS == 30,
        ROWS == COLUMNS,
        COLUMNS // 4 % 3,
        ROWS // 30 * 2 + COLUMNS // 40,
        np.random.default_rng(0).integers(0, 3, ROWS.shape),
    ],
    ids=["wire", "slanted wire", "bars", "quadrants", "no regions"],
)
def test_shapes_other_than_blobs(painted, mask):
    assert v(painted(mask * 1, contrast=14), mask * 1) > 0.9


def test_blurred_rims_do_not_become_the_material_that_they_resemble():
    mask = 2 * circle(30, 20, 12) + circle(30, 60, 10)
    bins = gaussian_filter(np.multiply.outer([1.0, 1, 1], 20.0 * mask), (0, 0.6, 0.6))
    labels = run(bins + np.random.default_rng(0).normal(size=bins.shape)).labels
    assert labels.max() == 2 and (labels[circle(30, 20, 16)] == labels[30, 60]).sum() < 10


@pytest.mark.parametrize("count", [1, 2, 5, 7])
def test_gives_the_number_of_clusters_asked_for(phantom, count):
    assert len(run(phantom.bins, SpectralSettings(clusters=count)).table) == count


def test_confidence_falls_where_labels_are_wrong(painted):
    mask = circle(30, 30, 14) * 1
    result = run(painted(mask, contrast=2))
    wrong = result.labels != mask
    assert result.confidence[wrong].mean() < 0.85 < 0.98 < result.confidence[~wrong].mean() <= 1


@given(st.sampled_from([1e-6, 1, 1e6]), st.permutations(range(5)))
def test_units_and_the_order_of_bins_do_not_matter(painted, disk, scale, order):
    assert np.array_equal(run(painted(disk)[order] * scale).labels, disk)


@given(
    st.lists(st.integers(1, 9), min_size=2, max_size=3),
    st.integers(1, 12),
    st.integers(0, 99),
    st.sampled_from([None, 3]),
)
def test_any_small_array_gives_labels_or_a_message(shape, bins, seed, clusters):
    random = np.random.default_rng(seed)
    image = random.choice([0, 1, 2, 1e3, np.nan], (bins, *shape), p=[0.2, 0.4, 0.3, 0.08, 0.02])
    try:
        result = run(image, SpectralSettings(clusters=clusters))
    except FewsegError as error:
        assert "valid pixels" in str(error) or "only zeros" in str(error)
    else:
        assert np.array_equal(result.labels < 0, np.isnan(image).any(0) | ~image.any(0))


def test_noiseless_constant_and_redundant_bins(painted, disk):
    bins = painted(disk)
    assert v(painted(disk, noise=0), disk) == pytest.approx(1)
    assert v(np.array([*bins, bins.sum(0), np.ones(disk.shape)]), disk) == pytest.approx(1)
    assert not run(np.ones((3, 20, 20))).labels.any()


def test_a_large_image_keeps_its_small_object_and_shows_no_seams(painted):
    rows, columns = np.indices((420, 420))
    mask = (columns > 250) + 2 * (np.hypot(rows - 101, columns - 77) < 4.5)
    bins = painted(mask, contrast=3)
    bins[2, mask == 2] += 8
    result = run(bins, truth=mask)
    assert len(result.table) == 3 and result.scores["v_measure"] > 0.98 and "sample" in result.notes[0]
    assert not run(bins, model=result.model).notes
    labels, confidence = result.model.core.label(result.image, (slice(0, 420), slice(0, 420)))
    assert np.array_equal(labels, result.labels) and np.allclose(confidence, result.confidence, atol=1e-4)


def test_a_volume(painted):
    mask = (np.linalg.norm(np.indices((14, 24, 24)).T - [7, 12, 10], axis=-1).T < 5.5) * 1
    result = run(painted(mask), truth=mask)
    assert result.scores["v_measure"] > 0.98
    assert [(box["start"], box["stop"]) for box in result.boxes] == [([2, 7, 5], [13, 18, 16])]


def test_seeds_set_the_clusters_and_their_numbers(painted):
    mask = circle(30, 20, 12) + 2 * circle(30, 60, 12)
    seeds = spectral.seed_mask(mask.shape, [(7, (2, 2), (7, 7)), (3, (28, 18), (33, 23)), (4, (28, 58), (33, 63))])
    labels = run(painted(mask, contrast=4) + COLUMNS / 20, seeds=seeds).labels
    assert np.mean(labels == np.array([7, 3, 4])[mask]) > 0.99
    with pytest.raises(FewsegError, match="background among them"):
        run(painted(mask), seeds=seeds == 7)
    with pytest.raises(FewsegError, match="must have a positive number and lie in"):
        spectral.seed_mask(mask.shape, [(1, (70, 0), (75, 5))])


@pytest.mark.parametrize("ptfe", [(17, 15), (44, 15)], ids=["thick", "thin"])
def test_a_seed_covers_its_materials_other_thicknesses(phantom, ptfe):
    corners = [(2, 2), ptfe, (17, 46), (44, 52), (27, 78)]
    boxes = [(number, corner, np.add(corner, 4)) for number, corner in enumerate(corners, 1)]
    labels = run(phantom.bins, seeds=spectral.seed_mask(phantom.mask.shape, boxes)).labels
    assert np.mean(labels == phantom.mask + 1) > 0.995


def test_one_number_may_mark_two_materials_but_not_only_missing_pixels(painted):
    mask = circle(30, 20, 12) + 2 * circle(30, 60, 12)
    seeds = spectral.seed_mask(mask.shape, [(1, (2, 2), (7, 7)), (2, (28, 18), (33, 23)), (2, (28, 58), (33, 63))])
    bins = painted(mask)
    assert np.mean(run(bins, seeds=seeds).labels == 1 + (mask > 0)) > 0.99
    bins[:, :8, :8] = np.nan
    with pytest.raises(FewsegError, match="Seed 1 lies only"):
        run(bins, seeds=seeds)


def test_seeds_part_what_is_too_faint_to_be_found_unasked(painted):
    mask = circle(30, 20, 12) + 2 * circle(30, 60, 12)
    bins = painted(mask % 2)
    bins[4, mask == 2] += 1.1
    seeds = spectral.seed_mask(mask.shape, [(1, (2, 30), (14, 50)), (2, (28, 18), (33, 23)), (3, (23, 53), (37, 67))])
    assert np.mean(run(bins, seeds=seeds).labels == mask + 1) > 0.93


def test_an_insert_near_the_border_does_not_grow_to_meet_it(painted):
    mask = (circle(15, 20, 14.5) | circle(30, 64, 14.5)) * 1
    touching = np.zeros(2)
    for seed in range(6):
        result = run(painted(mask, contrast=2.2, seed=seed))
        free = replace(result.model.core, shares=None).label(result.image, (slice(0, 60), slice(0, 80)))[0]
        touching += [labels[0].sum() + labels[:, -1].sum() for labels in (result.labels, free)]
        assert result.labels[mask == 1].mean() > 0.9
    assert touching[0] < touching[1] / 2


def test_a_known_number_of_clusters_finds_a_material_too_faint_to_be_found_unasked(painted):
    mask = circle(30, 20, 12) + 2 * circle(30, 60, 12)
    bins = painted(mask % 2)
    bins[4, mask == 2] += 1.1
    assert len(run(bins).table) == 2 and v(bins, mask, clusters=3) > 0.85
