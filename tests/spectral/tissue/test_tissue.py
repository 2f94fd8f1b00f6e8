import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from fewseg import spectral
from fewseg.spectral import Model, SpectralSettings, run
from fewseg.spectral.tissue.layers import Background
from fewseg.spectral.tissue.scales import Scales

pytestmark = pytest.mark.filterwarnings("error")
MEAT, PLASTIC, METAL = np.array([[0.6, 0.5, 0.4, 0.35, 0.33], [0.45] * 5, [0.1, 0.9, 0.4, 0.1, 0.1]])
SHAPE = (56, 72)


def circle(row, column, radius, shape=SHAPE):
    rows, columns = np.indices(shape)
    return np.hypot(rows - row, columns - column) < radius


def meat(*inserts, seed=0, shape=SHAPE, thickness=300):
    """Meat whose thickness varies by twelve times the noise, under (spectrum, depth) pairs."""
    random = np.random.default_rng(seed)
    fields = [gaussian_filter(random.normal(size=shape), sigma) for sigma in (10, 3)]
    depth = thickness + 12 * fields[0] / fields[0].std() + 2 * fields[1] / fields[1].std()
    layers = sum(np.multiply.outer(*layer) for layer in [(MEAT, depth), *inserts])
    return (layers + random.normal(size=(5, *shape))).astype(np.float32)


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_an_insert_fainter_than_the_meats_own_variation_is_found(seed):
    mask = circle(25, 30, 11)
    assert run(meat((PLASTIC, 8 * mask), seed=seed), truth=mask).scores["v_measure"] > 0.85


def test_an_insert_of_the_meats_own_spectrum_is_found_by_its_edge():
    mask = circle(25, 30, 11)
    bins = meat((MEAT, 12 * gaussian_filter(1.0 * mask, 0.8)))
    assert run(bins, truth=mask).scores["v_measure"] > 0.85
    assert run(bins, SpectralSettings(method="kmeans", clusters=2), truth=mask).scores["v_measure"] < 0.4


@pytest.mark.parametrize("seed", range(3))
def test_meat_with_a_seam_and_hot_and_missing_pixels_is_one_material(seed):
    bins = meat(seed=seed)
    bins[3:, :, 40:42] += 2.5
    bins[1, 9, 9], bins[:, 30:36, 10:18] = 900, np.nan
    assert run(bins).labels.max() == 0


def test_thicknesses_are_one_material_and_spectra_are_two():
    thick, thin, metal = circle(15, 15, 8), circle(40, 30, 8), circle(22, 55, 8)
    result = run(meat((PLASTIC, 24 * thick + 9 * thin), (METAL, 9 * metal)), truth=(thick | thin) + 2 * metal)
    assert len(result.table) == 3 and result.scores["v_measure"] > 0.95


@pytest.mark.parametrize("count", [2, 4])
def test_gives_the_number_of_clusters_asked_for(count):
    bins = meat((PLASTIC, 9 * circle(15, 15, 8)), (METAL, 9 * circle(22, 55, 8)))
    assert len(run(bins, SpectralSettings(clusters=count)).table) == count


@pytest.mark.parametrize("textured", [True, False], ids=["meat", "slab"])
def test_nothing_found_says_truly_how_faint_an_insert_would_have_been(textured):
    slab = np.random.default_rng(0).normal(300 * MEAT[:, None, None], size=(5, *SHAPE))
    blank = meat() if textured else slab
    summary = run(blank).summary()
    limit = summary["detection_limit"]
    assert f"{limit['contrast']:.2g}" in summary["notes"][0] and "Nothing found" in summary["notes"][0]
    mask = circle(30, 25, limit["diameter"] / 2)
    step = np.multiply.outer(MEAT / MEAT.mean() * limit["contrast"], mask)
    assert run(blank + step).labels[mask].mean() > 0.7
    assert not run(blank + step / 5).labels.any()


def test_a_stored_model_holds_no_picture_and_labels_thicker_meat(tmp_path):
    first, second = circle(25, 30, 11), circle(35, 50, 9)
    result = run(bins := meat((METAL, 9 * first)))
    result.model.save(tmp_path / "model.npz")
    assert max(array.size for array in np.load(tmp_path / "model.npz").values()) < 200
    model = Model.load(tmp_path)
    assert np.array_equal(run(bins, model=model).labels, result.labels)
    assert np.mean(run(meat((METAL, 9 * second), seed=1, thickness=360), model=model).labels == second) > 0.99


def test_seeds_in_meat_cover_other_thicknesses():
    thick, thin = circle(15, 15, 8), circle(40, 50, 8)
    seeds = spectral.seed_mask(SHAPE, [(4, (45, 3), (50, 9)), (2, (13, 13), (17, 17))])
    labels = run(meat((PLASTIC, 24 * thick + 9 * thin)), seeds=seeds).labels
    assert np.mean(labels == np.where(thick | thin, 2, 4)) > 0.99


def test_a_large_image_is_parted_shrunk_and_labelled_whole():
    shape = (260, 280)
    mask = circle(100, 90, 30, shape) | circle(200, 200, 7, shape)
    assert run(meat((PLASTIC, 10 * mask), shape=shape), truth=mask).scores["v_measure"] > 0.9


def test_waves_keep_an_image_and_its_energy():
    images, scales = np.random.default_rng(0).normal(size=(2, 3, 7, 12)), Scales((3, 7, 12))
    waves = scales.waves(images)
    assert np.allclose(scales.images(waves), images, atol=1e-5)
    assert scales.squares(waves).sum(1) == pytest.approx((images**2).sum((1, 2, 3)), rel=1e-5)


def test_a_coarse_background_keeps_a_slope_to_the_border():
    rows, columns = np.indices((16, 24))
    plane = (2.0 * rows - columns)[None]
    coarse = Background(plane.reshape(1, 4, 4, 6, 4).mean((2, 4)), 4)
    assert np.allclose(coarse[slice(0, 9), slice(5, 24)], plane[:, :9, 5:])
