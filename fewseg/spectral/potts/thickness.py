"""From classes to materials. In a projection, one material in several thicknesses makes several classes."""

from itertools import combinations

import numpy as np

from fewseg.spectral import grid
from fewseg.spectral.bins import Bins
from fewseg.spectral.potts.field import SMALLEST, Field, at, middle_and_spread, unit
from fewseg.spectral.potts.mixture import Gaussians

PARALLEL = 2.5  # how far from one ray two thicknesses of a material may lie, in units of their own spread
HARDENING = 0.01  # the share of its contrast by which a thicker piece may turn besides
FAINT = 1.5  # the contrast, in units of noise, at which thin pieces are looked for
SOLID = 110  # a thin piece's inner pixels, per unit of variance left after denoising: 12 for white noise


def geometry_of(bins: Bins, geometry: str) -> str:
    """The setting or, if that is "auto", what the input proves: only a projection has an air scan."""
    return "projection" if geometry == "auto" and bins.air is not None and len(bins.shape) == 2 else geometry


def is_projection(geometry: str, ndim: int, sizes: np.ndarray, spectra: np.ndarray) -> bool:
    """Whether classes look like inserts in a slab: 2D, one class around the rest, and no air, which CT slices show."""
    if geometry != "auto":
        return geometry == "projection"
    host, levels = sizes.argmax(), spectra.mean(1)
    if ndim > 2 or min(spectra.shape) < 2 or sizes[host] < 0.45 * sizes.sum():
        return False
    others = np.delete(levels, host)
    return bool(others.min() > 0.25 * levels[host] > 0.05 * np.average(others, weights=np.delete(sizes, host)))


def materials(field: Field, projection: bool, wanted: int | None, doubts: np.ndarray | float = 0) -> np.ndarray:
    """The material of each class, numbered from the largest down. `doubts` are the covariances of their levels."""
    sizes = field.sizes
    host, material = sizes.argmax(), np.arange(field.count)
    groups = [at(field.smooth, core).astype(float) for core in field.plateaus()]
    contrasts = np.array([group.mean(1) for group in groups]) - groups[host].mean(1)
    spreads = np.array([np.cov(group, bias=True) + 0.01 * np.eye(len(group)) for group in groups]) + doubts

    def off_ray(a: int, b: int) -> float:
        """Thickness scales an insert's contrast with its host, and barely turns it."""
        weak, strong = sorted((a, b), key=lambda label: np.linalg.norm(contrasts[label]))
        u, v = contrasts[weak], contrasts[strong]
        ratio = u @ v / (v @ v + 1e-12)
        if not projection or host in (a, b) or ratio <= 0:
            return np.inf
        precision = np.linalg.inv(spreads[weak] + ratio**2 * spreads[strong] + HARDENING**2 * (u @ u) * np.eye(len(u)))
        miss = u - max(u @ precision @ v / (v @ precision @ v), 0) * v
        return np.sqrt(miss @ precision @ miss)

    apart = np.array([[off_ray(a, b) if a != b else 0 for a in range(field.count)] for b in range(field.count)])

    def cost(first: int, second: int) -> float:
        """The worst pair decides, so that a broad class does not chain two materials together."""
        a, b = material == first, material == second
        if np.isfinite(worst := apart[np.ix_(a, b)].max()):
            return worst
        # Ward's cost, for when the user wants fewer clusters than there are materials.
        gap = np.average(contrasts[a], 0, sizes[a]) - np.average(contrasts[b], 0, sizes[b])
        return 1e6 + gap @ gap / (1 / sizes[a].sum() + 1 / sizes[b].sum())

    while len(set(material)) > (wanted or 1):
        least, first, second = min((cost(*two), *two) for two in combinations(set(material.tolist()), 2))
        if least > PARALLEL and not wanted:
            break
        material[material == second] = first
    order = np.argsort(-np.bincount(material, sizes), kind="stable")
    return np.argsort(order)[material]


def with_thin(field: Field, gaussians: Gaussians, material: np.ndarray) -> tuple[Gaussians, np.ndarray]:
    """Add a Gaussian for each material that the host also holds in a piece too thin to stand out by itself."""
    host, count = field.sizes.argmax(), field.count
    rays = gaussians.means - gaussians.means[host]
    lengths = np.linalg.norm(rays, axis=1)
    thinnest = [min(np.flatnonzero(material == each), key=lengths.__getitem__) for each in np.unique(material)]
    slab = at(field.smooth, field.cores()[host][:: 1 + field.sizes[host] // 3000])
    # Clear of the host's own unevenness.
    steps = [max(FAINT, 3.5 * middle_and_spread(unit(ray) @ slab)[1]) for ray in rays]
    parents = [label for label in thinnest if lengths[label] > 1.5 * steps[label]]

    def extended() -> Gaussians:
        thin = [gaussians.means[host] + steps[label] * unit(rays[label]) for label in parents]
        covariances = gaussians.covariances[[*range(count), *[host] * len(parents)]]
        return Gaussians(np.array([*gaussians.means, *thin]), covariances)

    for _ in range(4 if parents else 0):
        field.relabel(extended())
        inside = grid.interior(field.labels, field.ndim)  # which the rim around a thick piece lacks
        pieces = {label: inside & (field.labels == count + index) for index, label in enumerate(parents)}
        parents = [
            label for label in parents if field.largest_region(pieces[label]) >= max(SMALLEST, SOLID * field.grain**2)
        ]
        if not parents:
            break
        field.refit_drift()  # which had taken up part of the piece
        gaussians.means[host] = at(field.values, field.cores()[host]).mean(1)
    return extended(), material[[*range(count), *parents]]
