"""The state of a fit whose background varies freely."""

from copy import copy

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from fewseg.spectral import grid
from fewseg.spectral.potts import thickness
from fewseg.spectral.potts.field import SMALLEST, Field, at
from fewseg.spectral.potts.mixture import Gaussians
from fewseg.spectral.tissue import faults
from fewseg.spectral.tissue.scales import Scales
from fewseg.spectral.tissue.texture import Texture

MIXING = 1.5  # the blur, in pixels, that an edge may have without its rim passing for background
THICKNESS = 0.2  # the share by which an insert's thickness may vary, likewise
SLIGHT = 1.5  # a doubt below this variance is ignored, or a false edge would hide the pixels that refute it
ALIKE = 0.7  # the least cosine between the contrasts of two parts of one object,
TOUCH = 0.25  # and the least share of one's outline that they have in common
SHOULDER = 7  # the width of the zone in which the rim's made-up thickness meets the true one
DOUBTS = 2.0  # levels are twice as doubtful as the fit says, as their outlines were chosen too


class Tissue(Field):
    """A whitened projection as the sum of its classes' `levels`, a `background` and noise."""

    def __init__(self, values: np.ndarray, rim: np.ndarray, ray: np.ndarray, to_pixels: np.ndarray) -> None:
        """`values` are (dimensions, tiles, rows, columns). In the `rim`, their part along the unit `ray` is made up.

        `to_pixels` takes them to units of a pixel's noise, which is larger if the image was shrunk.
        """
        self.to_pixels = to_pixels
        self.ndim, self.tapering, self.valid = 2, True, np.isfinite(values[0])
        self.ray, self.by_the_rim = ray, ndimage.maximum_filter(rim, (1, SHOULDER, SHOULDER))
        self.seams = faults.seams(values)
        self.whole = values - self.seams
        self.sound = np.nan_to_num(faults.without_hot_pixels(self.whole))
        self.scales = Scales(self.valid.shape, max(float(np.mean(self.valid & ~rim)), 0.1))
        self.labels = np.where(self.valid, 0, grid.UNCLASSIFIED).astype(np.int16)
        self.background = np.zeros_like(values)
        self._refit()

    def _refit(self) -> None:
        """The levels and the background, given the labels."""
        self.drop_small(1)
        scales, host = self.scales, self.sizes.argmax()
        levels = np.array([(at(self.sound, core) - at(self.background, core)).mean(1) for core in self.cores()])
        labels = np.where(self.valid, self.labels, host)
        members = scales.waves(np.equal.outer(np.arange(self.count), labels))
        # A pixel tells little of the background where its own level is in doubt.
        doubt = (scales.images(levels.T @ members * (1 - scales.blur(MIXING))) ** 2).sum(0)
        doubt += THICKNESS**2 * ((levels - levels[host]) ** 2).sum(1)[labels]
        trust = self.valid / np.maximum(doubt / SLIGHT, 1)
        gaps = trust.min() < 0.9
        background = filled(self.sound - levels.T[:, labels], trust) if gaps else self.background
        for _ in range(2 if gaps else 1):
            rest = self.sound - levels.T[:, labels] - background
            self.texture = Texture(scales, members, background + trust * rest)
            levels, background = levels + self.texture.change, self.texture.background()
        self.levels, self.background = levels, background
        self.values = self.whole - background
        self.smooth = np.where(self.valid, grid.denoised(self.sound - background, self.ndim), np.nan)
        self._find_plateaus()

    def contrasts(self, steps: np.ndarray) -> np.ndarray:
        """The size of each of (count, dimensions) in a pixel's noise, as it is pixels that will be labelled."""
        return np.linalg.norm(steps @ self.to_pixels.T, axis=1)

    def add(self, masks: np.ndarray, blurs: np.ndarray) -> None:
        """Make a class of each mask, whose edge has that blur."""
        scales, texture = self.scales, self.texture
        members = np.vstack([texture.members, scales.waves(masks) * scales.blur(blurs)])
        self.background = Texture(scales, members, scales.images(texture.axes.T @ texture.rest)).background()
        for mask in masks:
            self.labels[mask] = self.count
        self._refit()

    def join(self, a: int, b: int) -> None:
        self.labels[self.labels == b] = a
        self._refit()

    def _relabel_among(self, gaussians: Gaussians, kept: np.ndarray) -> None:
        while True:
            self.relabel(Gaussians(gaussians.means[kept], gaussians.covariances[kept]))
            large = np.flatnonzero(self.sizes >= min(SMALLEST, self.sizes.max()))
            if len(large) == np.count_nonzero(self.sizes):
                return
            kept = kept[large]

    def settle(self, rounds: int, without: int | None = None) -> None:
        """Alternate between the labels and all else, giving up the class `without`."""
        for _ in range(rounds):
            before = self.labels
            self._relabel_among(self.gaussians(), np.flatnonzero(np.arange(self.count) != without))
            self._refit()
            if np.mean(before != self.labels) < 0.005:
                break
            without = None

    def materials(self, wanted: int | None) -> np.ndarray:
        """The material of each class. The thick and thin parts of one object are judged together."""
        contrasts = self.levels - self.levels[self.sizes.argmax()]
        lengths, touching = np.linalg.norm(contrasts, axis=1), grid.contacts(self.labels, self.ndim, self.count)
        alike = contrasts @ contrasts.T > ALIKE * np.outer(lengths, lengths)
        count, piece = connected_components(alike & (touching > TOUCH * touching.sum(1)), directed=False)
        piece = piece if count >= (wanted or 0) else np.arange(self.count)
        pieces, doubts = copy(self), DOUBTS * self.texture.doubts()
        pieces.labels = np.append(piece, grid.UNCLASSIFIED)[self.labels]
        doubts = np.array([doubts[piece == each].mean(0) for each in range(pieces.count)])
        return thickness.materials(pieces, True, wanted, doubts)[piece]


def filled(values: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """A smooth image through the trusted pixels, from coarse to fine."""
    found = np.zeros_like(values)
    for side in (27, 9, 3):
        size = (1, *[side] * (trust.ndim - 1))
        near = ndimage.uniform_filter(trust, size) + 0.03
        found += ndimage.uniform_filter(trust * (values - found), (1, *size)) / near
    return found
