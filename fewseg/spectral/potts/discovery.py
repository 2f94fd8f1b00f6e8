"""How many classes there are: each is split for as long as its pixels give a reason."""

from collections.abc import Iterable

import numpy as np

from fewseg.spectral import grid
from fewseg.spectral.potts.field import CONTRAST, SMALLEST, Field, at, middle_and_spread, unit
from fewseg.spectral.potts.pruning import prune
from fewseg.spectral.sampling import Sample

SIGNIFICANCE = 4.5  # of a valley in a histogram, in standard deviations
TAIL = 2.0  # standard deviations by which each pixel of a patch stands out
SCAN = 24  # and standard errors by which the patch does
MARGIN = 2.2  # an insert is seldom missed if it has this many times the least gap
LENIENT = (0.8, 0.6, 0.45)

Cut = tuple[float, np.ndarray]  # how strong the reason is, and the flat indices of the pixels that form a new class


def _valley(along: np.ndarray) -> tuple[float, float]:
    """The significance and place of the clearest gap between two peaks in the histogram of `along`."""
    low, span = along.min(), np.ptp(along)
    width = max(0.15, span / 2000)
    below = np.cumsum(np.bincount(((along - low) / width).astype(int)))
    best, reach = (0.0, 0.0), 1
    while 6 * reach < len(below):
        padded = np.concatenate([np.zeros(reach + 1), below, np.full(reach, below[-1])])
        root = np.sqrt(padded[2 * reach + 1 :] - padded[: len(below)] + 0.375)  # counts with an even variance
        peak = np.minimum(np.maximum.accumulate(root), np.maximum.accumulate(root[::-1])[::-1])
        score = np.where(root < 0.8 * peak, np.sqrt(2) * (peak - root), 0)
        if score.max() > best[0]:
            floor = np.flatnonzero(score == score.max())
            best = (score.max(), low + (floor[len(floor) // 2] + 0.5) * width)
        reach *= 2
    return best


def _directions(centred: np.ndarray) -> list[np.ndarray]:
    """The main axes of a class, and the way to its outliers, which are too few to turn an axis."""
    axes = np.linalg.eigh(centred @ centred.T)[1].T[::-1][:4]
    along = centred[:, (centred**2).sum(0).argmax()] @ centred
    outward = centred[:, along >= 0.7 * along.max()].mean(1)
    return [*axes, unit(outward)]


def _two_peaks(field: Field, core: np.ndarray, along: np.ndarray) -> Cut | None:
    significance, level = _valley(along)
    upper = along > level
    least = field.rigour * CONTRAST
    if significance < field.rigour * SIGNIFICANCE or along[upper].mean() - along[~upper].mean() < least:
        return None
    return significance, core[upper]


def _unlike_objects(field: Field, core: np.ndarray, smooth: np.ndarray) -> Cut | None:
    """Separate objects can differ clearly while too small to make peaks in a histogram."""
    region = field.regions(core)
    sizes = np.bincount(region)
    means = np.array([np.bincount(region, row) for row in smooth]) / sizes
    large = means[:, sizes >= 5]
    if large.shape[1] < 2:
        return None
    offsets = large - large.mean(1, keepdims=True)
    direction = unit(offsets[:, (offsets**2).sum(0).argmax()])
    levels, own = np.sort(direction @ large), (direction @ means)[region]
    gap, index = np.diff(levels).max(), np.diff(levels).argmax()
    upper = own > levels[index] + gap / 2
    least = field.least_gap(np.std(direction @ smooth - own), 2 * min(upper.sum(), (~upper).sum()))
    return (1, core[upper]) if gap > least else None


def _patch(field: Field, core: np.ndarray, along: np.ndarray) -> Cut | None:
    """Connected pixels that stand out from the rest, such as a faint insert or a sphere's projection."""
    middle, spread = middle_and_spread(along)
    excess = (along - middle) / max(spread, field.grain, CONTRAST / 2 / TAIL) / field.rigour
    far = excess > TAIL
    if far.sum() < SMALLEST:
        return None
    region = field.regions(core[far], corners=True)
    sizes = np.bincount(region)
    score = np.bincount(region, excess[far]) / np.sqrt(sizes) * (sizes >= SMALLEST)
    return (1 - 1 / score.max(), core[far][score[region] > SCAN]) if score.max() > SCAN else None


def _best_cut(field: Field, core: np.ndarray) -> Cut | None:
    """The best reason to split a class."""

    def best(cuts: Iterable[Cut | None]) -> Cut | None:
        return max(filter(None, cuts), key=lambda cut: cut[0], default=None)

    smooth = at(field.smooth, core)
    axes = _directions(smooth - smooth.mean(1, keepdims=True))
    flat = core[field.flat[core]]
    if 2 * SMALLEST < flat.size < 0.9 * core.size and (cut := _best_cut(field, flat)):
        return cut
    return (
        best(_two_peaks(field, core, axis @ smooth) for axis in axes)
        or _unlike_objects(field, core, smooth)
        or best(_patch(field, core, axis @ smooth) for axis in [axes[0], -axes[0], axes[-1]])
    )


def _split(field: Field, most: int, whole: set[int]) -> bool:
    """One round of splits; whether it added a class. `whole` marks the cores that showed no reason before."""
    count, inside, cuts = field.count, grid.interior(field.labels, field.ndim), []
    for label in range(count if count < most else 0):
        core = np.flatnonzero(inside & (field.labels == label))
        if core.size < SMALLEST or (mark := hash(core.tobytes())) in whole:
            continue
        if cut := _best_cut(field, core):
            cuts.append(cut)
        else:
            whole.add(mark)
    cuts = sorted(cuts, key=lambda cut: -cut[0])[: most - count]
    for _, pixels in cuts:
        field.labels[~inside & (field.labels == field.labels.flat[pixels[0]])] = grid.UNCLASSIFIED
        field.labels.flat[pixels] = field.count
    if cuts:
        field.settle(3)
    return field.count > count


def discover(field: Field, most: int) -> None:
    """Split the field's classes for as long as the data bear it out, then undo the splits that did not hold."""
    for _ in range(2):
        whole: set[int] = set()
        while _split(field, most, whole):
            pass
        if full := field.count == most:  # shading may have used up the classes
            prune(field)
        if field.refit_drift() < 0.3 and not full:  # a better drift may bare a faint class
            break
    for _ in range(2):
        field.settle(3)
        count = field.count
        prune(field)
        if field.refit_drift() < 0.1 and field.count == count:
            break


def split_to(field: Field, count: int, most: int) -> None:
    """Reach `count` classes or more: on weaker evidence first, and at last by halving the most scattered class."""
    for rigour in LENIENT:
        if field.count < count:
            field.rigour = rigour
            discover(field, most)
    while field.count < count:
        cuts = []
        for core in field.cores():
            smooth = at(field.smooth, core)
            centred = smooth - smooth.mean(1, keepdims=True)
            spread, axes = np.linalg.eigh(centred @ centred.T)
            upper = axes[:, -1] @ centred > 0
            if 0 < upper.sum() < upper.size:
                cuts.append((spread[-1], core[upper]))
        if not cuts:
            return
        before = field.count
        field.labels.flat[max(cuts, key=lambda cut: cut[0])[1]] = before
        halved = field.labels.copy()
        field.settle(5)
        if field.count <= before:
            field.labels = halved


def faintest(field: Field, spectrum: np.ndarray, pixels: float) -> float:
    """The least multiple of a whitened `spectrum` at which an insert of that many pixels is seldom missed."""
    spread = middle_and_spread(unit(spectrum) @ at(field.smooth, field.cores()[field.sizes.argmax()]))[1]
    return MARGIN * field.least_gap(spread, pixels) / float(np.linalg.norm(spectrum))


def scattered_groups(sample: Sample, most: int) -> list[np.ndarray]:
    """The (channels, pixels) of each material, if the pixels fall into clear groups that form no regions."""
    pixels = sample.pixels.T[:, :: 1 + sample.valid.sum() // 8000].astype(float)
    scale = pixels.std(1, keepdims=True) + 1e-30
    groups: list[np.ndarray] = []
    pending = [pixels]
    while pending and len(groups) + len(pending) <= most:
        group = pending.pop()
        centred = (group - group.mean(1, keepdims=True)) / scale
        along = np.linalg.eigh(centred @ centred.T)[1][:, -1] @ centred
        significance, level = _valley(along := 10 * along / (along.std() + 1e-12))
        halves = [group[:, along > level], group[:, along <= level]]
        # Whole counts make peaks too, and so do hot pixels, but in one bin at a time or in few pixels.
        if significance > 2 * SIGNIFICANCE and min(half.size for half in halves) > 0.05 * group.size:
            gaps = np.abs(halves[0].mean(1) - halves[1].mean(1)) / (np.hypot(*(half.std(1) for half in halves)) + 1e-30)
            if np.count_nonzero(gaps > 0.5) >= 2:
                pending += halves
                continue
        groups.append(group)
    return [] if pending or len(groups) < 2 else sorted(groups, key=lambda group: -group.size)
