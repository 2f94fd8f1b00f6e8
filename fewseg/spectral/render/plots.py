"""The paper's plots of a comparison, as Matplotlib figures that need no display."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fewseg.spectral import sampling
from fewseg.spectral.baselines import classic
from fewseg.spectral.baselines.reduction import reduction
from fewseg.spectral.bins import Bins, Image
from fewseg.spectral.settings import METHODS, SpectralSettings


def _bars(rows: Sequence[Mapping[str, Any]], key: str, title: str) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    axes = figure.subplots()
    methods = [method for method in METHODS if any(row["method"] == method for row in rows)]
    groups = sorted({row[key] for row in rows})
    for index, group in enumerate(groups):
        heights = [
            max((row["v_measure"] or 0 for row in rows if (row["method"], row[key]) == (method, group)), default=0)
            for method in methods
        ]
        width = 0.8 / len(groups)
        axes.bar(np.arange(len(methods)) + (index + 0.5) * width - 0.4, heights, width, label=group.upper())
    axes.set(xticks=range(len(methods)), xticklabels=methods, ylabel="V-measure", ylim=(0, 1), title=title)
    figure.legend(loc="outside right upper")
    return figure


def score_charts(rows: Sequence[Mapping[str, Any]]) -> dict[str, Figure]:
    """The paper's Figures 9 and 10. They show scores only, and nothing of the image."""
    richest = next(energy for energy in ("me", "de", "se") if any(row["energy"] == energy for row in rows))
    return {
        "reductions.png": _bars(
            [row for row in rows if row["energy"] == richest], "reduce", f"Reductions ({richest.upper()})"
        ),
        "energies.png": _bars(rows, "energy", "Single, dual and multi energy, each with its best reduction"),
    }


def feature_charts(bins: Bins, settings: SpectralSettings, truth: np.ndarray) -> tuple[Figure, Figure]:
    """Figures 4 and 5 (components, coloured by the truth) and 11 (AIC and weights by number of clusters)."""
    settings = settings.model_copy(update={"method": "gmm"}).resolved()
    sample = sampling.sample(Image(bins, settings))
    chosen = np.random.default_rng(0).permutation(sample.valid.sum())[:3000]
    pixels, classes = sample.pixels[chosen], np.unique(sample.cut(truth)[sample.valid][chosen], return_inverse=True)[1]
    components, count = Figure((12, 4), layout="constrained"), Figure((8, 3.5), layout="constrained")
    for axes, name in zip(components.subplots(1, 3), ("ica", "nmf", "pca"), strict=True):
        centre, matrix = reduction(pixels, settings.model_copy(update={"reduce": name, "components": 2}))
        points = (pixels - centre) @ matrix.T
        axes.scatter(points[:, 0], points[:, -1], 4, classes % 10, cmap="tab10", vmin=0, vmax=10)
        axes.set(title=name.upper(), xlabel="first component", ylabel="second component")
    numbers = range(1, min(7, len(points)))
    fits = [classic.evidence(points, "gmm", number, settings.seed) for number in numbers]
    left, right = count.subplots(1, 2)
    left.plot(numbers, [fit["aic"] for fit in fits], "o-")
    left.set(xlabel="clusters", ylabel="AIC")
    for number, fit in zip(numbers, fits, strict=True):
        right.bar(number, fit["weights"], bottom=np.cumsum([0, *fit["weights"][:-1]]), color="C0", edgecolor="white")
    right.set(xlabel="clusters", ylabel="weights")
    return components, count


def overlays(best: dict[str, tuple[float, np.ndarray]]) -> Figure:
    """Figure 12: each method's best segmentation, from its V-measure and picture."""
    height, width, _ = next(iter(best.values()))[1].shape
    rows = -(-len(best) // 3)
    figure = Figure((12, rows * (4 * min(height / width, 1.5) + 0.4)), layout="constrained")
    for place, (method, (score, picture)) in enumerate(best.items(), 1):
        axes = figure.add_subplot(rows, 3, place, title=f"{method}: {score:.2f}")
        axes.imshow(picture)
        axes.set_axis_off()
    return figure
