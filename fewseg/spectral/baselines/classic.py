"""The clustering methods of O'Connell et al. (2019), with the settings of their Table 2.

scikit-learn fits them; what it finds is kept as plain arrays, which label any number of pixels and need no pickle.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fewseg.errors import FewsegError
from fewseg.spectral import grid
from fewseg.spectral.baselines.reduction import quiet, reduction, some
from fewseg.spectral.bins import Image
from fewseg.spectral.potts import noise
from fewseg.spectral.sampling import Sample
from fewseg.spectral.settings import MAX_CLUSTERS, SpectralSettings

QUADRATIC = ("meanshift", "spectral", "ward", "hdbscan", "birch")
QUADRATIC_PIXELS = 4000
ROUNDS = 10  # of IBGMM, at most
MIXTURES = ("gmm", "bgmm", "ibgmm")


@dataclass(frozen=True)
class Classic:
    """Pixels take the cluster of the nearest prototype or, given `variances`, of the likeliest spherical Gaussian."""

    centre: np.ndarray
    matrix: np.ndarray
    prototypes: np.ndarray
    cluster_of: np.ndarray
    variances: np.ndarray | None = None
    log_weights: np.ndarray | None = None
    reach: np.ndarray | None = None
    """IBGMM: a pixel further than this from its prototype is interpolated from its surroundings."""

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.prototypes)

    def _assign(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pixel's prototype, its distance, and its probability (NaN where the method has none)."""
        if len(self.prototypes) > MAX_CLUSTERS:
            distance, nearest = self._tree.query(pixels)
            return nearest, distance, np.full(len(pixels), np.nan)
        squares = np.zeros((len(self.prototypes), len(pixels)))
        for centres, along in zip(self.prototypes.T, pixels.T, strict=True):
            squares += np.subtract.outer(centres, along) ** 2
        if self.variances is None or self.log_weights is None:
            nearest, least = grid.largest(-squares)
            return nearest, np.sqrt(-least), np.full(len(pixels), np.nan)
        scores = self.log_weights[:, None] - squares / (2 * self.variances[:, None])
        nearest, best = grid.largest(scores)
        return nearest, np.sqrt(squares[nearest, np.arange(len(best))]), 1 / np.exp(scores - best).sum(0)

    def label(self, image: Image, window: grid.Window) -> tuple[np.ndarray, np.ndarray]:
        outer, inner = grid.grown(window, 0 if self.reach is None else 4, image.shape)
        values = noise.whitened(image[outer], self.centre, self.matrix)
        valid = np.isfinite(values[0])
        nearest, distance, probability = self._assign(values.reshape(len(values), -1).compress(valid.ravel(), 1).T)
        if self.reach is not None:
            far = np.zeros_like(valid)
            far[valid] = distance > self.reach[nearest] * 1.0001
            if 0 < far.mean() < 0.1:  # more than that is a material, not outliers
                nearest, _, probability = self._assign(_inpainted(values, far)[:, valid].T)
        labels, confidence = np.full(valid.shape, grid.UNCLASSIFIED, np.int16), np.zeros(valid.shape, np.float32)
        labels[valid], confidence[valid] = self.cluster_of[nearest], probability
        return labels[inner], confidence[inner]


def _mixture(method: str, count: int, seed: int) -> Any:
    from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

    kind = GaussianMixture if method == "gmm" else BayesianGaussianMixture  # a Dirichlet process with prior 1 / count
    return kind(n_components=count, covariance_type="spherical", random_state=seed)


