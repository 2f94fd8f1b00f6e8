import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from fewseg.spectral import Model, SpectralSettings, run


@pytest.fixture(scope="module")
def mixed():
    """Four materials that shade into each other under uneven light, and the commonest one in each pixel."""
    random = np.random.default_rng(0)
    shares = softmax(40 * gaussian_filter(random.normal(size=(4, 60, 70)), (0, 3, 3)), 0)
    light = 1 + gaussian_filter(random.normal(size=(60, 70)), 2)
    bins = np.tensordot(random.uniform(0.2, 1, (12, 4)), shares, 1) * light
    return bins + random.normal(0, 0.005, bins.shape), shares.argmax(0)


def test_a_mixed_pixel_goes_to_the_material_that_it_holds_most_of(mixed, tmp_path):
    bins, mask = mixed
    result = run(bins, truth=mask)
    assert len(result.table) == 4 and result.scores["v_measure"] > 0.85 and "own spectrum" in result.notes[0]
    assert run(bins, SpectralSettings(method="kmeans", clusters=4), truth=mask).scores["v_measure"] < 0.7
    result.model.save(tmp_path / "model.npz")
    assert np.array_equal(run(0.3 * bins, model=Model.load(tmp_path)).labels, result.labels)


@pytest.mark.parametrize("count", [2, 3, 6])
def test_gives_the_number_of_clusters_asked_for(mixed, count):
    assert len(run(mixed[0], SpectralSettings(clusters=count)).table) == count


def test_noise_that_bins_share_is_not_taken_for_texture(painted):
    mask = np.indices((60, 80))[1] // 20
    above_each_threshold = np.cumsum(painted(mask, contrast=14, bins=32) - 49, 0)
    result = run(above_each_threshold, truth=mask)
    assert result.scores["v_measure"] > 0.98 and not result.notes
