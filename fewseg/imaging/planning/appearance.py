"""What thumbnails show about a set of scans: whether all stand one way up, and how much they differ."""

from collections.abc import Sequence

import numpy as np

from fewseg.imaging.resampling import tent_weights

_SIDE = 12
_LEAST_SCANS = 8
# The share of the thumbnails' variance that their mean leaves unexplained, in uniform sets and in varied ones.
_UNIFORM, _VARIED = 0.27, 0.45


def thumbnail(image: np.ndarray) -> np.ndarray:
    """The mean slice of `image` (z, y, x), tiny and standardised."""
    image = image[tuple(slice(None, None, max(1, side // 64)) for side in image.shape)].astype(np.float32)
    plane = image.clip(*np.percentile(image, [1, 99])).mean(0)
    small = tent_weights(plane.shape[0], _SIDE) @ plane @ tent_weights(plane.shape[1], _SIDE).T
    return (small - small.mean()) / (small.std() + 1e-12)


def stand_one_way_up(thumbnails: Sequence[np.ndarray]) -> bool:
    """Whether scans are more like the mean of the others as they stand than when turned, mirror images aside.

    Calling a set upright by mistake costs far more than the reverse. So nearly all scans must agree, unless their mean
    is its own mirror image, as that of a body seen from the front is: then three in four will do.
    """
    scans = np.array(thumbnails)
    if len(scans) < _LEAST_SCANS:
        return False
    total = scans.sum(0)
    turned = [np.rot90(scans, turn, (1, 2)) for turn in range(4)]
    likeness = [np.maximum(*((one * (total - scans)).sum((1, 2)) for one in (way, way[..., ::-1]))) for way in turned]
    upright = np.mean(likeness[0] > np.max(likeness[1:], axis=0))
    symmetric = (total * total[:, ::-1]).sum() > 0.8 * (total**2).sum()
    return bool(upright >= (0.75 if symmetric else 0.95))


def variety(thumbnails: Sequence[np.ndarray]) -> float:
    """From 0 for scans that look alike to 1 for varied ones, or too few to tell."""
    if len(thumbnails) < _LEAST_SCANS:
        return 1
    return round(float(np.interp(np.var(thumbnails, axis=0, ddof=1).mean(), (_UNIFORM, _VARIED), (0, 1))), 2)
