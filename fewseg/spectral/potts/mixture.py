"""A mixture of whitened spectra with a Potts prior on the labels, solved by mean field."""

from dataclasses import dataclass
from math import prod

import numpy as np

from fewseg.spectral import grid

COUPLING = 6.0  # log-odds that a pixel's neighbours give together when they all agree
DOUBT = 4.5  # the most log-odds that a pixel's own value gives: less than COUPLING, so a lone pixel yields
TAILS = 30  # degrees of freedom: with slightly heavy tails, a broad class does not collect every stray pixel
SWEEPS = 4
RIM = 2  # pixels over which two materials mix
REACH = SWEEPS + 1 + RIM  # pixels that bear on a label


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
        """(count, *pixels) for (dimensions, *pixels), up to a constant, with the tails of Student's t."""
        flat = values.reshape(len(values), -1)
        result = np.empty((len(self.means), flat.shape[1]), np.float32)
        roots = np.linalg.inv(np.linalg.cholesky(self.covariances))
        for row, mean, root in zip(result, self.means, roots, strict=True):
            standard = root.astype(np.float32) @ flat
            standard -= (root @ mean).astype(np.float32)[:, None]
            np.einsum("ij,ij->j", standard, standard, out=row)
            row += TAILS
            np.log(row, out=row)
            row *= -(TAILS + len(mean)) / 2
            row += float(np.log(np.diag(root)).sum())
        return result.reshape(-1, *values.shape[1:])


def mean_field(
    log_density: np.ndarray, ndim: int, sweeps: int = SWEEPS, shares: np.ndarray | None = None
) -> np.ndarray:
    """Each class's probability under the Potts prior; 0 where there is no data.

    With `shares`, neighbours that were not measured vote by them. Without, an outline along the border would cost
    nothing, and an object near it would grow to meet it.
    """
    evidence = log_density - log_density.max(0)
    valid = np.isfinite(evidence[0])
    np.fmax(evidence, -DOUBT, out=evidence)
    evidence *= valid
    around = grid.box_sum(valid.astype(np.float32), ndim)
    voters = around if shares is None else np.float32(prod(min(side, 3) for side in valid.shape[-ndim:]))
    coupling = COUPLING / np.maximum(voters - 1, 3)  # as strong in all at a border or beside missing pixels

    def normalised(logits: np.ndarray) -> np.ndarray:
        np.exp(logits, out=logits)
        logits *= valid / logits.sum(0)
        return logits

    # Pooled evidence is a start from which a faint region grows whole instead of in patches.
    # A pixel that is sure of itself starts as itself, or a wire would be outvoted.
    start = grid.box_sum(evidence, ndim) * (6 / np.maximum(around, 1))
    start -= (evidence <= -DOUBT) * np.float32(6 * DOUBT)
    belief = normalised(start)
    if shares is not None:
        edge = np.flatnonzero(around < voters)
        votes = np.outer(shares, coupling * (voters - around.ravel()[edge]))
        evidence.reshape(len(shares), -1)[:, edge] += votes
    for _ in range(sweeps):
        logits = grid.box_sum(belief, ndim)
        logits -= belief
        logits *= coupling
        logits += evidence
        belief = normalised(logits)
    return belief


def winners(belief: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels and their probabilities."""
    labels, best = grid.largest(belief)
    labels[best == 0] = grid.UNCLASSIFIED
    return labels, best


def unmix_rims(labels: np.ndarray, values: np.ndarray, means: np.ndarray, ndim: int) -> np.ndarray:
    """Give a mix of the materials on either side to the nearer one, not to a look-alike. Returns what changed."""
    given, means = labels.copy(), means.astype(np.float32)
    for axis in range(-ndim, 0):
        first, second = grid.pair(axis, 2 * RIM)
        middle: tuple = (..., slice(RIM, -RIM), *first[2:])
        before, own, after = given[first], given[middle], given[second]
        between = (before != own) & (after != own) & (before != after)
        where: tuple = np.unravel_index(np.flatnonzero(between), between.shape)
        a, b = before[where], after[where]
        line, offset = means[b] - means[a], values[middle][:, *where].T - means[a]
        length = (line**2).sum(1) + 1e-12
        share = (offset * line).sum(1) / length
        on_line = ((offset - share[:, None] * line) ** 2).sum(1) < 3 * len(values) + 0.01 * length
        mixed = on_line & (share > 0) & (share < 1) & (a >= 0) & (b >= 0)
        labels[middle][where] = np.where(mixed, np.where(share < 0.5, a, b), labels[middle][where])
    return labels != given
