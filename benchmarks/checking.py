"""`check` on many scans and on large ones, the first time and again.

The baseline is what nnU-Net does before planning, written to read each file once where nnU-Net reads it twice: in a
process for each core, the faster of nibabel and SimpleITK reads each image and label; their grids are compared; NaNs
and label values are looked for; and the non-zero box and the labelled intensities are measured. It finds no copies,
sides or pieces, takes no hash of the voxels, draws nothing and keeps no cache.
"""

import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.evaluation import CT, organs, save, scan_of
from benchmarks.measure import Row, Took, command, loaded, python

# Scans, how many have labels, and their shape.
SETS = {
    "2,000 scans of 128 x 128 x 12, 200 labelled": (2000, 200, (12, 128, 128)),
    "8 CTs of 512 x 512 x 345, 2 labelled": (8, 2, CT),
}


def _load(library: str, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The voxels and the numbers of their geometry."""
    module = import_module(library)
    if library == "nibabel":
        image = module.load(path)
        return np.asarray(image.dataobj).T, image.affine
    image = module.ReadImage(path, imageIO="NiftiImageIO")
    return module.GetArrayFromImage(image), np.array(image.GetOrigin() + image.GetSpacing() + image.GetDirection())


def _examine(library: str, path: Path) -> dict:
    voxels, geometry = _load(library, path)
    assert voxels.dtype.kind != "f" or not np.isnan(voxels).any()
    used = voxels != 0
    facts = {"box": [np.flatnonzero(used.any(others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))]}
    if (drawn := path.parents[1] / "labels" / path.name).exists():
        values, other = _load(library, drawn)
        assert values.shape == voxels.shape and np.allclose(geometry, other)
        inside = values > 0
        sample = np.random.default_rng(0).choice(voxels[inside], 10_000)
        facts |= {"values": np.unique(values[inside]), "intensities": np.percentile(sample, [0.5, 50, 99.5])}
    return facts


def _baseline(library: str, data: Path) -> int:
    import_module(library)  # once, before the fork
    paths = sorted((data / "images").iterdir())
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        return len(list(pool.map(partial(_examine, library), paths, chunksize=1 + len(paths) // 50)))


def _ours(data: Path) -> list[str]:
    import fewseg

    return fewseg.check(data)["problems"]


def write_set(folder: Path, scans: int, labelled: int, shape: tuple[int, ...]) -> Path:
    for seed in range(scans):
        if seed < labelled:
            save(folder / "labels" / f"case{seed}.nii.gz", labels := organs(shape, 4, seed))
        save(folder / "images" / f"case{seed}.nii.gz", scan_of(labels, seed))
    return folder


def run(scratch: Path) -> Iterator[Row]:
    for number, (title, size) in enumerate(SETS.items()):
        data = write_set(scratch / str(number), *size)
        os.environ["FEWSEG_HOME"] = str(scratch / f"command{number}")
        times = {library: loaded([library], _baseline, library, data) for library in ("nibabel", "SimpleITK")}
        library = min(times, key=lambda library: times[library].seconds)
        peer, theirs = f"nnU-Net-style script, {library}", python("-m", "benchmarks.checking", library, data)
        for when in ("first time", "again"):
            ours = command("check", data, "--json")
            assert json.loads(ours.result)["labelled"] == size[1]
            yield Row(f"check, {when}", "command", title, ours, peer, theirs, "the peer's memory is of one process")
        os.environ["FEWSEG_HOME"] = str(scratch / f"python{number}")
        for when in ("first time", "again"):
            ours = loaded(["fewseg.trainers.data_check", "nibabel", "scipy.ndimage"], _ours, data)
            yield Row(f"check, {when}", "Python", title, ours, peer, Took(times[library].seconds))


if __name__ == "__main__":
    print(_baseline(sys.argv[1], Path(sys.argv[2])))
