"""The accuracy figures of docs/spectral.md: `python -m benchmarks.spectral_accuracy DATA [PART...]`.

DATA holds oconnell2019/, mrbmd_microct/, redlen_ct_AuGdI/ and hyperspectral/, which docs/spectral.md describes.
"""

import argparse
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.io import loadmat
from scipy.ndimage import binary_dilation, gaussian_filter, median_filter
from scipy.special import softmax

from fewseg.spectral import Bins, SpectralSettings, load_bins, run
from fewseg.spectral.materials.attenuation import linear, response
from fewseg.spectral.potts import mixture, thickness

SOFT, HARD = ("bb", "pp", "ptfe"), ("glass", "steel")
KINDS = ("blank", "thicknesses", "spheres", "materials", "ct", "patches", "mixtures", "cropped")
KINDS += ("tissue", "blank tissue", "large in tissue")
RIMS = ("sharp", "tapering")
MEAT = 42  # columns of the chicken that the shard does not reach
HELD_OUT = range(2000, 2030)  # the settings were chosen on seeds 0 to 23


def smooth_field(random, size, sigma):
    field = gaussian_filter(random.normal(size=size), sigma)
    return (field - field.mean()) / field.std()


def outline(random, shape, centre, radius):
    """An ellipse or a polygon, at any angle."""
    offsets = np.moveaxis(np.indices(shape), 0, -1) - centre
    turn, stretch = random.uniform(0, 2 * np.pi), random.uniform(1, 1.4)
    sides = random.choice([3, 4, 5, 60, 60])
    angles = turn + 2 * np.pi * np.arange(sides) / sides
    reach = (offsets * [1 / stretch, stretch]) @ np.stack([np.sin(angles), np.cos(angles)])
    return reach.max(-1) < radius * np.cos(np.pi / sides) ** 0.5


