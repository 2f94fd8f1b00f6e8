"""Guesses at regions that the classes lack. A guess decides nothing: `discovery` judges each by the one test."""

from collections.abc import Iterator

import numpy as np
from scipy import fft
from scipy.special import j1

from fewseg.spectral import grid
from fewseg.spectral.tissue.texture import Texture

RADII = (2, 3, 4.5, 6.5, 10, 15, 22)  # of the disks that are tried at every place
SPOTS = 3
STEEP = (1.6, 2.6)  # an edge's slope differs from those around it by this many times the usual
AROUND = 4.0  # the sigma, in pixels, of "around"
LONG = 0.1  # in redrawing, waves that keep less than this share of a step's evidence are damped


def disk(shape: tuple[int, ...], place: tuple, radius: float) -> np.ndarray:
    """A mask of (tiles, *tile) around `place`."""
    mask = np.zeros(shape, bool)
    offsets = np.ix_(*(np.arange(side) - middle for side, middle in zip(shape[1:], place[1:], strict=True)))
    mask[place[0]] = sum(offset**2 for offset in offsets) <= radius**2
    return mask


def _spots(texture: Texture, price: float) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """The mask, step and radius of the disks that a matched filter likes best, less `price` a side of outline."""
    scales = texture.scales
    frequency, weights = np.maximum(scales.frequency, 1e-6), scales.spread(1 / texture.power)
    weighted, found = texture.rest * weights, []
    for radius in [r for r in RADII if r < 0.6 * max(scales.shape[1:])] or RADII[:1]:
        transfer = 2 * np.pi * radius * j1(frequency * radius) / frequency  # of the sum over a disk
        norms = np.sqrt(weights @ transfer**2 / transfer.size)[:, None]
        scores = scales.images(weighted * transfer / norms).reshape(len(norms), -1)
        found.append((radius, scores, norms[:, 0], np.einsum("ij,ij->j", scores, scores) / 2 - price * 8 * radius))
    gains, spots = np.array([each[-1] for each in found]), []
    for _ in range(SPOTS):
        which, peak = np.unravel_index(gains.argmax(), gains.shape)
        radius, scores, norms, _ = found[which]
        place = np.unravel_index(peak, scales.shape)
        spots.append((disk(scales.shape, place, radius), scores[:, peak] / norms, radius))
        for row, (other, *_) in zip(gains, found, strict=True):
            row[disk(scales.shape, place, radius + other).ravel()] = -np.inf
    return spots


def _heaviest(mask: np.ndarray, weights: np.ndarray) -> np.ndarray:
    regions = grid.regions(mask)
    return mask & (regions == np.bincount(regions[mask], weights[mask], 1).argmax())


def _plateaus(texture: Texture) -> Iterator[np.ndarray]:
    """The image as its edges alone would make it: slopes that stand out from those around them, added up again."""
    scales = texture.scales
    axes = tuple(range(1 - len(scales.shape), 0))
    fine = scales.images(texture.rest[:3] * scales.blur(1.0))
    slopes = np.array([np.diff(fine, axis=axis, append=fine.take([-1], axis)) for axis in axes])
    flat = slopes.reshape(-1, *scales.shape)
    calm = np.ones(scales.shape, np.float32)
    for _ in range(2):
        around = scales.images(scales.waves(np.vstack([calm[None], flat * calm])) * scales.blur(AROUND))
        odd = slopes - (around[1:] / np.maximum(around[0], 0.02)).reshape(slopes.shape)
        size = (odd**2).sum(0)
        size = (size / (np.median(size.reshape(len(size), -1)[:, ::5], 1) + 1e-12).reshape(-1, *[1] * calm.ndim)).mean(
            0
        )
        size /= np.median(size.ravel()[::5]) + 1e-12
        calm = 1 / (1 + np.minimum(size / STEEP[0] ** 2, 100) ** 3)
    bends = sum(np.ix_(*(2 - 2 * np.cos(np.pi * np.arange(side) / side) for side in scales.shape[1:])))
    for steep in STEEP:
        edges = odd * (1 - 1 / (1 + np.minimum(size / steep**2, 100) ** 3))
        columns = edges.swapaxes(0, 1).reshape(len(fine), -1)
        along = np.tensordot(np.linalg.eigh(columns @ columns.T)[1][:, -1], edges, (0, 1))
        for part, axis in zip(along, axes, strict=True):
            part.swapaxes(0, axis)[-1] = 0
        sources = -sum(np.diff(part, axis=axis, prepend=0) for part, axis in zip(along, axes, strict=True))
        yield fft.idctn(fft.dctn(sources, axes=axes) / (bends + 1e-3), axes=axes)


def guesses(texture: Texture, price: float) -> Iterator[np.ndarray]:
    """Disks, and level sets of the image: along a disk's spectrum, along the roughest one, and of its edges alone."""
    scales, rest = texture.scales, texture.rest
    for spot, step, radius in _spots(texture, price):
        yield spot
        plain, weights = step.astype(np.float32) @ rest, scales.spread(step[:, None] / texture.power)
        matched = (weights * rest).sum(0) / (step.astype(np.float32) @ weights + 0.02 * step @ step + 1e-12)
        views = np.array([plain * (1 - scales.blur(4 * radius)), plain * (1 - scales.blur(1.5 * radius)), matched])
        for view in scales.images(views * scales.blur(_denoising(step))):
            for level in (0.25, 0.5, 0.75):
                yield _heaviest(view > level * view[spot].mean(), spot)
    longest = max(scales.shape[1:])
    views = scales.images(rest[0] * scales.blur(0.7) * (1 - scales.blur(np.array([1e3, longest / 8]))))
    for view in [*views, *_plateaus(texture)]:
        view -= np.median(view.ravel()[::7])
        for side in (view, -view):
            for level in (0.12, 0.3, 0.5):
                yield (mask := side > level * side.max())
                yield _heaviest(mask, side)


def _denoising(step: np.ndarray) -> float:
    """The blur after which noise seldom reaches half of `step`."""
    return float(min(4 / (np.linalg.norm(step) + 1e-6), 1.5))


def redrawn(
    texture: Texture, waves: np.ndarray, step: np.ndarray, power: np.ndarray, blur: float, price: float
) -> np.ndarray:
    """A region once its background is taken away: the pixels that hold half the step, in parts that pay their way."""
    scales = texture.scales
    weights, edge = scales.spread(step[:, None] / power), scales.blur(blur)
    match, strength = (weights * texture.rest).sum(0), step.astype(np.float32) @ weights
    share = edge * waves + (match - strength * edge * waves) / np.maximum(strength, LONG * step @ step + 1e-12)
    mask = scales.images(share[None] * scales.blur(_denoising(step)))[0] > 0.5
    gains = scales.images(edge * (match - strength * edge * scales.waves(mask[None]) / 2))[0]
    regions = grid.regions(mask)
    totals = np.bincount(regions[mask], (gains - price * grid.faces(mask, mask.ndim - 1))[mask], 2)
    return mask & (totals >= min(0, totals[1:].max()))[regions]
