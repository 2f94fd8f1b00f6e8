"""The picture of a result: the mean of the bins in grey, with clusters in colour and a box around each object."""

from typing import Any

import numpy as np
from PIL import Image as Picture
from PIL import ImageDraw

from fewseg.errors import FewsegError
from fewseg.imaging.classes import IGNORE
from fewseg.imaging.render import pictures
from fewseg.spectral.baselines.boxes import Box
from fewseg.spectral.bins import Image

SMALLEST, LARGEST = 640, 2048  # pixels along the longer side
BOXES = 15  # more would hide the image


def _index(labels: Any) -> Any:
    return np.where(labels > 0, (labels - 1) % (IGNORE - 1) + 1, np.where(labels == 0, 0, IGNORE)).astype(np.uint8)


def colour(cluster: int) -> tuple[int, ...]:
    """A cluster's RGB colour. Cluster 0 is left unpainted."""
    return tuple(pictures.palette(IGNORE)[_index(cluster)].tolist())


def overlay(image: Image, labels: np.ndarray, boxes: list[Box], index: int | None = None) -> np.ndarray:
    """(rows, columns, 3) uint8, scaled to a size at which it can be seen. Unclassified pixels are hatched."""
    window, shown = [slice(0, n) for n in labels.shape], [0, 1]
    if labels.ndim == 3:
        axis = int(np.argmin(labels.shape))
        index = labels.shape[axis] // 2 if index is None else index
        if not 0 <= index < labels.shape[axis]:
            raise FewsegError(f"There is no slice {index}: the volume has {labels.shape[axis]}, counted from 0.")
        window[axis], shown = slice(index, index + 1), [other for other in range(3) if other != axis]
        boxes = [box for box in boxes if box["start"][axis] <= index < box["stop"][axis]]
    height, width = (labels.shape[axis] for axis in shown)
    step, zoom = -(-max(height, width) // LARGEST), -(-SMALLEST // max(height, width))
    plane = labels[*window].reshape(height, width)[::step, ::step]
    grey = np.empty(plane.shape, np.float32)
    for top in range(0, height, 256 * step):  # in bands, so that a large image is never converted whole
        window[shown[0]] = slice(top, min(top + 256 * step, height))
        grey[top // step :][:256] = image[tuple(window)].mean(0).reshape(-1, width)[::step, ::step]
    grey -= np.min(grey, where=np.isfinite(grey), initial=np.inf)
    grey, plane = (array.repeat(zoom, 0).repeat(zoom, 1) for array in (np.nan_to_num(grey), _index(plane)))
    picture = Picture.fromarray(pictures.overlay(grey, plane, opacity=0.25))
    draw = ImageDraw.Draw(picture)
    for box in sorted(boxes, key=lambda box: -box["pixels"])[:BOXES]:
        corners = [box[end][axis] * zoom / step for end in ("start", "stop") for axis in shown[::-1]]
        draw.rectangle(corners, outline=colour(box["cluster"]))
    return np.asarray(picture)
