"""The paper's pipeline as a script on scikit-learn: `python -m benchmarks.spectral_peer segment|compare BINS MASK`.

It smooths, reduces with PCA, and is told the number of clusters. It fits on as many pixels as fewseg does, so the
quadratic methods run at all, and labels the rest by `predict` or by the nearest neighbour. It neither counts the
clusters nor removes drift, and writes no picture, boxes or tables. Only the script `compare` logs to MLflow.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn import cluster, mixture, neighbors
from sklearn.decomposition import PCA
from sklearn.metrics import v_measure_score

METHODS = ("kmeans", "meanshift", "spectral", "ward", "hdbscan", "gmm", "birch", "bgmm")
warnings.filterwarnings("ignore", ".*connected")  # well-parted clusters make a graph that is not


def _components(path: Path) -> np.ndarray:
    bins = gaussian_filter(np.load(path), (0, 0.5, 0.5))
    return PCA(2).fit_transform(bins.reshape(len(bins), -1).T)


def _labels(method: str, pixels: np.ndarray, count: int, most: int = 40_000) -> np.ndarray:
    most = most if method in ("kmeans", "gmm", "bgmm") else 4000
    some = np.random.default_rng(0).choice(pixels, min(most, len(pixels)), replace=False)
    spherical = {"n_components": count, "covariance_type": "spherical", "random_state": 0}
    model = {
        "kmeans": lambda: cluster.KMeans(count, n_init=3, random_state=0),
        "meanshift": lambda: cluster.MeanShift(
            bandwidth=cluster.estimate_bandwidth(some, n_samples=1000), bin_seeding=True
        ),
        "spectral": lambda: cluster.SpectralClustering(count, affinity="nearest_neighbors", random_state=0),
        "ward": lambda: cluster.AgglomerativeClustering(count, connectivity=neighbors.kneighbors_graph(some, 10)),
        "hdbscan": lambda: cluster.HDBSCAN(min_cluster_size=10, min_samples=10, copy=True),
        "gmm": lambda: mixture.GaussianMixture(**spherical),
        "birch": lambda: cluster.Birch(n_clusters=count, branching_factor=19, threshold=1e-4),
        "bgmm": lambda: mixture.BayesianGaussianMixture(**spherical),
    }[method]().fit(some)
    if method in ("spectral", "ward", "hdbscan", "birch"):
        return model.labels_[neighbors.KDTree(some).query(pixels, return_distance=False)[:, 0]]
    return model.predict(pixels)


def segment(bins: Path, mask: Path, most: int = 40_000) -> float:
    truth = np.load(mask).ravel()
    labels = _labels("bgmm", _components(bins), int(truth.max()) + 1, most)
    np.save(bins.with_name("theirs.npy"), labels.astype(np.int16))
    return v_measure_score(truth, labels)


def compare(bins: Path, mask: Path) -> float:
    truth, pixels = np.load(mask).ravel(), _components(bins)
    return max(v_measure_score(truth, _labels(method, pixels, int(truth.max()) + 1)) for method in METHODS)


if __name__ == "__main__":
    task, bins, mask = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    start = time.perf_counter()
    score = {"segment": segment, "compare": compare}[task](bins, mask)
    seconds = time.perf_counter() - start
    if task == "compare":
        from fewseg.platform.tracking import store

        client = store.client()
        client.log_metric(client.create_run("0").info.run_id, "v_measure", score)
    print(score, seconds)