def covered(random, shape, rim):
    """An irregular piece: the share of its full thickness, and its mask. A taper is straight, round or eased."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    depth = random.uniform(0.75, 0.95) - np.hypot(x, y) + 0.04 * smooth_field(random, shape, min(shape) / 8)
    if rim == "sharp":
        return gaussian_filter(1.0 * (depth > 0), random.uniform(0, 1)), depth > 0
    ramp = np.clip(depth / random.uniform(0.15, 0.4) / (1 + 0.15 * smooth_field(random, shape, 15)), 0, 1)
    profile = [ramp, np.sqrt(ramp * (2 - ramp)), ramp**2 * (3 - 2 * ramp)][random.integers(3)]
    return gaussian_filter(profile, 0.7), depth > 0


def in_open_beam(kind, rim, seed, counts=False):
    """Meat that is smaller than the detector: as attenuation, or as Poisson counts, which are noisier in the meat."""
    random = np.random.default_rng([KINDS.index(kind), RIMS.index(rim), seed])
    return tissue(random, kind, tuple(random.integers(80, 140, 2)), rim, counts)


def tissue(random, kind, shape=None, rim=None, counts=False):
    """Meat whose thickness and fat vary at three scales, by up to 15 times the noise, with one or two materials.

    A piece's contrast is 4 to 25 times the noise. A "large" one is single, blurred, uneven, and may cross the border.
    With a "sharp" or "tapering" `rim`, the meat lies in open beam, which is the mask's last class.
    """
    large = kind == "large in tissue"
    shape = shape or (
        (random.integers(20, 50), random.integers(60, 90)) if large else tuple(random.integers(48, 130, 2))
    )
    count = random.integers(4, 9)
    bins = response(np.geomspace(random.uniform(20, 28), random.uniform(80, 120), count + 1))
    sigma, water = 0.01 * random.uniform(0.7, 1.4, count), bins @ linear("water")

    def spectrum(direction, contrast):
        return direction / np.linalg.norm(direction / sigma) * contrast

    def texture(*strengths):
        scales = random.uniform((10, 4, 1.5), (25, 8, 3))
        return sum(
            random.uniform(0.2, 1) * a * smooth_field(random, shape, s) for a, s in zip(strengths, scales, strict=True)
        )

    signal = np.multiply.outer(water, np.full(shape, 4.0)) + np.multiply.outer(spectrum(water, 1), texture(15, 4, 1))
    signal += np.multiply.outer(spectrum(bins @ linear("fat") - water, 1), texture(3, 1.5, 0.5))
    cover, body = covered(random, shape, rim) if rim else (1, np.ones(shape, bool))
    signal *= cover
    names = random.permutation(["polypropylene", "PMMA", "PTFE", "PVC", "glass", "bone"])[:1].tolist()
    names += ["iodine"] * (random.random() < 0.3)
    pieces = {"tissue": random.integers(len(names), 4), "blank tissue": 0}.get(kind, 1)
    mask, blur, start = np.zeros(shape, int), random.uniform(*((0.8, 1.6) if large else (0, 1))), random.uniform(0, 7)
    directions, radii = {}, (0.25, 0.5) if large else (0.05, 0.1) if rim else (0.07, 0.15)
    for index in range(pieces):
        angle = start + 2 * np.pi * index / pieces
        centre = np.multiply(shape, 0.5 + (0.17 if rim else 0.27) * np.array([np.sin(angle), np.cos(angle)]))
        inside = outline(random, shape, centre, min(shape) * random.uniform(*radii))
        name = names[index % len(names)]
        direction = bins @ linear(name) - water * (name != "iodine" and random.random() < 0.5)  # in the meat, or on it
        contrast = np.exp(random.uniform(np.log(8 if large else 4), np.log(25)))
        depth = inside * (1 + 0.1 * large * smooth_field(random, shape, 5))
        signal += np.multiply.outer(
            spectrum(directions.setdefault(name, direction), contrast), gaussian_filter(depth, blur)
        )
        mask[inside] = 1 + index % len(names)
    mask[~body & (mask == 0)] = mask.max() + 1
    if counts:
        air = np.exp(4 * water) / sigma**2
        return Bins(random.poisson(air[:, None, None] * np.exp(-signal)), air), mask
    noise = gaussian_filter(random.normal(size=signal.shape), (0, *[random.choice([0, 0, 0.5])] * 2))
    noise = noise / noise.std() + 30 * (random.random(signal.shape) < random.choice([0, 0.001]))
    return (signal + sigma[:, None, None] * noise).astype(np.float32), mask


def overlaid(data, name, seed, gain=1):
    """One of the paper's inserts, shifted and flipped, on the part of the real chicken that has no shard."""
    random, folder = np.random.default_rng([(SOFT + HARD).index(name), seed]), data / "oconnell2019" / "npy"
    bins, mask = np.load(folder / f"{name}.npy"), np.load(folder / f"{name}_mask.npy") > 0
    near = binary_dilation(mask)
    y, x = np.indices(mask.shape) / 68
    terms = np.stack([x**0, x, y, x * x, x * y, y * y], -1)
    slab = terms @ np.linalg.lstsq(terms[~near], bins[:, ~near].T)[0]
    contrast = (bins - np.moveaxis(slab, -1, 0)) * near
    if gain != 1:  # a thicker piece, which is no noisier
        contrast = gain * median_filter(contrast, (1, 3, 3))
    meat = np.load(folder / "chicken_glass.npy")[..., :MEAT]
    left = random.integers(0, 68 - MEAT + 1)
    both = np.roll([*contrast, mask], random.integers(-1, 2), 1)[..., left : left + MEAT]
    both = both[:, :: random.choice([1, -1]), :: random.choice([1, -1])]
    return (meat + both[:-1]).astype(np.float32), both[-1].astype(int)


