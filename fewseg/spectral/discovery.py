"""How many materials there are: split classes while there is evidence, then join what is one material."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from scipy import ndimage

from fewseg.spectral import grid
from fewseg.spectral.field import Field, Gaussians, at

SMALLEST = 9  # pixels in a class
CONTRAST = 1.2  # the least distance between two classes, in units of noise
SIGNIFICANCE = 4.5  # of a valley in a histogram
APART = 3.6
PATCH = 16
EDGE = 2.0
DEPTH = 1
SURE = 40
SCAN = 24
SOLID = 12
FAINT = 1.5
SHADING = 0.2
TAIL = 2.0  # robust standard deviations beyond which pixels are not of the class
PARALLEL = 2.5  # how far from one ray two thicknesses of a material may lie, in units of their own spread


Cut = tuple[float, np.ndarray]  # how strong the evidence is, and the flat indices of the pixels that form a new class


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


def _unit(vector: np.ndarray) -> np.ndarray:
    return (vector / (np.linalg.norm(vector) + 1e-12)).astype(np.float32)


def _directions(centred: np.ndarray) -> list[np.ndarray]:
    """The main axes of a class, and the way to its outliers, which are too few to turn an axis."""
    axes = np.linalg.eigh(centred @ centred.T)[1].T[::-1][:4]
    along = centred[:, (centred**2).sum(0).argmax()] @ centred
    outward = centred[:, along >= 0.7 * along.max()].mean(1)
    return [*axes, _unit(outward)]


def _regions(field: Field, pixels: np.ndarray) -> np.ndarray:
    """For each of the flat indices `pixels`, the number of the connected region that they form."""
    mask = np.zeros(field.labels.shape, bool)
    mask.flat[pixels] = True
    faces = np.zeros((3,) * mask.ndim, bool)
    faces[1] = ndimage.generate_binary_structure(field.ndim, 1)  # never from one tile to the next
    return ndimage.label(mask, faces)[0].ravel()[pixels] - 1


def _least_gap(field: Field, spread: float, pixels: float) -> float:
    """How far apart two classes must be. Noise makes small patches by chance, so a small one must stand further out."""
    return max(CONTRAST, APART * spread, SURE * field.grain / np.sqrt(pixels))


def _two_peaks(field: Field, core: np.ndarray, along: np.ndarray) -> Cut | None:
    significance, level = _valley(along)
    upper = along > level
    if significance < SIGNIFICANCE or along[upper].mean() - along[~upper].mean() < CONTRAST:
        return None
    return significance, core[upper]


def _unlike_objects(field: Field, core: np.ndarray, smooth: np.ndarray) -> Cut | None:
    """Separate objects can differ clearly while too small to make peaks in a histogram."""
    region = _regions(field, core)
    sizes = np.bincount(region)
    means = np.array([np.bincount(region, row) for row in smooth]) / sizes
    large = means[:, sizes >= 5]
    if large.shape[1] < 2:
        return None
    offsets = large - large.mean(1, keepdims=True)
    direction = _unit(offsets[:, (offsets**2).sum(0).argmax()])
    levels, own = np.sort(direction @ large), (direction @ means)[region]
    gap, index = np.diff(levels).max(), np.diff(levels).argmax()
    upper = own > levels[index] + gap / 2
    least = _least_gap(field, np.std(direction @ smooth - own), 2 * min(upper.sum(), (~upper).sum()))
    return (1, core[upper]) if gap > least else None


def _patch(field: Field, core: np.ndarray, along: np.ndarray) -> Cut | None:
    """Connected pixels that stand out from the rest, such as a faint insert or a sphere's projection."""
    low, middle = np.quantile(along[:: 1 + along.size // 2000], [0.16, 0.5])
    excess = (along - middle) / max(middle - low, field.grain, CONTRAST / 2 / TAIL)
    far = excess > TAIL
    if far.sum() < SMALLEST:
        return None
    region = _regions(field, core[far])
    sizes = np.bincount(region)
    score = np.bincount(region, excess[far]) / np.sqrt(sizes) * (sizes >= SMALLEST)
    return (1 - 1 / score.max(), core[far][score[region] > SCAN]) if score.max() > SCAN else None


def _best_cut(field: Field, core: np.ndarray, known: list[np.ndarray]) -> Cut | None:
    """The best reason to split a class. `known` are the directions to the others, on which thinner pieces lie."""

    def best(cuts: Iterable[Cut | None]) -> Cut | None:
        return max(filter(None, cuts), key=lambda cut: cut[0], default=None)

    smooth = at(field.smooth, core)
    axes = _directions(smooth - smooth.mean(1, keepdims=True))
    flat = core[field.flat[core]]
    if 2 * SMALLEST < flat.size < 0.9 * core.size and (cut := _best_cut(field, flat, known)):
        return cut
    return (
        best(_two_peaks(field, core, axis @ smooth) for axis in axes)
        or _unlike_objects(field, core, smooth)
        or best(_patch(field, core, axis @ smooth) for axis in [*known, *axes, -axes[0]])
    )


def settle(field: Field, rounds: int) -> None:
    """Alternate between the classes' Gaussians and the labels until few labels change."""
    for _ in range(rounds):
        before = field.labels
        field.drop_small(3)
        field.relabel(field.gaussians())
        if np.mean(before != field.labels) < 0.001:
            break
    field.drop_small(SMALLEST)


def _edges(field: Field, means: np.ndarray) -> np.ndarray:
    """For touching classes, the step at their border over the usual step within the smoother one. Else infinity."""
    count = field.count
    pairs = [grid.pair(axis, 3) for axis in range(-field.ndim, 0)]
    first, second = (np.hstack([field.labels[pair[side]].ravel() for pair in pairs]) for side in (0, 1))
    steps = np.hstack([(field.smooth[b] - field.smooth[a]).reshape(len(field.smooth), -1) for a, b in pairs])
    within = [steps[:, np.flatnonzero((first == label) & (second == label))[::3]] for label in range(count)]
    border = np.flatnonzero((first != second) & (first >= 0) & (second >= 0))
    first, second, steps = first[border], second[border], steps[:, border]
    result = np.full((count, count), np.inf)
    for a, b in combinations(range(count), 2):
        direction = _unit(means[b] - means[a])
        across = np.hstack(
            [direction @ steps[:, (first == a) & (second == b)], -direction @ steps[:, (first == b) & (second == a)]]
        )
        usual = [np.sqrt(np.mean((direction @ within[label]) ** 2)) for label in (a, b) if within[label].shape[1] > 5]
        if across.size >= 30 and usual:
            result[a, b] = np.median(across) / (min(usual) + 1e-6)
    return result


def _twins(field: Field) -> tuple[int, int] | None:
    """Two classes that are parts of one: their spectra overlap, or they shade into each other without an edge."""
    groups = [at(field.smooth, core[:: 1 + core.size // 2000]) for core in field.cores()]
    means = np.array([group.mean(1) for group in groups])
    largest = [_largest(field, np.flatnonzero(field.labels == c)) for c in range(field.count)]
    distinct = _edges(field, means) / EDGE
    for a, b in combinations(range(field.count), 2):
        line = means[b] - means[a]
        spread = min(np.std(_unit(line) @ groups[label]) for label in (a, b))
        if np.linalg.norm(line) > max(8, SHADING * np.linalg.norm(np.ptp(means, axis=0))):
            distinct[a, b] = np.inf
        distinct[a, b] = min(
            distinct[a, b], np.linalg.norm(line) / _least_gap(field, spread, min(largest[a], largest[b]))
        )
    a, b = divmod(int(distinct.argmin()), field.count)
    return (a, b) if distinct[a, b] < 1 else None


def _rim(field: Field) -> int | None:
    """A class that is only the thin rim where two others mix."""
    count, means = field.count, field.gaussians().means
    sizes = field.sizes
    deep = np.bincount(field.labels[grid.interior(field.labels, field.ndim, 2)], minlength=count) / sizes
    touching = grid.contacts(field.labels, field.ndim, count)
    for label in np.flatnonzero(deep < 0.03):
        for a, b in combinations(np.flatnonzero(touching[label] > 0.2 * touching[label].sum()), 2):
            line, offset = means[b] - means[a], means[label] - means[a]
            share = offset @ line / (line @ line + 1e-12)
            if 0 < share < 1 and np.linalg.norm(offset - share * line) < 1 + 0.15 * np.linalg.norm(line):
                return label
    return None


def _prune(field: Field) -> None:
    while field.count > 1:
        if twins := _twins(field):
            field.labels[field.labels == twins[1]] = twins[0]
            field.drop_small(1)
        elif (label := _rim(field)) is not None:
            field.labels[field.labels == label] = grid.UNCLASSIFIED
            settle(field, 1)
        else:
            return


def discover(field: Field, most: int) -> None:
    """Split the field's classes for as long as the data bear it out, then undo the splits that did not hold."""
    stalled = False
    for _ in range(10):
        count, means = field.count, field.gaussians().means
        inside, cuts = grid.interior(field.labels, field.ndim, DEPTH), []
        for label, mean in enumerate(means):
            core = np.flatnonzero(inside & (field.labels == label))
            known = [_unit(other - mean) for other in np.delete(means, label, 0)]
            if core.size >= SMALLEST and (cut := _best_cut(field, core, known)):
                cuts.append(cut)
        if cuts := sorted(cuts, key=lambda cut: -cut[0])[: most - count]:
            for label in {field.labels.flat[pixels[0]] for _, pixels in cuts}:
                field.labels[~inside & (field.labels == label)] = grid.UNCLASSIFIED
            for _, pixels in cuts:
                field.labels.flat[pixels] = field.count
            settle(field, 3)
        if field.count <= count:
            if stalled:
                break
            stalled = True
            field.refit_drift()  # a better drift may bare a faint class
    for _ in range(2):
        field.refit_drift()
        settle(field, 3)
        _prune(field)


def with_thin(field: Field, gaussians: Gaussians, material: np.ndarray) -> tuple[Gaussians, np.ndarray]:
    """Add a Gaussian for each material that the host also holds in a piece too thin to stand out by itself."""
    host, count = field.sizes.argmax(), field.count
    rays = gaussians.means - gaussians.means[host]
    lengths = np.linalg.norm(rays, axis=1)
    thinnest = [min(np.flatnonzero(material == each), key=lengths.__getitem__) for each in np.unique(material)]
    slab = at(field.smooth, field.cores()[host][:: 1 + field.sizes[host] // 3000])
    # Clear of the host's own unevenness, measured on the side that the insert does not reach.
    steps = [max(FAINT, 3.5 * np.ptp(np.quantile(_unit(ray) @ slab, [0.16, 0.5]))) for ray in rays]
    parents = [label for label in thinnest if lengths[label] > 1.5 * steps[label]]

    def extended() -> Gaussians:
        thin = [gaussians.means[host] + steps[label] * _unit(rays[label]) for label in parents]
        covariances = gaussians.covariances[[*range(count), *[host] * len(parents)]]
        return Gaussians(np.array([*gaussians.means, *thin]), covariances)

    for _ in range(4):
        field.relabel(extended())
        found = [
            _largest(field, np.flatnonzero(grid.interior(field.labels, field.ndim) & (field.labels == count + i)))
            for i in range(len(parents))
        ]
        # One thin piece is the thinner part of one material; a rim around a thick piece has no interior.
        parents = [
            label for label, size in zip(parents, found, strict=True) if size >= SOLID * (field.grain / 0.33) ** 2
        ]
        if not parents:
            break
        field.refit_drift()
        means = gaussians.means.copy()
        means[host] = at(field.values, field.cores()[host]).mean(1)
        gaussians = Gaussians(means, gaussians.covariances)
    return extended(), material[[*range(count), *parents]]


def _largest(field: Field, pixels: np.ndarray) -> int:
    return np.bincount(_regions(field, pixels)).max(initial=0)


def split_to(field: Field, count: int) -> None:
    """Halve the most scattered class until there are `count`, or none can be halved."""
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
        settle(field, 5)
        if field.count <= before:
            field.labels = halved


def is_projection(geometry: str, ndim: int, sizes: np.ndarray, spectra: np.ndarray) -> bool:
    """Whether classes look like inserts in a slab: 2D, one class around the rest, and no air, which CT slices show."""
    if geometry != "auto":
        return geometry == "projection"
    host, levels = sizes.argmax(), spectra.mean(1)
    if ndim > 2 or min(spectra.shape) < 2 or sizes[host] < 0.45 * sizes.sum():
        return False
    others = np.delete(levels, host)
    return bool(others.min() > 0.25 * levels[host] > 0.05 * np.average(others, weights=np.delete(sizes, host)))


def materials(field: Field, projection: bool, wanted: int | None) -> np.ndarray:
    """The material of each class, numbered from the largest down."""
    sizes = field.sizes
    host, material = sizes.argmax(), np.arange(field.count)
    groups = [at(field.smooth, core).astype(float) for core in field.cores()]
    contrasts = np.array([group.mean(1) for group in groups]) - groups[host].mean(1)
    spreads = [np.atleast_2d(np.cov(group, bias=True)) + 0.01 * np.eye(len(group)) for group in groups]

    def off_ray(a: int, b: int) -> float:
        """Thickness scales an insert's contrast with its host, and barely turns it."""
        weak, strong = sorted((a, b), key=lambda label: np.linalg.norm(contrasts[label]))
        u, v = contrasts[weak], contrasts[strong]
        ratio = u @ v / (v @ v + 1e-12)
        if not projection or host in (a, b) or ratio <= 0:
            return np.inf
        precision = np.linalg.inv(spreads[weak] + ratio**2 * spreads[strong] + 0.01**2 * (u @ u) * np.eye(len(u)))
        miss = u - max(u @ precision @ v / (v @ precision @ v), 0) * v
        return np.sqrt(miss @ precision @ miss)

    apart = np.array([[off_ray(a, b) if a != b else 0 for a in material] for b in material])

    def cost(first: int, second: int) -> float:
        """The worst pair decides, so that a broad class does not chain two materials together."""
        a, b = material == first, material == second
        if np.isfinite(worst := apart[np.ix_(a, b)].max()):
            return worst
        # Ward's cost, for when the user wants fewer clusters than there are materials.
        gap = np.average(contrasts[a], 0, sizes[a]) - np.average(contrasts[b], 0, sizes[b])
        return 1e6 + gap @ gap / (1 / sizes[a].sum() + 1 / sizes[b].sum())

    while len(set(material)) > (wanted or 1):
        least, first, second = min((cost(*two), *two) for two in combinations(set(material), 2))
        if least > PARALLEL and not wanted:
            break
        material[material == second] = first
    order = np.argsort(-np.bincount(material, sizes), kind="stable")
    return np.argsort(order)[material]
