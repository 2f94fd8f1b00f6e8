"""Synthetic scans in any number and size, and a model for them."""

from pathlib import Path

import nibabel
import numpy as np

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import nifti
from fewseg.imaging.phantom import make_case, write_phantom

_PATIENTS = 4
_DRAWN = (64, 96, 96)


def _stretched(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    for axis, size in reversed(list(enumerate(shape))):
        array = array.take(np.arange(size) * array.shape[axis] // size, axis)
    return array


def write_scans(folder: Path, count: int, labelled: int, shape: tuple[int, int, int], mm: float = 0) -> Path:
    """The plain layout, from a few phantoms with fresh noise for each scan: drawing every one would take minutes.

    The scans span a whole pelvis, unless their voxels are given a size of `mm`.
    """
    random, drawn = np.random.default_rng(0), tuple(map(int, np.minimum(shape, _DRAWN)))
    patients = [make_case(drawn, random) for _ in range(min(count, _PATIENTS))]
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for number in range(count):
        image, labels, grid = patients[number % _PATIENTS]
        zoom = np.divide(mm, grid.spacing) if mm else np.divide(drawn, shape)
        grid, name = Grid(shape, grid.matrix @ np.diag([*zoom, 1])), f"scan{number:04}.nii.gz"
        image = _stretched(image, shape)
        image += random.integers(-15, 16, shape, np.int16)
        nifti.write(folder / "images" / name, image[None], grid, None, {})
        if number < labelled:
            nifti.write(folder / "labels" / name, _stretched(labels, shape)[None], grid, None, {})
    return folder


def train_model(folder: Path) -> Path:
    """A slim 3D U-Net that works at 2 mm, trained just enough to find the structures."""
    from fewseg.trainers.engine.reporting import Reporter
    from fewseg.trainers.job import run_job
    from fewseg.trainers.spec import resolve_spec

    data = write_phantom(folder / "phantom", cases=3, shape=(96, 144, 144))
    settings = {"plan.context": 0, "plan.patch_3d": 48, "scoring.validations": 1}
    spec = resolve_spec(data, method="supervised", preset="quick", steps=100, settings=settings)
    return Path(run_job(spec, folder, Reporter())["model"])


def voxels(path: Path) -> np.ndarray:
    return np.asarray(nibabel.load(path).dataobj)