def mixtures(random):
    """Materials that shade into each other under uneven light, in up to 60 bands. The mask has the commonest one."""
    shape, count, bands = random.integers(50, 130, 2), random.integers(3, 6), random.integers(6, 61)

    def smooth(size, sigma):
        field = gaussian_filter(random.normal(size=size), sigma)
        return field / field.std()

    spectra = np.exp(0.5 * smooth((count, bands), (0, bands / 10)) + random.normal(0, 0.4, (count, 1)))
    logits = smooth((count, *shape), (0, *[random.uniform(4, 12)] * 2))
    logits += random.uniform(0.1, 0.5) * smooth((count, *shape), (0, 1, 1))
    shares = softmax(random.uniform(2, 8) * logits, 0)
    signal = np.tensordot(spectra, shares, (0, 0)) * (1 + random.uniform(0, 0.1) * smooth(shape, 1.5))
    for share, spectrum in zip(shares, spectra, strict=True):  # no material is quite the same everywhere
        change = random.uniform(0, 0.06) * spectrum * smooth(bands, bands / 10)
        signal += np.multiply.outer(change, share * smooth(shape, 4))
    noise = random.normal(0, np.exp(random.uniform(np.log(0.005), np.log(0.08))), signal.shape)
    return (signal + noise).astype(np.float32), shares.argmax(0)


def cropped(random, seed):
    """Inserts that the image's border passes within three pixels, on either side."""
    bins, mask = simulated("thicknesses", 10_000 + seed)
    ends = [(where.min() - random.integers(-3, 4), where.max() + random.integers(-2, 5)) for where in mask.nonzero()]
    window = [slice(max(start, 0), stop) for start, stop in ends]
    return bins[:, *window], mask[*window]


def simulated(kind, seed):
    """A random image and its mask: size, bins, materials, noise, blur, drift and hot pixels all vary."""
    random = np.random.default_rng([KINDS.index(kind), seed])
    if kind == "mixtures":
        return mixtures(random)
    if kind == "cropped":
        return cropped(random, seed)
    if "tissue" in kind:
        return tissue(random, kind)
    shape = tuple(random.integers(40, 150, 2))
    count = random.integers(3, 9)
    bins = response(np.geomspace(random.uniform(20, 28), random.uniform(80, 120), count + 1))
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    rows, columns = np.indices(shape)
    host = bins @ linear("water" if kind == "ct" else "PMMA")
    sigma = 0.01 * random.uniform(0.7, 1.4, count)
    mask, signal = np.zeros(shape, int), np.zeros((count, *shape))
    pool = ["polypropylene", "PTFE", "bone", "iodine", "gadolinium", "gold"]
    names = random.permutation(pool)[: 1 if kind in ("thicknesses", "spheres") else random.integers(2, 6)]

    def contrast(name, low, high):
        direction = bins @ linear(name) - host
        return direction / np.linalg.norm(direction / sigma) * np.exp(random.uniform(np.log(low), np.log(high)))

    if kind == "patches":
        mask = gaussian_filter(random.normal(size=(len(names), *shape)), (0, 6, 6)).argmax(0)
        signal = np.moveaxis((random.normal(size=(len(names), count)) * sigma * random.uniform(1, 4))[mask], -1, 0)
    elif kind != "blank":
        inserts = names if len(names) > 1 else np.repeat(names, 3)
        for index, name in enumerate(inserts):
            angle = 2 * np.pi * index / len(inserts) + seed
            radius = min(shape) * random.uniform(0.07, 0.13)
            distance = np.hypot(
                rows - shape[0] * (0.5 + 0.26 * np.sin(angle)), columns - shape[1] * (0.5 + 0.26 * np.cos(angle))
            )
            depth = np.sqrt(np.clip(1 - (distance / radius) ** 2, 0, 1))
            spectrum = contrast(name, *{"thicknesses": (2, 12), "spheres": (10, 100)}.get(kind, (3, 30)))
            signal += np.multiply.outer(spectrum, depth if kind == "spheres" else depth > 0)
            mask[depth > 0] = 1 + index % len(names)
    body = np.hypot(x, y) < 0.92 if kind == "ct" else np.ones(shape, bool)
    mask[~body] = mask.max() + 1
    drift = (
        random.normal(size=3)
        @ np.stack([x, y, np.cos(2 * x + y)]).swapaxes(0, 1)
        * random.uniform(0, 0.3 if kind == "ct" else 1)
    )
    signal = signal + np.multiply.outer(host, body * (2 + drift / np.linalg.norm(host / sigma)))
    signal = gaussian_filter(signal, (0, *[random.choice([0, 0.4, 0.7])] * 2))
    grain = random.choice([0.6, 1.0] if kind == "ct" else [0, 0, 0.6, 1.0] if kind == "blank" else [0, 0, 0.5])
    noise = gaussian_filter(random.normal(size=signal.shape), (0, grain, grain))
    noise = noise / noise.std() + 30 * (random.random(signal.shape) < random.choice([0, 0.001]))
    return (signal + sigma[:, None, None] * noise).astype(np.float32), mask


