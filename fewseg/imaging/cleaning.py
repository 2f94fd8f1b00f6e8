"""Removing stray pieces from a predicted label map."""

from dataclasses import dataclass

import numpy as np

from fewseg.imaging.planning.anatomy import class_boxes, connected_pieces

# Both as shares of the class's largest piece. What is neither small nor doubtful may be real: a fracture's fragment.
SMALL = 0.05
DOUBTFUL = 0.9


@dataclass(frozen=True)
class Piece:
    index: int
    """Its class."""
    voxels: int
    doubtful: bool
    """Otherwise it was only small."""


def remove_stray_pieces(
    labels: np.ndarray, certainty: np.ndarray, classes: tuple[int, ...], spared_as: int | None = None
) -> list[Piece]:
    """Turn the small and the doubtful pieces of `classes` into background, in place, and return them.

    `certainty` is the probability of each voxel's label. The other pieces but the largest become `spared_as`, if given.
    """
    removed = []
    for index, box in class_boxes(labels).items() if classes else ():
        if index not in classes:
            continue
        mask = labels[box] == index
        pieces, sizes = connected_pieces(mask)
        owners, largest = pieces[mask] - 1, sizes.argmax()
        means = np.bincount(owners, certainty[box][mask]) / sizes
        doubtful = means < DOUBTFUL * means[largest]
        stray = doubtful | (sizes < SMALL * sizes[largest])
        values = np.where(stray, 0, index if spared_as is None else spared_as)
        values[largest] = index
        labels[box][mask] = values[owners]
        removed += [Piece(index, int(sizes[piece]), bool(doubtful[piece])) for piece in np.flatnonzero(stray)]
    return removed
