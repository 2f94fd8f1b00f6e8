"""Spectral `segment` and `compare` on the simulated phantom, beside the script in `spectral_peer`.

`compare` runs the eight methods that scikit-learn has, with PCA on all bins.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import spectral_peer as peer
from benchmarks.measure import Row, Took, call, command, python
from fewseg import spectral
from fewseg.platform.tracking import store
from fewseg.spectral.comparison import compare
from fewseg.spectral.scores import scores
from fewseg.spectral.segmentation import segment

SHAPE = (1320, 1980)
CHOICES = {"methods": ",".join(peer.METHODS), "reductions": "pca", "energies": "me"}
BGMM, SCRIPT = "scikit-learn: PCA and BGMM on a sample", "scikit-learn: the same methods"


def _scores(ours: float, theirs: float) -> str:
    return f"V-measure {ours:.3f} against {theirs:.3f}"


def _peer(task: str, bins: Path, mask: Path) -> tuple[Took, Took]:
    """The script's whole run, and its work alone, without its imports and logging."""
    took = python("-m", peer.__name__, task, bins, mask)
    score, seconds = map(float, took.result.split())
    return replace(took, result=score), Took(seconds, took.peak_gb)


def _image(folder: Path, shape: tuple[int, int] = SHAPE) -> Iterator[Row]:
    phantom, bins, mask = spectral.phantom(shape), folder / "bins.npy", folder / "mask.npy"
    np.save(bins, np.log(phantom.air / phantom.counts).astype(np.float32))
    np.save(mask, phantom.mask)
    size = f"{shape[1]} x {shape[0]} x 5 bins"

    ours = command("spectral", "segment", bins, "--truth", mask, "--out", folder / "command", "--json")
    theirs, work = _peer("segment", bins, mask)
    note = _scores(json.loads(ours.result)["v_measure"], theirs.result)
    yield Row("spectral segment", "command", size, ours, BGMM, theirs, note)
    ours = call(segment, bins, folder / "python", truth=mask)
    yield Row("spectral segment", "Python", size, ours, BGMM, work)
    theirs = call(peer.segment, bins, mask, phantom.mask.size)
    note = _scores(ours.result["v_measure"], theirs.result)
    yield Row("spectral segment", "Python", size, ours, "the same on every pixel, as in the paper", theirs, note)

    ours = command("spectral", "compare", bins, "--truth", mask, *(f"--{k}={v}" for k, v in CHOICES.items()), "--json")
    theirs, work = _peer("compare", bins, mask)
    note = "best " + _scores(json.loads(ours.result)["best"]["v_measure"], theirs.result)
    yield Row("spectral compare", "command", size, ours, SCRIPT, theirs, note)
    yield Row("spectral compare", "Python", size, call(_compare, bins, mask), SCRIPT, work)


def _compare(bins: Path, mask: Path) -> dict:
    """Here, so that scikit-learn is imported before the clock starts, as it is for the peer."""
    return compare(bins, mask, **CHOICES)


def _volume(folder: Path, shape: tuple[int, int, int] = (200, 500, 500), bins: int = 8) -> Row:
    """Three rods in a body in air, written a slice at a time."""
    random, path = np.random.default_rng(0), folder / "volume.npy"
    rows, columns = np.indices(shape[1:]) / shape[1]
    plane = (np.hypot(rows - 0.5, columns - 0.5) < 0.45).astype(np.uint8)
    for number, centre in enumerate((0.3, 0.5, 0.7), 2):
        plane[np.hypot(rows - centre, columns - centre) < 0.12] = number
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (bins, *shape)})
        for levels in random.uniform(10, 16, (bins, 5)).astype(np.float32):
            for _ in range(shape[0]):
                (levels[plane] + random.standard_normal(plane.shape, np.float32)).tofile(file)
    took = command("spectral", "segment", path, "--out", folder / "volume")
    labels, size = np.load(folder / "volume" / "labels.npy", "r"), path.stat().st_size / 1e9
    v = scores(np.broadcast_to(plane, shape)[::10], labels[::10])["v_measure"]
    note = f"memory is {took.peak_gb / size:.2f} times the input's {size:.2f} GB; V-measure {v:.3f}"
    return Row("spectral segment", "command", f"{' x '.join(map(str, shape[::-1]))} x {bins} bins", took, note=note)


def run(scratch: Path) -> Iterator[Row]:
    store.client()  # so that neither side pays for creating it
    yield from _image(scratch)
    yield _volume(scratch)
