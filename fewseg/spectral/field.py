"""A Gaussian mixture over a smooth drift, with a Potts prior on the labels, solved by mean field.

Spectra are whitened throughout, so a distance of 1 is one standard deviation of a pixel's noise.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from fewseg.spectral import grid
from fewseg.spectral.sampling import Sample

COUPLING = 8.0  # log-odds that a pixel's neighbours give together when they all agree
DOUBT = 6.0  # the most log-odds that a pixel's own value gives: less than COUPLING, so a lone pixel yields
SWEEPS = 4
RIM = 2
FLAT = 8
ARTEFACTS = 0.01
DIMENSIONS = 10
LAG = 2  # reconstruction and charge sharing correlate adjacent pixels


def whitener(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The centre (channels,) and matrix (dimensions, channels) that make the noise a unit sphere.

    Noise is measured between nearby pixels, leaving out the pairs that straddle an edge.
    """
    values, channels = sample.values, len(sample.values)
    pixels = values[:, sample.valid][:, :: 1 + sample.valid.sum() // 20_000].astype(float)
    centre = np.median(pixels, axis=1)
    pairs = [grid.pair(axis, LAG) for axis in range(-sample.ndim, 0)]
    steps = np.hstack([(values[a] - values[b]).reshape(channels, -1) for a, b in pairs])
    steps = steps[:, np.isfinite(steps[0])]
    steps = steps[:, :: 1 + steps.shape[1] // 20_000].astype(float) / np.sqrt(2)
    if not steps.size:
        steps = pixels - centre[:, None]
    # The floors serve images with no noise, constant bins, and bins that are sums of others.
    floor = ARTEFACTS * np.abs(pixels - centre[:, None]).mean(1) + 1e-6 * np.abs(pixels).mean() + 1e-30
    matrix = np.diag(1 / (np.median(np.abs(steps), axis=1) + floor))
    for _ in range(3):
        size = ((matrix @ steps) ** 2).sum(0)
        kept = steps[:, size <= np.median(size) * (2 + 16 / channels)]
        noise = kept @ kept.T / kept.shape[1] + np.diag(floor**2)
        scale = np.sqrt(np.diag(noise))
        spread, axes = np.linalg.eigh(noise / np.outer(scale, scale))
        matrix = (axes / np.sqrt(np.maximum(spread, 1e-3))).T / scale
    white = matrix @ (pixels - centre[:, None])
    return centre, np.linalg.eigh(white @ white.T)[1][:, ::-1][:, :DIMENSIONS].T @ matrix


def transformed(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`matrix` applied to the first axis of `values`."""
    return (matrix.astype(np.float32) @ values.reshape(len(values), -1)).reshape(len(matrix), *values.shape[1:])


def whitened(values: np.ndarray, centre: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return transformed(matrix, values - centre.astype(np.float32).reshape(-1, *[1] * (values.ndim - 1)))


def drift_terms(places: np.ndarray) -> np.ndarray:
    """The terms of a quadratic in the position, each with mean zero over the image."""
    pairs = combinations_with_replacement(range(len(places)), 2)
    return np.stack([*places, *(places[i] * places[j] - np.float32((i == j) / 3) for i, j in pairs)])


def _regression(terms: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = terms * weights
    gram = (weighted @ terms.T).astype(float)
    return np.linalg.solve(gram + (1e-5 * np.trace(gram) + 1e-12) * np.eye(len(gram)), weighted @ values.T).T


def drift_from_steps(smooth: np.ndarray, places: np.ndarray, lag: int) -> np.ndarray:
    """The drift (dimensions, terms) from differences of nearby pixels. It needs no labels: edges are outliers."""
    pairs = [grid.pair(axis, lag) for axis in range(-len(places), 0)]
    steps, terms = (
        np.hstack([(array[a] - array[b]).reshape(len(array), -1) for a, b in pairs])
        for array in (smooth, drift_terms(places))
    )
    known = np.flatnonzero(np.isfinite(steps[0]))
    known = known[:: 1 + known.size // 20_000]
    steps, terms = steps[:, known], terms[:, known]
    drift = np.zeros((len(steps), len(terms)))
    for _ in range(5 if known.size else 0):
        misfit = ((steps - transformed(drift, terms)) ** 2).sum(0)
        drift = _regression(terms, steps, 1 / (1 + misfit / (4 * np.quantile(misfit, 0.3) + 1e-6)) ** 2)
    return drift


@dataclass(frozen=True)
class Gaussians:
    means: np.ndarray
    """(count, dimensions)"""
    covariances: np.ndarray
    """(count, dimensions, dimensions)"""

    @classmethod
    def of(cls, groups: list[np.ndarray]) -> "Gaussians":
        """One Gaussian for each (dimensions, pixels) group; a small group's covariance leans on the noise's."""
        means = np.array([group.mean(1, dtype=float) for group in groups])
        prior = 2 * means.shape[1]
        covariances = []
        for group, mean in zip(groups, means, strict=True):
            centred = group - mean[:, None]
            spread, axes = np.linalg.eigh((centred @ centred.T + prior * np.eye(len(mean))) / (group.shape[1] + prior))
            covariances.append(axes * np.maximum(spread, 0.25) @ axes.T)
        return cls(means, np.array(covariances))

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """(count, *pixels) for (dimensions, *pixels), up to a constant."""
        flat = values.reshape(len(values), -1)
        result = np.empty((len(self.means), flat.shape[1]), np.float32)
        roots = np.linalg.inv(np.linalg.cholesky(self.covariances))
        for row, mean, root in zip(result, self.means, roots, strict=True):
            standard = root.astype(np.float32) @ flat
            standard -= (root @ mean).astype(np.float32)[:, None]
            np.einsum("ij,ij->j", standard, standard, out=row)
            row *= -0.5
            row += float(np.log(np.diag(root)).sum())
        return result.reshape(-1, *values.shape[1:])


def mean_field(log_density: np.ndarray, ndim: int, sweeps: int = SWEEPS) -> np.ndarray:
    """Each class's probability under the Potts prior; 0 where there is no data. It reaches `sweeps` + 1 pixels."""
    evidence = log_density - log_density.max(0)
    valid = np.isfinite(evidence[0])
    np.fmax(evidence, -DOUBT, out=evidence)
    evidence *= valid

    around = grid.box_sum(valid.astype(np.float32), ndim)
    coupling = COUPLING / np.maximum(around - 1, 3)  # as strong in all at a border or beside missing pixels

    def normalised(logits: np.ndarray) -> np.ndarray:
        np.exp(logits, out=logits)
        logits *= valid / logits.sum(0)
        return logits

    # Pooled evidence is a start from which a faint region grows whole instead of in patches.
    belief = normalised(grid.box_sum(evidence, ndim) * (6 / np.maximum(around, 1)))
    for _ in range(sweeps):
        logits = grid.box_sum(belief, ndim)
        logits -= belief
        logits *= coupling
        logits += evidence
        belief = normalised(logits)
    return belief


def winners(belief: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels and their probabilities. Faster than `argmax` along the first axis."""
    best = belief.max(0)
    labels = np.zeros(best.shape, np.int16)
    for index in range(1, len(belief)):
        np.maximum(labels, (belief[index] == best) * np.int16(index), out=labels)
    labels[best == 0] = grid.UNCLASSIFIED
    return labels, best


def unmix_rims(labels: np.ndarray, values: np.ndarray, means: np.ndarray, ndim: int) -> np.ndarray:
    """Give a pixel that mixes the two materials on either side of it to the nearer, not to a third that it resembles."""
    given, means = labels.copy(), means.astype(np.float32)
    for axis in range(-ndim, 0):
        first, second = grid.pair(axis, 2 * RIM)
        middle = (..., slice(RIM, -RIM), *first[2:])
        before, own, after = given[first], given[middle], given[second]
        between = (before != own) & (after != own) & (before != after)
        where = np.unravel_index(np.flatnonzero(between), between.shape)
        a, b = before[where], after[where]
        line, offset = means[b] - means[a], values[middle][:, *where].T - means[a]
        length = (line**2).sum(1) + 1e-12
        share = (offset * line).sum(1) / length
        on_line = ((offset - share[:, None] * line) ** 2).sum(1) < 3 * len(values) + 0.01 * length
        mixed = on_line & (share > 0) & (share < 1) & (a >= 0) & (b >= 0)
        labels[middle][where] = np.where(mixed, np.where(share < 0.5, a, b), labels[middle][where])
    return labels != given


class Field:
    """A whitened sample with its present drift and labels."""

    def __init__(self, sample: Sample, centre: np.ndarray, matrix: np.ndarray) -> None:
        self.ndim, self.terms = sample.ndim, drift_terms(sample.places)
        self.values = whitened(sample.values, centre, matrix)
        self.smooth = grid.denoised(self.values, self.ndim)
        self.labels = np.where(sample.valid, 0, grid.UNCLASSIFIED).astype(np.int16)
        self.drift = np.zeros((len(matrix), len(self.terms)))
        if sample.overview:
            self._remove(drift_from_steps(whitened(sample.overview.values, centre, matrix), sample.overview.places, 1))
        else:
            self._remove(drift_from_steps(self.smooth, sample.places, 3))
        steps = np.hstack(
            [
                (self.smooth[a] - self.smooth[b]).ravel()[::7]
                for a, b in (grid.pair(axis, 4) for axis in range(-self.ndim, 0))
            ]
        )
        steps = np.abs(steps[np.isfinite(steps)])
        self.grain = 1.05 * float(np.median(steps)) if steps.size else 0.0
        """The noise that is left in `smooth`."""
        slope = sum(((a - b) ** 2).sum(0) for a, b in (grid.beside(self.smooth, axis) for axis in range(-self.ndim, 0)))
        self.flat = ~(slope > FLAT * np.nanquantile(slope.ravel()[::3], 0.3)).ravel()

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

    def cores(self, depth: int = 1) -> list[np.ndarray]:
        """Each class's flat pixel indices, without its border (where materials mix) if that leaves enough."""
        inside = grid.interior(self.labels, self.ndim, depth).ravel()
        members = [np.flatnonzero(self.labels == label) for label in range(self.count)]
        return [core if (core := each[inside[each]]).size >= max(5, each.size / 10) else each for each in members]

    def gaussians(self, tapering: bool = False) -> Gaussians:
        """Each class's Gaussian, from its plateau. If `tapering`, a class with no plateau thins out to its very rim."""
        groups = []
        for label, core in enumerate(self.cores()):
            if self.flat[core].sum() > max(20, core.size / 3):
                core = core[self.flat[core]]
            elif tapering:
                core = np.flatnonzero(self.labels == label)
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

    def refit_drift(self) -> None:
        """Regress on the variation within the classes, trusting the uniform ones most."""
        parts = []
        for core in self.cores():
            step = 1 + core.size // 5000
            if core.size:
                terms, values = (at(array, core[::step]) for array in (self.terms, self.smooth))
                values = values - values.mean(1, keepdims=True)
                misfit = (values**2).sum(0)
                typical = np.median(misfit) + 0.01
                parts.append((terms - terms.mean(1, keepdims=True), values, step / (4 * typical + misfit)))
        self._remove(_regression(*(np.hstack(part) for part in zip(*parts, strict=True))))


def at(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """(channels, len(index)): the pixels at flat indices."""
    return values.reshape(len(values), -1).take(index, axis=1)
