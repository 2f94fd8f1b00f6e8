"""A synthetic, noisy, low-contrast pelvic CT set, for the demo and for tests.

Shapes are signed distances in mm (negative inside) over points (x to the left, y to the back, z to the head).
"""

import json
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import ndimage

from fewseg.errors import FewsegError
from fewseg.files import atomic
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import nifti

NAMES = ("background", "sacrum", "left hip", "right hip", "bladder")
_FIELD_OF_VIEW = np.array([192.0, 288.0, 288.0])

# Bones as chains of balls, (x, y, z, radius), on the left side. The iliac wing fans out from the roof of the socket.
_CREST = [(44, 60, 48, 10), (54, 42, 66, 9), (72, 26, 74, 7), (90, 6, 72, 7), (101, -16, 62, 7), (103, -36, 42, 8)]
_RIM = np.vstack([np.linspace(start, end, 2, endpoint=False) for start, end in pairwise(_CREST)] + [_CREST[-1]])
_HIP = [
    _CREST,
    *([(74, 4, -2, 15), (0.45 * x + 34, 0.6 * y + 6, 0.5 * z, 8), (x, y, z, 6)] for x, y, z, _ in _RIM),
    [(74, 4, -2, 15), (72, 0, -30, 26)],
    [(64, -20, -32, 10), (36, -42, -44, 8), (11, -52, -52, 9)],
    [(68, 24, -34, 13), (58, 34, -72, 13), (34, -6, -78, 7), (11, -50, -58, 8)],
]
_SACRUM = [
    [(0, 32, 56, 20), (0, 54, 30, 16), (0, 68, 2, 11), (0, 66, -28, 7)],
    [(0, 36, 52, 16), (28, 42, 48, 14), (22, 58, 18, 10), (0, 68, 2, 9)],
]
_HEAD = [(82, -2, -34, 19), (83, -2, -35, 19)]
_UNLABELLED_BONE = [
    _HEAD,
    [(82, -2, -34, 13), (108, 10, -58, 16), (102, 6, -120, 14)],
    [(0, 18, 98, 19), (0, 16, 130, 19)],
]
_MUSCLES = [
    [(40, 4, 100, 17), (62, -12, 40, 19), (74, -34, -20, 15), (84, -30, -110, 30)],
    [(88, 40, 50, 20), (104, 22, 0, 24), (70, 62, -30, 26), (62, 52, -110, 30)],
    [(20, -72, 110, 10), (14, -66, -30, 10), (38, -18, -110, 26)],
    [(22, 68, 110, 18), (16, 72, 50, 10)],
]


def _chains(points: np.ndarray, chains: Sequence[Sequence[Sequence[float]]]) -> np.ndarray:
    distance = np.full(points.shape[1], np.inf, np.float32)
    for chain in chains:
        for start, end in pairwise(np.array(chain, np.float32)):
            offset, step = points - start[:3, None], end - start
            along = np.clip(step[:3] @ offset / (step[:3] @ step[:3]), 0, 1)
            offset -= step[:3, None] * along
            np.minimum(
                distance, np.sqrt(np.einsum("in,in->n", offset, offset)) - start[3] - step[3] * along, out=distance
            )
    return distance


