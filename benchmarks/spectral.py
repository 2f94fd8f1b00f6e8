"""Spectral segmentation: a megapixel against scikit-learn, a small image from the command line, and a large volume."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import python, seconds
from fewseg import spectral
from fewseg.spectral.scores import scores

COMMAND = ("-m", "fewseg", "spectral", "segment")


def rods(side: int) -> np.ndarray:
    """The mask of three rods in a body in air."""
    rows, columns = np.indices((side, side)) / side
    mask = (np.hypot(rows - 0.5, columns - 0.5) < 0.45).astype(np.uint8)
    for number, centre in enumerate((0.3, 0.5, 0.7), 2):
        mask[np.hypot(rows - centre, columns - centre) < 0.12] = number
    return mask


def megapixel() -> dict:
    """Materials ten noise deviations apart: the peer's best case, in which it converges in a few steps."""
    from sklearn.mixture import BayesianGaussianMixture

    mask, labels = rods(1000), {}
    bins = (10 + 7 * np.eye(5)[:, mask] + np.random.default_rng(0).normal(size=(5, *mask.shape))).astype(np.float32)
    peer = BayesianGaussianMixture(n_components=5, max_iter=20, random_state=0)
    ours = seconds(lambda: labels.update(ours=spectral.run(bins).labels), repeats=2)
    theirs = seconds(lambda: labels.update(theirs=peer.fit_predict(bins.reshape(5, -1).T)))
    v = {who: scores(mask, found.reshape(mask.shape))["v_measure"] for who, found in labels.items()}
    note = f"V-measure {v['ours']:.4f} against {v['theirs']:.4f}; the peer is told k = 5 and takes {peer.n_iter_} steps"
    task = "Spectral segmentation of 1M pixels x 5 bins"
    return row(task, ours, note) | {"peer": "BayesianGaussianMixture", "theirs": theirs}


def small_image(folder: Path) -> dict:
    phantom = spectral.phantom()
    np.save(folder / "small.npy", np.log(phantom.air / phantom.counts))
    took, peak = python(*COMMAND, folder / "small.npy", "--out", folder / "small")
    return row("Spectral segmentation of 64 x 96 pixels x 5 bins, command line", took, f"peak memory {peak:.2f} GB")


def large_volume(folder: Path, shape: tuple[int, int, int] = (200, 500, 500), bins: int = 8) -> dict:
    """The input is written a slice at a time so that this process stays small."""
    random = np.random.default_rng(0)
    plane = rods(shape[1])
    path = folder / "volume.npy"
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (bins, *shape)})
        for levels in random.uniform(10, 16, (bins, 5)).astype(np.float32):
            for _ in range(shape[0]):
                (levels[plane] + random.standard_normal(plane.shape, np.float32)).tofile(file)
    took, peak = python(*COMMAND, path, "--out", folder / "volume")
    labels, size = np.load(folder / "volume" / "labels.npy", "r"), path.stat().st_size / 1e9
    v = scores(np.broadcast_to(plane, shape)[::10], labels[::10])["v_measure"]
    note = f"peak memory {peak:.2f} GB, {peak / size:.2f} times the input's {size:.2f} GB; V-measure {v:.3f}"
    return row(f"Spectral segmentation of {labels.size / 1e6:.0f}M voxels x {bins} bins, command line", took, note)


def row(task: str, ours: float, note: str) -> dict:
    return {"task": task, "ours": ours, "peer": "", "theirs": None, "note": note}


def run() -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        # These come first: a child's peak memory starts from its parent's.
        rows = [small_image(Path(folder)), large_volume(Path(folder))]
    return [megapixel(), *rows]
