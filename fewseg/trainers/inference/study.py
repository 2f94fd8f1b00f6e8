"""What a pass over a scan shows besides its labels: how sure the model is, and what it found. No pass is added."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fewseg.trainers.inference.sliding_window import Segmenter

# Summed over a whole scan, the faint probabilities of plain background would outweigh a small structure.
_FAINT = 0.05
_DESCRIBED_SIDE = 96
_LOOKED_AT = 6
_LAGS = 1, 4


@dataclass
class Study:
    """Of a prepared (channels, z, y, x) image. Arrays have an entry for each foreground class."""

    image: np.ndarray
    _sums: list[np.ndarray] = field(default_factory=list)
    _labels: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, segmenter: Segmenter, image: np.ndarray) -> "Study":
        study = cls(image)
        for _ in study.watch(segmenter.probabilities(torch.from_numpy(image))):
            pass
        return study

    def watch(self, slabs: Iterable[Tensor]) -> Iterator[Tensor]:
        """Take note of the image's probabilities as they pass."""
        for slab in slabs:
            z, y, x = (slab[0] < 1 - _FAINT).nonzero(as_tuple=True)  # few voxels, and the only ones that count
            p = slab[:, z, y, x].cpu().numpy()
            owners, labels = p.argmax(0), np.zeros(slab.shape[1:], np.uint8)
            labels[tuple(axis.cpu().numpy() for axis in (z, y, x))] = owners
            size, overlap = (np.bincount(owners, weights, len(p)) for weights in (None, p.max(0)))
            self._sums.append(np.array([size, overlap, (p * (p > _FAINT)).sum(1)])[:, 1:])
            self._labels.append(labels)
            yield slab

    @property
    def shares(self) -> np.ndarray:
        """Of the scan."""
        return np.sum(self._sums, axis=0)[0] / self.image[0].size

    @property
    def soft_dice(self) -> np.ndarray:
        """The Dice of its labels that the model expects, if its probabilities are true."""
        size, overlap, mass = np.sum(self._sums, axis=0)
        return (2 * overlap + 1) / (size + mass + 1)

    @property
    def confidence(self) -> np.ndarray:
        """The mean probability of the voxels that got the class; 0 if none did."""
        size, overlap, _ = np.sum(self._sums, axis=0)
        return overlap / np.maximum(size, 1)

    def description(self, background: bool = False) -> np.ndarray:
        return describe(self.image, np.concatenate(self._labels), 1 + self._sums[0].shape[1], background)


def describe(image: np.ndarray, labels: np.ndarray, classes: int, background: bool = True) -> np.ndarray:
    """Rows of each class's size, place, extent and intensities; NaN for an absent class's, but for its size."""
    coarse = tuple(slice(None, None, max(1, side // _DESCRIBED_SIDE)) for side in labels.shape)
    sample, first = labels[coarse], int(not background)
    where = np.unravel_index(np.flatnonzero(sample >= first), sample.shape)
    owners = sample[where]
    places = ((at * cut.step + 0.5) / side for at, cut, side in zip(where, coarse, labels.shape, strict=True))
    counts = np.bincount(owners, minlength=classes)
    rows = [np.log1p(counts * labels.size / sample.size)]
    for values in (*places, *(channel[coarse][where].astype(float) for channel in image)):
        mean, square = (np.bincount(owners, values**n, classes) / np.where(counts, counts, np.nan) for n in (1, 2))
        rows += [mean, np.sqrt((square - mean**2).clip(0))]
    return np.array(rows)[:, first:]


def look_of(image: np.ndarray) -> dict[str, np.ndarray]:
    """A few numbers on each aspect of a prepared image, whatever the network makes of it."""
    count = min(_LOOKED_AT, image.shape[1])
    slices = image[:, ((np.arange(count) + 0.5) * image.shape[1] / count).astype(int)].astype(np.float32)
    within = 1, 2, 3

    def roughness(lag: int) -> np.ndarray:
        steps = slices[:, :, lag:] - slices[:, :, :-lag], slices[..., lag:] - slices[..., :-lag]
        return np.log(sum(np.abs(step).sum(within) for step in steps) / slices[0].size + 1e-3)

    return {
        "field of view": np.log(image.shape[1:]),
        "brightness": np.concatenate([slices.mean(within), slices.std(within)]),
        "texture": np.concatenate([roughness(lag) for lag in _LAGS]),
    }
