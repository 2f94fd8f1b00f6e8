import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA
from sklearn.mixture import BayesianGaussianMixture

from fewseg import FewsegError
from fewseg.spectral import SpectralSettings, run
from fewseg.spectral.baselines import classic
from fewseg.spectral.settings import METHODS, REDUCTIONS


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_a_clear_insert(painted, disk, method):
    result = run(painted(disk, contrast=14), SpectralSettings(method=method, smooth=0), truth=disk)
    assert result.scores["v_measure"] > 0.8 and result.labels[0, 0] == 0


@pytest.mark.parametrize("method", ["potts", "kmeans"])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_every_reduction_keeps_it(painted, disk, method, reduce):
    result = run(painted(disk, contrast=14), SpectralSettings(method=method, reduce=reduce, clusters=2), truth=disk)
    assert result.scores["v_measure"] > 0.95 and len(result.model.core.matrix) == (5 if reduce == "none" else 2)


@pytest.mark.parametrize("method", ["kmeans", "bgmm"])
def test_the_number_of_clusters_is_chosen(painted, disk, method):
    def count(mask, **settings):
        return len(run(painted(mask), SpectralSettings(method=method, smooth=0, **settings)).table)

    three = disk + 2 * (np.indices(disk.shape)[1] > 26)
    assert (count(0 * disk), count(disk), count(three, most=5)) == (1, 2, 3)


def test_stored_gaussians_label_as_scikit_learn_does(painted, disk):
    bins = painted(disk, contrast=3)
    pixels = PCA(2).fit_transform(gaussian_filter(bins, (0, 0.5, 0.5)).reshape(5, -1).T.astype(float))
    theirs = BayesianGaussianMixture(n_components=2, covariance_type="spherical", random_state=0).fit(pixels)
    result = run(bins, SpectralSettings(method="bgmm", clusters=2))
    assert np.allclose(result.confidence.ravel(), theirs.predict_proba(pixels).max(1), atol=1e-3)


def test_ibgmm_interpolates_outliers_away(painted, disk):
    bins = painted(disk, contrast=10)
    bins[1, 20, 30] += 25
    found = {m: run(bins, SpectralSettings(method=m, clusters=2, smooth=0)).labels[20, 30] for m in ("bgmm", "ibgmm")}
    assert found == {"bgmm": 1, "ibgmm": 0}


@pytest.mark.parametrize("method", classic.QUADRATIC)
def test_quadratic_methods_fit_on_a_sample_and_say_so(painted, disk, method, monkeypatch):
    monkeypatch.setattr(classic, "QUADRATIC_PIXELS", 300)
    result = run(painted(disk, contrast=14), SpectralSettings(method=method, smooth=0), truth=disk)
    assert "sample of 300 pixels" in result.notes[0] and result.scores["homogeneity"] > 0.9 and not result.unclassified


def test_otsu_makes_several_classes():
    mask = np.indices((20, 30))[1] // 10
    bins = 5.0 + mask[None] + np.random.default_rng(0).normal(0, 0.05, (1, 20, 30))
    assert run(bins, SpectralSettings(method="otsu", clusters=3, smooth=0), truth=mask).scores["v_measure"] > 0.95


def test_a_count_that_the_method_cannot_honour_is_refused(painted, disk):
    with pytest.raises(FewsegError, match="Leave out --clusters"):
        run(painted(disk), SpectralSettings(method="hdbscan", clusters=2))
