"""Scoring, reading and writing a 512 x 512 x 345 volume, beside MedPy and nibabel."""

import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from medpy.metric import binary
from scipy import ndimage

from benchmarks.measure import seconds
from fewseg.imaging.evaluation import evaluate
from fewseg.imaging.geometry import times
from fewseg.imaging.phantom import make_case
from fewseg.imaging.reading import find_scans, read_scan
from fewseg.imaging.writing import write_labels

SPACING = (0.8, 0.8, 0.8)


def _enlarged(array: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    for axis, size in reversed(list(enumerate(shape))):
        array = array.take(np.arange(size) * array.shape[axis] // size, axis)
    return array


def _write_case(folder: Path, shape: tuple[int, int, int]) -> None:
    """A synthetic pelvis, its left hip, and a prediction of that which is shifted, rough and has stray islands."""
    rng = np.random.default_rng(0)
    image, labels, _ = make_case((48, 96, 96), rng)
    hip = labels == 2
    found = ndimage.gaussian_filter(hip + rng.normal(0, 0.3, hip.shape), 0.7) > 0.45
    noise = rng.integers(-20, 20, shape, np.int16)
    volumes = {
        "image": _enlarged(image, shape) + noise,
        "truth": _enlarged(hip, shape).view(np.uint8),
        "prediction": np.roll(_enlarged(found, shape), (1, 2, -1), (0, 1, 2)).view(np.uint8),
    }
    for name, array in volumes.items():
        nibabel.save(nibabel.Nifti1Image(array.T, np.diag([*SPACING, 1])), folder / f"{name}.nii.gz")


def _load(path: Path) -> np.ndarray:
    return np.asarray(nibabel.load(path).dataobj)


def run(shape: tuple[int, int, int] = (345, 512, 512)) -> list[dict]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_case(folder, shape)
        image, truth, prediction = (folder / f"{part}.nii.gz" for part in ("image", "truth", "prediction"))
        ours: dict = {}
        scoring = seconds(lambda: ours.update(evaluate(prediction, truth)["mean"]))

        # MedPy's ASD would repeat half of HD95's work, so its time is left out, in MedPy's favour.
        start = time.perf_counter()
        masks = _load(prediction).T, _load(truth).T
        spacing = nibabel.load(truth).header.get_zooms()[::-1]
        theirs = {"dice": binary.dc(*masks), "hd95": binary.hd95(*masks, spacing)}
        medpy = time.perf_counter() - start

        (item,) = find_scans([image])
        grid, labels = read_scan(item.source).grid, masks[0]
        saved = nibabel.Nifti1Image(labels.T, np.diag([*SPACING, 1]))
        size = times(shape[::-1])
        return [
            {
                "task": f"Evaluate one class, {size}",
                "ours": scoring,
                "peer": "nibabel + MedPy (Dice and HD95 only)",
                "theirs": medpy,
                "note": ", ".join(f"{key} {ours[key]:.6f} against {value:.6f}" for key, value in theirs.items()),
            },
            {
                "task": f"Read a CT from .nii.gz, {size}",
                "ours": seconds(lambda: read_scan(image), 2),
                "peer": "nibabel",
                "theirs": seconds(lambda: _load(image), 2),
                "note": "int16",
            },
            {
                "task": f"Write a label map as .nii.gz, {size}",
                "ours": seconds(lambda: write_labels(labels, item, folder / "out", grid)),
                "peer": "nibabel",
                "theirs": seconds(lambda: nibabel.save(saved, folder / "theirs.nii.gz")),
                "note": "ours includes fsync",
            },
        ]
