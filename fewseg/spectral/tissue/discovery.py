"""How many classes there are. One test decides: a class must make the image likelier by more than it costs to draw."""

from itertools import combinations

import numpy as np

from fewseg.spectral import grid
from fewseg.spectral.potts.field import CONTRAST, SMALLEST
from fewseg.spectral.potts.pruning import rim
from fewseg.spectral.tissue import outlines
from fewseg.spectral.tissue.field import Tissue
from fewseg.spectral.tissue.scales import Scales
from fewseg.spectral.tissue.texture import BLURS, Fits

CLASS = 18.0  # the cost of a class: for its place and spectrum,
OUTLINE = 0.3  # for each side of a pixel in its outline,
RAGGED = 1.0  # and for each pixel that a smoother outline would put on the other side
SMOOTHER = 1.5  # the blur that makes that outline
SPECK = 200.0  # a further cost, divided by its pixels: a detector's faults make small patches oftener than noise
REDRAWN = 4  # guesses in a round,
REDRAWS = 3  # and how often each
FOLLOW = 0.3  # a region with less than this share of a round's best gain may be its shadow, and waits
JOIN = 0.5  # for each side between two classes, whose outline has since been fitted to the noise
TURN = 0.1  # the share of a step in thickness that may show across the ray
MARGIN = 2.0  # an insert is seldom missed if its true outline gains this many times its cost


def _prices(scales: Scales, masks: np.ndarray, waves: np.ndarray) -> np.ndarray:
    smoother = scales.images(waves * scales.blur(SMOOTHER)) > 0.5
    sides = [sum(np.count_nonzero(np.diff(mask, axis=axis)) for axis in range(1, mask.ndim)) for mask in masks]
    ragged, pixels = (np.array([np.count_nonzero(each) for each in some]) for some in (smoother != masks, masks))
    return CLASS + OUTLINE * np.array(sides) + RAGGED * ragged + SPECK / pixels


def _judged(field: Tissue, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray, Fits, np.ndarray]:
    """What each mask would gain as a class of its own, with its waves, fit and blur."""
    waves = field.scales.waves(masks)
    fit, blurs = field.texture.with_each(waves)
    gains = field.texture.cost - fit.costs - _prices(field.scales, masks, waves)
    steps = fit.steps[..., -1] @ field.texture.axes
    # By the rim, a step in thickness is no evidence.
    along = np.outer((steps @ field.ray) * [field.by_the_rim[mask].mean() > 0.7 for mask in masks], field.ray)
    contrasts = field.contrasts(steps - along) - TURN * field.contrasts(along)
    gains = np.where(contrasts < CONTRAST, np.minimum(gains, 0), gains)
    return gains, waves, fit, blurs


def _within_a_class(field: Tissue, mask: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    """The part of a guess in the class that holds most of it, or the rest of that class if that is smaller."""
    counts = np.bincount(field.labels[mask & field.valid], minlength=1)
    label = counts.argmax()
    if min(counts[label], sizes[label] - counts[label]) < SMALLEST:
        return None
    return (field.labels == label) & (mask if 2 * counts[label] <= sizes[label] else ~mask)


def _apart(masks: np.ndarray, gains: np.ndarray, most: int, overlap: float) -> list[int]:
    """The best masks, but for those that overlap a better one by more than that share of their union."""
    chosen: list[int] = []
    for index in np.argsort(-gains):
        shared = (np.count_nonzero(masks[index] & masks[i]) / np.count_nonzero(masks[index] | masks[i]) for i in chosen)
        if len(chosen) < most and all(share <= overlap for share in shared):
            chosen.append(index)
    return chosen


def _split(field: Tissue, most: int, forced: bool = False) -> bool:
    """Add the best classes that pass the test or, if `forced`, the very best one. Whether there were any."""
    guesses, sizes = outlines.guesses(field.texture, OUTLINE), field.sizes
    tried: list[tuple[np.ndarray, ...]] = []
    for _ in range(1 + REDRAWS):
        masks = np.array([part for mask in guesses if (part := _within_a_class(field, mask, sizes)) is not None])
        if not len(masks):
            break
        gains, waves, fit, blurs = _judged(field, masks)
        best = _apart(masks, gains, REDRAWN, 0.9 if tried else 0.4)  # unlike guesses at first, then their heirs
        tried.append((masks, gains, blurs))
        parts = [(waves[i], fit.steps[i, :, -1], fit.power[i], blurs[i]) for i in best]
        guesses = (outlines.redrawn(field.texture, *part, OUTLINE) for part in parts)
    if not tried:
        return False
    masks, gains, blurs = (np.concatenate(part) for part in zip(*tried, strict=True))
    chosen = [i for i in _apart(masks, gains, 1 if forced else most - field.count, 0) if forced or gains[i] > 0]
    chosen = chosen[:1] + [i for i in chosen[1:] if gains[i] >= FOLLOW * gains[chosen[0]]]
    if chosen:
        field.add(masks[chosen], blurs[chosen])
    return bool(chosen)


def _twins(field: Tissue) -> tuple[int, int] | None:
    """Two classes whose difference no longer passes the test."""
    pairs = np.array(list(combinations(range(field.count), 2)))
    gaps = field.contrasts(np.subtract(*field.levels[pairs.T]))
    nearest = np.argsort(gaps)[: field.count]
    pairs, gaps = pairs[nearest], gaps[nearest]
    saved = CLASS + JOIN * grid.contacts(field.labels, field.ndim, field.count)[*pairs.T]
    losses = np.where(gaps < CONTRAST, -np.inf, field.texture.joined(pairs, field.levels) - field.texture.cost - saved)
    return None if losses.min() > 0 else tuple(pairs[losses.argmin()])


def _prune(field: Tissue) -> None:
    while field.count > 1:
        if twins := _twins(field):
            field.join(*twins)
        elif (label := rim(field)) is not None:
            field.settle(2, without=label)
        else:
            return


def discover(field: Tissue, most: int) -> None:
    """Add classes for as long as they pass the test and last."""
    patience = 2  # rounds that may move pixels without adding a class
    while patience and (count := field.count) < most:
        before = field.labels.copy()
        if not _split(field, most):
            return
        field.settle(2)
        _prune(field)
        if field.count <= count:
            patience = patience - 1 if np.count_nonzero(before != field.labels) > 3 * SMALLEST else 0


def split_to(field: Tissue, count: int) -> None:
    """Reach `count` classes, with the best that fail the test."""
    while field.count < count and _split(field, count, forced=True):
        pass


def faintest(field: Tissue, spectrum: np.ndarray, radius: float) -> float:
    """The least multiple of a whitened `spectrum` at which a disk would pass the test with a margin."""
    scales, texture = field.scales, field.texture
    disk = outlines.disk(scales.shape, (0, *(side // 2 for side in scales.shape[1:])), radius)[None]
    waves = scales.waves(disk)
    shown = np.outer((texture.axes @ spectrum) ** 2, scales.squares(waves * scales.blur(BLURS[1]))[0])
    amounts = np.geomspace(1.5 * CONTRAST, 1e4, 600) / np.linalg.norm(spectrum)
    # An insert raises the power against which it is judged, so its gain grows ever more slowly.
    gains = np.log1p(np.outer(amounts**2, (shown / texture.power).sum(0) / scales.known)) @ scales.known / 2
    enough = amounts[gains >= MARGIN * _prices(scales, disk, waves)[0]]
    return float(enough.min(initial=np.inf))
