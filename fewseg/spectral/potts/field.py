"""The state of a fit: a whitened sample with its present drift and labels."""

import numpy as np

from fewseg.spectral import grid
from fewseg.spectral.potts.mixture import Gaussians, mean_field, unmix_rims, winners
from fewseg.spectral.potts.noise import (
    drift_from_steps,
    drift_terms,
    regression,
    some_known,
    steps,
    transformed,
    whitened,
)
from fewseg.spectral.sampling import Sample

SMALLEST = 9  # pixels in a class
DETAIL = 12  # pixels in a thin structure
FLAT = 8  # a plateau's squared slope is at most this many times that of the image's calm parts
UNEVEN = 3  # the spread, in units of noise, above which a class is no plateau with blurred edges
CONTRAST = 1.2  # the least distance between two classes, in units of noise: detectors are uneven by nearly as much
APART = 3.6  # and in units of their own spread: the two halves of one even spread lie 3.46 apart
SURE = 40  # and in standard errors of the smaller one


class Field:
    """`values` are whitened and free of the drift; `smooth` is the same, denoised."""

    def __init__(self, sample: Sample, centre: np.ndarray, matrix: np.ndarray) -> None:
        self.ndim, self.terms = sample.ndim, drift_terms(sample.places)
        self.values = whitened(sample.values, centre, matrix)
        self.smooth = grid.denoised(self.values, self.ndim)
        self.labels = np.where(sample.valid, 0, grid.UNCLASSIFIED).astype(np.int16)
        self.tapering = False
        self.rigour = 1.0
        """Scales the evidence that a class needs. It is lowered when the user knows of more than were found."""
        self.drift = np.zeros((len(matrix), len(self.terms)))
        if sample.overview:
            drift = drift_from_steps(whitened(sample.overview.values, centre, matrix), sample.overview.places, 1)
        else:
            drift = drift_from_steps(self.smooth, sample.places, 3)
        before = at(self.smooth, known := np.flatnonzero(sample.valid)[::3])
        # Where most steps cross an edge, they can add up to a slope that is not there.
        if (before - transformed(drift, at(self.terms, known))).var(1).sum() < 1.1 * before.var(1).sum():
            self._remove(drift)
        rises = steps(self.smooth, self.ndim, 4)
        self.grain = (
            1.05 * float(np.median(np.abs(rises[:, known]))) if (known := some_known(rises, 4000)).size else 0.0
        )
        """The standard deviation of the noise that is left in `smooth`."""
        self._find_plateaus()
        self._keep_fine_detail()

    def _find_plateaus(self) -> None:
        slope = sum(((a - b) ** 2).sum(0) for a, b in (grid.beside(self.smooth, axis) for axis in range(-self.ndim, 0)))
        slope = np.ravel(slope)
        self.flat = ~(slope > FLAT * np.quantile(slope[some_known(slope[None])], 0.3))
        """For each flat index, whether the pixel lies on a plateau."""

    def _keep_fine_detail(self) -> None:
        """Denoising wipes out a wire along with the hot pixels. Put back what is too long to be a fault."""
        lost = np.flatnonzero(((self.values - self.smooth) ** 2).sum(0) > 25 + 3 * len(self.values))
        if lost.size >= DETAIL:
            region = self.regions(lost, corners=True)
            lost = lost[np.bincount(region)[region] >= DETAIL]
            self.smooth.reshape(len(self.smooth), -1)[:, lost] = at(self.values, lost)

    def regions(self, pixels: np.ndarray, corners: bool = False) -> np.ndarray:
        """For each of the flat indices `pixels`, the number of the connected region that it is part of."""
        mask = np.zeros(self.labels.shape, bool)
        mask.flat[pixels] = True
        return grid.regions(mask, corners).ravel()[pixels] - 1

    def largest_region(self, mask: np.ndarray) -> int:
        return np.bincount(self.regions(np.flatnonzero(mask), corners=True)).max(initial=0)

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels.ravel() + 1)[1:]

    def _remove(self, drift: np.ndarray) -> None:
        change = transformed(drift, self.terms)
        self.values -= change
        self.smooth -= change
        self.drift += drift

    def cores(self) -> list[np.ndarray]:
        """Each class's flat pixel indices, without its border (where materials mix) if that leaves enough."""
        inside = grid.interior(self.labels, self.ndim).ravel()
        members = [np.flatnonzero(self.labels == label) for label in range(self.count)]
        return [core if (core := each[inside[each]]).size >= max(5, each.size / 10) else each for each in members]

    def plateaus(self) -> list[np.ndarray]:
        """The flat part of each class's core. If `tapering`, an uneven class without one counts to its very rim."""
        found = []
        for label, core in enumerate(self.cores()):
            if self.flat[core].sum() > max(8, core.size / 3):
                found.append(core[self.flat[core]])
            elif self.tapering and at(self.smooth, core).var(1).sum() > UNEVEN**2:
                found.append(np.flatnonzero(self.labels == label))
            else:
                found.append(core)
        return found

    def gaussians(self) -> Gaussians:
        groups = []
        for core in self.plateaus():
            core = core[:: 1 + core.size // 5000]
            values, smooth = at(self.values, core), at(self.smooth, core)
            roughness = ((values - smooth) ** 2).sum(0)
            groups.append(values[:, roughness <= np.median(roughness) * (4 + 24 / len(values))])  # no hot pixels
        return Gaussians.of(groups)

    def relabel(self, gaussians: Gaussians) -> None:
        self.labels = winners(mean_field(gaussians.log_density(self.values), self.ndim, 2))[0]
        unmix_rims(self.labels, self.values, gaussians.means, self.ndim)

    def drop_small(self, least: int) -> None:
        """Unlabel classes of fewer than `least` pixels, and number the rest without gaps."""
        sizes = self.sizes
        kept = sizes >= min(least, sizes.max())
        self.labels = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int16)[self.labels]

    def refit_drift(self) -> float:
        """Regress on the variation within the classes, trusting the uniform ones most. Returns the change."""
        parts = []
        for core in self.cores():
            step = 1 + core.size // 5000
            if core.size:
                terms, values = (at(array, core[::step]) for array in (self.terms, self.smooth))
                values = values - values.mean(1, keepdims=True)
                misfit = (values**2).sum(0)
                typical = np.median(misfit) + 0.01
                parts.append((terms - terms.mean(1, keepdims=True), values, step / (4 * typical + misfit)))
        change = regression(*(np.hstack(part) for part in zip(*parts, strict=True)))
        self._remove(change)
        return float(np.linalg.norm(change))

    def settle(self, rounds: int) -> None:
        """Alternate between the classes' Gaussians and the labels until few labels change."""
        for _ in range(rounds):
            before = self.labels
            self.drop_small(3)
            self.relabel(self.gaussians())
            if np.mean(before != self.labels) < 0.001:
                break
        self.drop_small(SMALLEST)

    def least_gap(self, spread: float, pixels: float) -> float:
        """How far apart two classes must be. Noise makes small patches by chance, so those must stand further out."""
        return self.rigour * max(CONTRAST, APART * spread, SURE * self.grain / np.sqrt(max(pixels, 1)))


def at(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """(channels, len(index)): the pixels at flat indices."""
    return values.reshape(len(values), -1).take(index, axis=1)


def unit(vector: np.ndarray) -> np.ndarray:
    return (vector / (np.linalg.norm(vector) + 1e-12)).astype(np.float32)


def middle_and_spread(along: np.ndarray) -> tuple[float, float]:
    """The median, and the standard deviation as the lower side shows it, which an insert above does not disturb."""
    ordered = np.sort(along[:: 1 + along.size // 2000])
    return ordered[len(ordered) // 2], ordered[len(ordered) // 2] - ordered[int(len(ordered) * 0.16)]
