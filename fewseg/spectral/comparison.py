"""`fewseg spectral compare`: methods x reductions x energies against a mask."""

import time
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import product
from os import PathLike
from typing import Any, TypedDict, Unpack

import numpy as np

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.files import csv_text
from fewseg.settings import validated
from fewseg.spectral import sampling
from fewseg.spectral.bins import Bins, Image
from fewseg.spectral.checks import check_bins
from fewseg.spectral.io.outputs import Writer, claim, publish
from fewseg.spectral.io.reading import Source, load_mask
from fewseg.spectral.model import Model
from fewseg.spectral.render.pictures import overlay
from fewseg.spectral.scores import UNSCORED, OptionalScores, scores
from fewseg.spectral.segmentation import Mask, as_bins
from fewseg.spectral.settings import (
    ENERGIES,
    MAX_CLUSTERS,
    METHODS,
    REDUCTIONS,
    Preparation,
    SharedKeywords,
    SpectralSettings,
)

TABLE = "comparison.csv"
PLOTS = ("reductions.png", "energies.png", "components.png", "cluster_count.png", "overlays.png")
HELD = 2**24  # values
Names = str | Sequence[str] | None


class Combination(OptionalScores):
    method: str
    reduce: str | None
    energy: str
    clusters: int | None
    """How many were found."""
    seconds: float | None
    error: str | None
    """Why the combination has no scores."""


class SpectralComparison(TypedDict):
    rows: list[Combination]
    """Best first."""
    best: Combination
    files: list[str]
    """What was written to `out`."""


def _names(given: Names, every: Sequence[str]) -> Sequence[str]:
    return (given.replace(",", " ").split() if isinstance(given, str) else given) or every


def _trials(
    given: dict[str, Any], bins: int, methods: Names, reductions: Names, energies: Names
) -> list[SpectralSettings]:
    trials = []
    choices = (
        _names(energies, ENERGIES if bins > 1 else ["se"]),
        _names(methods, METHODS),
        _names(reductions, REDUCTIONS),
    )
    for energy, method, reduce in product(*choices):
        trial = validated(SpectralSettings, given | {"method": method, "reduce": reduce, "energy": energy})
        if trial.energy == "se" or bins == 1:  # one channel leaves nothing to reduce
            trial = trial.model_copy(update={"reduce": "none"})
        if trial.method in ("meanshift", "hdbscan"):
            trial = trial.model_copy(update={"clusters": None})
        trials.append(trial.resolved())
    return list(dict.fromkeys(trials))


def _prepared(bins: Bins, preparation: Preparation) -> tuple[Image, sampling.Sample]:
    """The image that many trials share; if it is small enough, it is worked out once."""
    image = Image(bins, preparation)
    if bins.values.size <= HELD:
        image = Image(Bins(image.whole()), Preparation())
    return image, sampling.sample(image)


def compare(
    bins: Source | np.ndarray | Bins,
    truth: Mask,
    *,
    air: Source | np.ndarray | None = None,
    methods: Names = None,
    reductions: Names = None,
    energies: Names = None,
    out: str | PathLike | None = None,
    overwrite: bool = False,
    **settings: Unpack[SharedKeywords],
) -> SpectralComparison:
    """Score methods x reductions x energies against a mask.

    Unless `clusters` is given, the paper's methods are told the mask's number of classes; potts is not.

    Args:
        bins: One file a bin, a folder of them, one stack, an array or `Bins`.
        truth: The mask to score against.
        air: The air scan, if the bins are counts: paths if they are paths, else an array.
        methods: Such as "potts,bgmm" or a list. By default all.
        reductions: Such as "pca,none". By default all.
        energies: Such as "se,me". By default all.
        out: A folder for the table and the paper's plots.
        overwrite: Replace earlier results in `out`.
        **settings: The `SpectralSettings` that all the combinations share.

    Returns:
        A row for each combination, best first.

    Example:
        >>> result = fewseg.spectral.compare(
        ...     "counts.npy", "mask.npy", air="air.npy", methods="potts,kmeans", reductions="none", energies="me"
        ... )
        >>> [row["method"] for row in result["rows"]]
        ['potts', 'kmeans']
    """
    given = {key: value for key, value in settings.items() if value is not None}
    if single := {"method", "reduce", "energy"} & set(given):
        raise FewsegError(f"A comparison varies {min(single)}. List its values in methods, reductions or energies.")
    spec = validated(SpectralSettings, given)
    folder = claim(out, [TABLE, *PLOTS], overwrite) if out else None
    loaded = as_bins(bins, air, spec)
    check_bins(loaded, spec.model_copy(update={"edges": None}))  # no material is named
    mask = load_mask(truth, loaded.shape)
    classes = min(len({value for value in np.unique(mask).tolist() if value >= 0} - {spec.ignore}), MAX_CLUSTERS)
    rows: list[Combination] = []
    best: dict[str, tuple[float, np.ndarray]] = {}
    prepared = lru_cache(2)(partial(_prepared, loaded))  # an energy mode, with and without smoothing
    for trial in track(_trials(given, len(loaded.values), methods, reductions, energies), "Comparing"):
        if not trial.clusters and trial.method not in ("potts", "meanshift", "hdbscan"):
            trial = trial.model_copy(update={"clusters": classes or None})
        row: Combination = {
            "method": trial.method,
            "reduce": trial.reduce,
            "energy": trial.energy,
            "clusters": None,
            **UNSCORED,
            "seconds": None,
            "error": None,
        }
        rows.append(row)
        try:
            image, sample = prepared(Preparation(**trial.model_dump(include=set(Preparation.model_fields))))
            start = time.perf_counter()
            labels = Model.fit(image, sample, trial).label(image)[0]
            seconds, scored = time.perf_counter() - start, scores(mask, labels, spec.ignore)
        except FewsegError as error:
            row["error"] = str(error)
            continue
        row |= {"clusters": int(np.count_nonzero(np.bincount(labels.ravel() + 1)[1:])), "seconds": seconds, **scored}
        if folder and scored["v_measure"] > best.get(trial.method, (-1,))[0]:
            best[trial.method] = scored["v_measure"], overlay(image, labels, [])
    if all(row["error"] for row in rows):
        raise FewsegError(rows[0]["error"])
    rows.sort(key=lambda row: 1 if row["v_measure"] is None else -row["v_measure"])
    files = []
    if folder:
        from fewseg.spectral.render import plots

        figures = [*plots.score_charts(rows).values(), *plots.feature_charts(loaded, spec, mask), plots.overlays(best)]
        writers: dict[str, Writer] = {name: figure.savefig for name, figure in zip(PLOTS, figures, strict=True)}
        publish(folder, writers | {TABLE: lambda path: path.write_text(csv_text(rows))})
        files = [str(folder / name) for name in (TABLE, *PLOTS)]
    return {"rows": rows, "best": rows[0], "files": files}