def score(bins, truth, **settings):
    return run(bins, SpectralSettings(**settings), truth=truth).scores["v_measure"]


def inserts(data, suffix="", **settings):
    """The V-measure of each of the paper's five images."""
    folder, found = data / "oconnell2019" / "npy", []
    for name in SOFT + HARD:
        bins, mask = np.load(folder / f"{name}{suffix}.npy"), np.load(folder / f"{name}_mask.npy")
        found.append(score(bins.reshape(-1, *mask.shape), mask, **settings))
    return np.array(found)


def show(title, scores):
    print(f"{title:34} soft {scores[:3].mean():.3f}  hard {scores[3:].mean():.3f}  {scores.round(3)}")


def paper(data):
    blank = np.load(data / "oconnell2019" / "npy" / "PMMA.npy")
    for method, energy in product(("ibgmm", "bgmm"), ("me", "de", "se")):
        show(f"{method} {energy}", inserts(data, method=method, energy=energy))
    show("bgmm, the detector's own se image", inserts(data, "_se", method="bgmm"))
    show("default", inserts(data))
    for method in ("potts", "bgmm", "kmeans"):
        print(f"clusters on the blank, {method}:", len(run(blank, SpectralSettings(method=method)).table))


def leave_one_out(data):
    """Each image is scored with the constants that do best on the other four."""
    table = []
    for coupling, doubt, faint in product((4.5, 6, 8, 12), (0.5, 0.75, 0.9), (1.2, 1.5, 1.8)):
        with (
            patch.multiple(mixture, COUPLING=coupling, DOUBT=doubt * coupling),
            patch.object(thickness, "FAINT", faint),
        ):
            table.append(inserts(data))
    table = np.array(table)
    show("default, leave-one-out", np.array([table[np.delete(table, i, 1).mean(1).argmax(), i] for i in range(5)]))


def compared(title, images):
    rows = []
    for bins, mask in images:
        result, count = run(bins, truth=mask), len(np.unique(mask))
        peers = (score(bins, mask, method=method, clusters=count) for method in ("potts", "bgmm", "kmeans"))
        rows.append((result.scores["v_measure"], len(result.table) == count, *peers))
    line = "{:16} default {:.3f}, right count {:.0%}; given the count: default {:.3f}, bgmm {:.3f}, kmeans {:.3f}"
    print(line.format(title, *np.mean(rows, 0)), flush=True)


def simulations(data):
    for kind in KINDS:
        compared(kind, (simulated(kind, seed) for seed in HELD_OUT))


def open_beam(data):
    for kind, rim, counts in product(("blank tissue", "tissue"), RIMS, (False, True)):
        rows = []
        for seed in HELD_OUT[:15]:
            bins, mask = in_open_beam(kind, rim, seed + 15 * counts, counts)
            result = run(bins, truth=mask)
            rows.append((result.scores["v_measure"], len(result.table) == len(np.unique(mask))))
        title = f"{kind}, {rim}, {'counts' if counts else 'attenuation'}"
        print("{:36} default {:.3f}, right count {:.0%}".format(title, *np.mean(rows, 0)), flush=True)