def _ellipsoid(points: np.ndarray, centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
    return (np.linalg.norm((points - centre[:, None]) / radii[:, None], axis=0) - 1) * radii.min()


def _waves(points: np.ndarray, length: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth random field of unit variance."""
    phases = rng.normal(0, 1 / length, (8, 3)) @ points + rng.uniform(0, 2 * np.pi, (8, 1))
    return np.sin(phases.astype(np.float32)).sum(axis=0) / 2


def _posed(grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """Each voxel's place in the standard pelvis, for one patient's position, size and build."""
    points = grid.matrix[:3, :3] @ np.indices(grid.shape).reshape(3, -1) + grid.matrix[:3, 3:]
    tilt = np.cross(np.eye(3), np.radians(rng.uniform(-1, 1, 3) * [9, 5, 11]))
    turn = np.eye(3) + tilt + tilt @ tilt / 2
    size = rng.uniform(0.84, 1.02) * rng.uniform(0.95, 1.05, (3, 1))
    points = turn @ (points - rng.uniform(-1, 1, (3, 1)) * [[10], [16], [10]]) / size
    return (points + 3 * np.stack([_waves(points, 55, rng) for _ in range(3)])).astype(np.float32)


def make_case(shape: Sequence[int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, Grid]:
    """One patient's image in HU, labels and grid."""
    spacing = _FIELD_OF_VIEW / shape
    affine = Grid.plain(tuple(shape), spacing).matrix
    affine[:3, 3] = (spacing - _FIELD_OF_VIEW)[::-1] / 2
    grid = Grid(tuple(shape), affine)
    points = _posed(grid, rng)
    mirrored = np.vstack([np.abs(points[:1]), points[1:]])
    image = np.full(points.shape[1], -1000, np.float32)

    def paint(distance: np.ndarray, value: float | np.ndarray) -> None:
        image[:] += (value - image) * np.clip(0.5 - distance / spacing[1], 0, 1)

    girth = np.array([[134], [94]]) + rng.uniform(0, 16)
    paint((((np.abs(points[:2]) / girth) ** 2.6).sum(axis=0) ** (1 / 2.6) - 1) * 100, rng.uniform(-100, -55))
    paint(_chains(mirrored, _MUSCLES) + rng.uniform(-3, 3), rng.uniform(35, 65))
    for _ in range(rng.integers(7, 13)):  # bowel: fluid like the bladder's, gas, or contrast as bright as bone
        loop = rng.uniform([-48, -50, -4], [48, 8, 90]) + rng.uniform(-16, 16, (3, 3))
        distance = _chains(points, [np.column_stack([loop, np.full(3, rng.uniform(8, 14))]).tolist()])
        paint(distance, 40)
        paint(distance + 3, rng.choice([15, 30, 220, -500], p=[0.35, 0.3, 0.23, 0.12]))
    paint(_chains(points, [[(6, 26, 14, 12), (0, 40, -24, rng.uniform(11, 18)), (0, 24, -84, 11)]]), 35)
    bladder = _ellipsoid(points, rng.normal([0, -16, -20], 3), rng.uniform(0.8, 1.2, 3) * [36, 28, 28])
    paint(bladder, rng.uniform(0, 30) + rng.choice([0, 70], p=[0.7, 0.3]))

    sacrum = _chains(mirrored, _SACRUM)
    hips = np.max(
        [_chains(mirrored, _HIP) + rng.uniform(-1.5, 0.5), 3 - _chains(mirrored, [_HEAD]), 2 - sacrum], axis=0
    )
    marrow = rng.uniform(80, 230) + 25 * _waves(points, 14, rng)
    cortex = rng.uniform(70, 220)
    for bone in (_chains(mirrored, _UNLABELLED_BONE), sacrum, hips):
        paint(bone, marrow + cortex * np.clip(1.5 + bone / 4, 0, 1))
    labels = np.select([sacrum < 0, (hips < 0) & (points[0] > 0), hips < 0, bladder < 0], [1, 2, 3, 4])

    image += 10 * _waves(points, 45, rng)
    volume = ndimage.gaussian_filter(image.reshape(shape), np.array([0, 1, 1]) * rng.uniform(0.3, 0.7))
    noise = ndimage.gaussian_filter(rng.standard_normal(shape), np.array([0, 1, 1]) * rng.uniform(0.3, 0.7))
    volume += noise * (rng.uniform(22, 55) / noise.std())
    return np.maximum(volume, -1024).astype(np.int16), labels.astype(np.uint8).reshape(shape), grid


def write_phantom(
    folder: Path | str, cases: int = 30, labelled: int | None = None, shape: Sequence[int] = (12, 64, 64), seed: int = 0
) -> Path:
    """Write `cases` patients in the plain layout, the first `labelled` (by default all) with labels.

    The field of view is always 192 x 288 x 288 mm, so a `shape` such as (32, 48, 48) has cubic voxels.
    """
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()):
        raise FewsegError(f"{folder} is not empty. Choose a new folder for the phantom.")
    with atomic(folder) as draft:
        for part in ("images", "labels"):
            (draft / part).mkdir(parents=True)
        for number in range(cases):
            image, labels, grid = make_case(shape, np.random.default_rng([seed, number]))
            name = f"synthetic_{number + 1:03d}.nii.gz"
            nifti.write(draft / "images" / name, image[None], grid, None, {})
            if labelled is None or number < labelled:
                nifti.write(draft / "labels" / name, labels[None], grid, None, {})
        classes = {name: value for value, name in enumerate(NAMES)}
        about = {"name": "Synthetic pelvic CT", "channel_names": {"0": "CT"}, "labels": classes}
        (draft / "dataset.json").write_text(json.dumps(about, indent=2))
    return folder
