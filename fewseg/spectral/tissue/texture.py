"""The background as a random field, and what a set of regions is worth against it.

Along each direction of the spectrum, the background and the noise have a power at each scale, which is measured in
the image. A region is a step on top of them. Where the background has no power, the region's whole area tells of it;
where it has much, only its edge does. Costs are negative log-likelihoods.
"""

from dataclasses import dataclass

import numpy as np

from fewseg.spectral.tissue.scales import Scales

BLURS = np.array([0, 0.8, 1.5])  # sigmas that an edge may have, in pixels
ROUNDS = 3


def power_of(squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(..., bands): no less than the noise's 1, nor than at a finer scale, which steadies bands of few waves."""
    return np.maximum.accumulate(np.maximum(squares / counts, 1)[..., ::-1], axis=-1)[..., ::-1]


@dataclass(frozen=True)
class Fits:
    """Several explanations of one image, along the first axis."""

    costs: np.ndarray
    steps: np.ndarray
    """(explanations, directions, regions)"""
    power: np.ndarray
    """(explanations, directions, bands): of what the steps leave."""


def fits(overlaps: np.ndarray, matches: np.ndarray, squares: np.ndarray, counts: np.ndarray, start: np.ndarray) -> Fits:
    """Generalised least squares for the steps, in turn with the power that they leave.

    Args:
        overlaps: (explanations, bands, regions, regions): the products of the regions' waves.
        matches: (explanations, bands, regions, directions): their products with the image's.
        squares: (directions, bands): the image's own.
        counts: Waves in each band.
        start: (directions, bands): the power to start from.
    """
    count, bands, regions, _ = overlaps.shape
    flat, matches, power = overlaps.reshape(count, bands, -1), matches.transpose(0, 3, 1, 2), start
    for _ in range(ROUNDS):
        gram = ((1 / power) @ flat).reshape(count, -1, regions, regions) + 1e-9 * np.eye(regions)
        steps = np.linalg.solve(gram, ((1 / power)[..., None, :] @ matches).swapaxes(-1, -2))
        pairs = (steps * steps.swapaxes(-1, -2)).reshape(count, -1, regions**2)
        left = squares - 2 * (matches @ steps)[..., 0] + pairs @ flat.swapaxes(1, 2)
        power = power_of(left, counts)
    return Fits((counts * np.log(power) + left / power).sum((1, 2)) / 2, steps[..., 0], power)


class Texture:
    """An image, explained by a level for each of its classes and a background."""

    def __init__(self, scales: Scales, members: np.ndarray, image: np.ndarray) -> None:
        """`members` are the waves of the classes' masks; `image` is whitened, and roughly free of their levels."""
        self.scales, self.members = scales, members
        waves = scales.waves(image)
        # Middling scales set the directions: the longest waves are too few, and the shortest are noise.
        weighted = waves * (scales.frequency / (scales.frequency**2 + 0.05))
        self.axes = np.linalg.eigh(weighted @ weighted.T)[1].T[::-1].copy()
        """Directions of the spectrum, the roughest first, along which the power, the rest and new steps lie."""
        waves = self.axes @ waves
        self.overlaps, squares = scales.products(members, members), scales.squares(waves)
        matches = scales.products(members, waves)
        fit = fits(self.overlaps[None], matches[None], squares, scales.known, power_of(squares, scales.known))
        self.cost, self.power = fit.costs[0], fit.power[0]
        self.change = (fit.steps[0].T @ self.axes).astype(np.float32)
        """(classes, dimensions): what the image still held of the levels."""
        self.rest = waves - fit.steps[0].astype(np.float32) @ members
        """The waves of the background and the noise."""

    def background(self) -> np.ndarray:
        """The likeliest background (Wiener's filter), along the whitened image's own axes."""
        chance = 1 + 2 * np.sqrt(2 / self.scales.known)  # the power that noise alone may show
        share = np.maximum(1 - 1 / self.power, 0) * (self.power > chance)
        rough = share.any(1)
        found = self.scales.images(self.rest[rough] * self.scales.spread(share[rough]))
        return np.tensordot(self.axes[rough].T, found, 1)

    def with_each(self, regions: np.ndarray) -> tuple[Fits, np.ndarray]:
        """Add each of `regions` (waves) by itself, as the last. Also returns the blur that suits its edge best."""
        scales, known = self.scales, len(self.members)
        kept = np.exp(-0.5 * np.outer(BLURS, scales.middles) ** 2)[:, None, :, None]
        crossed = scales.products(regions, np.vstack([self.members, self.rest])).swapaxes(0, 1) * kept
        overlaps = np.empty((*crossed.shape[:3], known + 1, known + 1))
        overlaps[..., :-1, :-1] = self.overlaps
        overlaps[..., -1, :-1] = overlaps[..., :-1, -1] = crossed[..., :known]
        overlaps[..., -1, -1] = scales.squares(regions) * kept[..., 0] ** 2
        matches = np.empty((*crossed.shape[:3], known + 1, len(self.rest)))
        matches[..., :-1, :], matches[..., -1, :] = scales.products(self.members, self.rest), crossed[..., known:]
        overlaps, matches = (array.reshape(-1, *array.shape[2:]) for array in (overlaps, matches))
        fit = fits(overlaps, matches, scales.squares(self.rest), scales.known, self.power)
        blur = fit.costs.reshape(len(BLURS), -1).argmin(0)
        best = blur * len(regions) + np.arange(len(regions))
        return Fits(fit.costs[best], fit.steps[best], fit.power[best]), BLURS[blur]

    def joined(self, pairs: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The cost if the two classes of each pair had one level."""
        scales, count = self.scales, len(self.members)
        levels = self.axes @ levels.T
        own, squares, costs = scales.products(self.members, self.rest), scales.squares(self.rest), []
        for a, b in pairs:
            gap = levels[:, b] - levels[:, a]
            join = np.delete(np.eye(count), b, 0)
            join[a, b] = 1
            matches = own + self.overlaps[:, :, b, None] * gap
            total = squares + (2 * own[:, b] * gap + self.overlaps[:, b, b, None] * gap**2).T
            fit = fits((join @ self.overlaps @ join.T)[None], (join @ matches)[None], total, scales.known, self.power)
            costs.append(fit.costs[0])
        return np.array(costs)

    def doubts(self) -> np.ndarray:
        """(classes, dimensions, dimensions): the covariance of each class's level."""
        variances = 1 / (np.einsum("bkk,db->kd", self.overlaps, 1 / self.power) + 1e-9)
        return np.einsum("di,kd,dj->kij", self.axes, variances, self.axes)
