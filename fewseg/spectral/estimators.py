"""scikit-learn estimators. `X` is an image shaped (bins, rows, columns) or (bins, slices, rows, columns)."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from fewseg.settings import validated
from fewseg.spectral.bins import Bins
from fewseg.spectral.pipeline import run
from fewseg.spectral.settings import SpectralSettings

_SETTING_OF = {"n_clusters": "clusters", "n_components": "components", "random_state": "seed"}


class _Segmenter(ClusterMixin, BaseEstimator):
    def fit(self, X: np.ndarray | Bins, y: Any = None, seeds: np.ndarray | None = None) -> Self:
        """Sets `labels_`, `confidence_`, `n_clusters_` and `model_`. `y` is not used."""
        given = {_SETTING_OF.get(key, key): value for key, value in self.get_params().items() if value is not None}
        result = run(X, validated(SpectralSettings, given), seeds=seeds)
        self.model_, self.labels_, self.confidence_ = result.model, result.labels, result.confidence
        self.n_clusters_ = len(np.unique(result.model.core.cluster_of))
        return self

    def predict(self, X: np.ndarray | Bins) -> np.ndarray:
        """The labels of another image with the same bins."""
        check_is_fitted(self)
        return run(X, model=self.model_).labels

    def score(self, X: np.ndarray | Bins, y: np.ndarray) -> float:
        """The V-measure against the mask `y`."""
        check_is_fitted(self)
        scores = run(X, truth=y, model=self.model_).scores
        assert scores is not None
        return scores["v_measure"]


class PottsMixture(_Segmenter):
    """The default method, as a scikit-learn estimator: a mixture with a spatial prior and a drifting background.

    `fit`, `predict` and `score` take `Bins`, or an array shaped (bins, rows, columns) or (bins, slices, rows, columns).

    Args:
        n_clusters: The number of clusters. By default it counts them.
        geometry: In a "projection", regions that differ only in thickness are joined; in "ct" they are kept apart.
        energy: Sum all bins ("se"), sum the lower and the upper half ("de"), or keep each ("me").

    Example:
        >>> fewseg.spectral.PottsMixture().fit(fewseg.spectral.phantom().bins).n_clusters_
        5
    """

    def __init__(self, n_clusters: int | None = None, *, geometry: str = "auto", energy: str = "me") -> None:
        self.n_clusters, self.geometry, self.energy = n_clusters, geometry, energy


class PaperClustering(_Segmenter):
    """Smoothing, a reduction, and one of the paper's methods, as an estimator like `PottsMixture`.

    Args:
        method: "kmeans", "meanshift", "spectral", "ward", "hdbscan", "gmm", "birch", "bgmm", "ibgmm" or "otsu".
        n_clusters: The number of clusters. By default the method chooses.
        reduce: "pca", "ica", "nmf" or "none".
        n_components: Dimensions that the reduction keeps.
        energy: Sum all bins ("se"), sum the lower and the upper half ("de"), or keep each ("me").
        smooth: Sigma of a Gaussian blur, in pixels.
        random_state: Seed of the random numbers.

    Example:
        >>> fewseg.spectral.PaperClustering("kmeans", 2).fit_predict(fewseg.spectral.phantom().bins).shape
        (64, 96)
    """

    def __init__(
        self,
        method: str = "ibgmm",
        n_clusters: int | None = None,
        *,
        reduce: str = "pca",
        n_components: int = 2,
        energy: str = "me",
        smooth: float = 0.5,
        random_state: int | None = 0,
    ) -> None:
        self.method, self.n_clusters, self.reduce, self.n_components = method, n_clusters, reduce, n_components
        self.energy, self.smooth, self.random_state = energy, smooth, random_state