def chicken(data):
    """The real scan with the shard, and the paper's inserts laid over the rest of it."""
    bins = np.load(data / "oconnell2019" / "npy" / "chicken_glass.npy")
    print("clusters in the chicken:", len(run(bins).table), "and without the shard:", run(bins[..., :MEAT]).notes)
    for name, gain in [*product(SOFT + HARD, [1]), *product(SOFT, [4])]:
        compared(f"{name} x{gain}", (overlaid(data, name, seed, gain) for seed in HELD_OUT))


def limits(data):
    """Plant a disk at the detection limit that a blank states, and at half of it."""
    folder = data / "oconnell2019" / "npy"
    real = {"chicken": np.load(folder / "chicken_glass.npy")[..., :MEAT], "PMMA": np.load(folder / "PMMA.npy")}
    for kind in ("blank", "blank tissue", *real):
        found = []
        for seed in HELD_OUT:
            bins, random = real[kind] if kind in real else simulated(kind, seed)[0], np.random.default_rng(seed)
            limit, shape = run(bins).detection_limit, bins.shape[1:]
            radius = limit["diameter"] / 2
            row, column = random.uniform(radius, np.subtract(shape, radius + 1))
            rows, columns = np.indices(shape)
            mask = np.hypot(rows - row, columns - column) <= radius
            step = np.multiply.outer(limit["share"] * bins.mean((1, 2)), gaussian_filter(1.0 * mask, 0.5))
            marked = [run(bins + share * step).labels > 0 for share in (1, 0.5)]
            found.append([(each & mask).sum() > 0.5 * (each | mask).sum() for each in marked])
        print("{:12} found at the limit {:.0%}, at half of it {:.0%}".format(kind, *np.mean(found, 0)), flush=True)


def report(title, result, labels, regions):
    print(f"{title}: {len(result.table)} clusters", result.scores or "")
    names = {row["cluster"]: row["material"] for row in result.table}
    for name, region in regions.items():
        counts = np.bincount(labels[region])
        print(f"  {name:18} {counts.max() / counts.sum():4.0%} in cluster {counts.argmax()}, {names[counts.argmax()]}")


def others(data):
    result = run(load_bins(data / "mrbmd_microct"), SpectralSettings(edges=(21, 26, 33, 37, 42, 47, 50, 57, 70)))
    rows, columns = np.indices(result.labels.shape)
    centres = {"iodine": (317, 133), "barium": (452, 172), "gadolinium": (512, 301)}
    report(
        "micro-CT", result, result.labels, {k: np.hypot(rows - r, columns - c) < 45 for k, (r, c) in centres.items()}
    )

    folder = data / "redlen_ct_AuGdI"
    bins = load_bins(sorted(folder.glob("binSEC[0-5]*.mat")))
    truth = np.zeros(bins.shape, int)
    truth[..., 4:20] = np.load(folder / "roi_labels.npy")[..., None]
    result = run(bins, SpectralSettings(edges=(16, 33, 41, 50, 64, 81, 120), ignore=0), truth=truth)
    names = [
        *(f"{strength} {agent}" for agent in ("gold", "gadolinium", "iodine") for strength in ("strong", "weak")),
        "body",
        "air",
    ]
    report("Redlen CT", result, result.labels, {name: truth == number for number, name in enumerate(names, 1)})

    path = data / "hyperspectral" / "Jasper.mat"
    bins, truth = load_bins(f"{path}:Y", settings=SpectralSettings(shape=(100, 100))), loadmat(path)["S_GT"].argmax(-1)
    report("Jasper Ridge", result := run(bins, truth=truth), result.labels, {})
    kmeans = score(bins, truth, method="kmeans", clusters=4, smooth=0)
    print(f"  with four clusters: default {score(bins, truth, clusters=4):.3f}, PCA and k-means {kmeans:.3f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paper, leave_one_out, simulations, open_beam, chicken, limits, others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.data)