def _partition(method: str, pixels: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Prototypes and the cluster of each, for the methods that are not mixtures."""
    from sklearn import cluster, neighbors

    if method == "kmeans":
        return cluster.KMeans(count, n_init=3, random_state=seed).fit(pixels).cluster_centers_, np.arange(count)
    if method == "meanshift":
        width = cluster.estimate_bandwidth(pixels, n_samples=1000, random_state=seed) or 1.0
        centres = cluster.MeanShift(bandwidth=width, bin_seeding=True).fit(pixels).cluster_centers_
        return centres, np.arange(len(centres))
    if method == "spectral":
        model = cluster.SpectralClustering(
            count, eigen_solver="arpack", affinity="nearest_neighbors", random_state=seed
        )
    elif method == "ward":
        graph = neighbors.kneighbors_graph(pixels, 10)
        model = cluster.AgglomerativeClustering(count, connectivity=(graph + graph.T) / 2)
    elif method == "hdbscan":
        model = cluster.HDBSCAN(min_cluster_size=10, min_samples=10, copy=True)  # Minkowski with p = 2
    else:
        model = cluster.Birch(n_clusters=count, branching_factor=19, threshold=1e-4)
    labels = model.fit_predict(pixels)
    return pixels, np.where(labels < 0, labels.max() + 1, labels)  # HDBSCAN's noise is a cluster of its own


def _otsu(levels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A prototype just either side of each threshold."""
    from skimage.filters import threshold_multiotsu, threshold_otsu

    if count > 4:
        raise FewsegError(f"otsu makes at most 4 clusters, not {count}. Use kmeans for more.")
    cuts = np.array([threshold_otsu(levels)]) if count == 2 else threshold_multiotsu(levels, count)
    prototypes = np.add.outer(cuts, np.ptp(levels) * np.array([-1e-4, 1e-4])).reshape(-1, 1)
    return prototypes, np.arange(1, len(prototypes) + 1) // 2


def evidence(pixels: np.ndarray, method: str, count: int, seed: int) -> dict[str, Any]:
    """What the choice of a number of clusters rests on: the AIC and weights of a mixture, or else the silhouette."""
    from scipy.spatial import KDTree
    from sklearn.metrics import silhouette_score

    with quiet():
        if method in MIXTURES:
            model = _mixture("gmm", count, seed).fit(pixels)
            return {"aic": model.aic(pixels), "weights": sorted(model.weights_.tolist(), reverse=True)}
        prototypes, cluster_of = _partition(method, pixels, count, seed)
    labels = cluster_of[KDTree(prototypes).query(pixels)[1]]
    return {"silhouette": silhouette_score(pixels, labels) if 1 < len(set(labels)) < len(labels) else -1}


def _choose(pixels: np.ndarray, method: str, most: int, seed: int) -> int:
    """The paper's thresholds suit its image size only, so scores are set against one Gaussian of the same spread."""
    pixels = some(pixels, 1500, seed)
    blank = np.random.default_rng(seed).multivariate_normal(
        pixels.mean(0), np.atleast_2d(np.cov(pixels.T)), len(pixels)
    )
    if method not in MIXTURES:
        scores = [evidence(pixels, method, count, seed)["silhouette"] for count in range(2, most + 1)]
        return (
            2 + int(np.argmax(scores)) if max(scores) > evidence(blank, "kmeans", 2, seed)["silhouette"] + 0.05 else 1
        )
    fits = [evidence(pixels, method, count, seed) for count in range(1, most + 1)]
    drops = -np.diff([fit["aic"] for fit in fits]) / len(pixels)
    chance = (evidence(blank, method, 1, seed)["aic"] - evidence(blank, method, 2, seed)["aic"]) / len(pixels)
    if drops[0] < chance + 0.3 and not (fits[1]["weights"][0] > 0.65 and drops[0] > chance + 0.03):
        return 1
    return 2 + int(np.flatnonzero(np.r_[True, drops[1:] > 0.3]).max())  # the elbow


def _inpainted(values: np.ndarray, holes: np.ndarray) -> np.ndarray:
    from skimage.restoration import inpaint_biharmonic

    filled = np.where(
        np.isnan(values), np.nanmedian(values.reshape(len(values), -1), 1).reshape(-1, *[1] * holes.ndim), values
    )
    return np.where(holes, inpaint_biharmonic(filled, holes, channel_axis=0), values)


def _interpolate(model: Any, values: np.ndarray, valid: np.ndarray, seed: int) -> np.ndarray:
    """IBGMM: refit `model` with the outliers interpolated, until the AIC rises. Returns each cluster's reach."""

    def assess() -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        pixels = values[:, valid].T
        labels = model.predict(pixels)
        distance = np.linalg.norm(pixels - model.means_[labels], axis=1)
        reach = np.array([distance[labels == label].max(initial=0) for label in range(model.n_components)])
        return labels, distance, reach, _mixture("gmm", model.n_components, seed).fit(pixels).aic(pixels)

    model.set_params(warm_start=True)
    labels, distance, reach, aic = assess()
    for _ in range(ROUNDS):
        far = np.zeros_like(valid)
        far[valid] = distance > 0.9 * reach[labels]
        for tile in np.flatnonzero(far.reshape(len(far), -1).any(1)):
            if far[tile].mean() < 0.1:
                values[:, tile] = _inpainted(values[:, tile], far[tile])
        model.fit(values[:, valid].T)
        before, (labels, distance, reach, aic) = aic, assess()
        if aic >= before:
            break
    return reach


def fit(sample: Sample, settings: SpectralSettings) -> Classic:
    method, seed = settings.method, settings.seed
    centre, matrix = reduction(sample.pixels, settings)
    if method == "otsu":
        matrix = matrix.mean(0, keepdims=True) if settings.reduce == "none" else matrix[:1]
    values = noise.whitened(sample.values, centre, matrix).astype(float)
    pixels = values[:, sample.valid].T
    if method in QUADRATIC:
        pixels = some(pixels, QUADRATIC_PIXELS, seed)
    distinct = len(np.unique(pixels, axis=0))
    if settings.clusters and method in ("meanshift", "hdbscan"):
        raise FewsegError(f"{method} finds the number of clusters itself. Leave out --clusters.")
    if len(pixels) < max(12, settings.most or 0, settings.clusters or 0):
        raise FewsegError(f"The image has {len(pixels)} valid pixels, too few for {method}. Give a larger image.")
    count = settings.clusters or 2
    if distinct > 1 and not settings.clusters and method not in ("meanshift", "hdbscan", "otsu"):
        count = _choose(pixels, method, settings.most or 2, seed)
    if (count := min(count, distinct)) == 1:
        return Classic(centre, matrix, pixels.mean(0, keepdims=True), np.zeros(1, int))
    extra = {}
    with quiet():
        if method in MIXTURES:
            model = _mixture(method, count, seed).fit(pixels)
            if method == "ibgmm":
                extra["reach"] = _interpolate(model, values, sample.valid, seed)
            prototypes, cluster_of = model.means_, np.arange(count)
            at_means = model.score_samples(prototypes) + np.log(np.diag(model.predict_proba(prototypes)) + 1e-300)
            extra |= {"variances": 1 / model.precisions_, "log_weights": at_means}
        else:
            prototypes, cluster_of = (
                _otsu(pixels, count) if method == "otsu" else _partition(method, pixels, count, seed)
            )
    found = Classic(centre, matrix, prototypes, cluster_of, **extra)
    sizes = np.bincount(cluster_of[found._assign(pixels)[0]], minlength=cluster_of.max() + 1)
    return Classic(centre, matrix, prototypes, np.argsort(np.argsort(-sizes, kind="stable"))[cluster_of], **extra)
