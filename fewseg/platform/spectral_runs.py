"""A spectral comparison as an MLflow run."""

import io
from os import PathLike
from typing import Unpack

import numpy as np

from fewseg.files import csv_text
from fewseg.platform.tracking import tracker
from fewseg.spectral import comparison
from fewseg.spectral.bins import Bins
from fewseg.spectral.comparison import Names, SpectralComparison
from fewseg.spectral.io.reading import Source
from fewseg.spectral.render import plots
from fewseg.spectral.segmentation import Mask
from fewseg.spectral.settings import SharedKeywords, SpectralSettings


class ComparisonKeywords(SharedKeywords, total=False):
    """The keyword arguments of `fewseg.spectral.compare`."""

    air: Source | np.ndarray | None
    methods: Names
    reductions: Names
    energies: Names
    out: str | PathLike | None
    overwrite: bool


class LoggedComparison(SpectralComparison):
    run_id: str


def compare(bins: Source | np.ndarray | Bins, truth: Mask, **options: Unpack[ComparisonKeywords]) -> LoggedComparison:
    """`fewseg.spectral.compare`, with its scores logged as an MLflow run.

    The store may be a team's, so it gets no file names and no picture of the image.

    Args:
        bins: One file a bin, a folder of them, one stack, an array or `Bins`.
        truth: The mask to score against.
        **options: The other arguments of `fewseg.spectral.compare`.

    Returns:
        A row for each combination, best first, and the run's id.

    Example:
        >>> from fewseg.platform import results, spectral_runs
        >>> result = spectral_runs.compare("counts.npy", "mask.npy", air="air.npy", methods="kmeans", energies="se")
        >>> results.get_run(result["run_id"])["kind"]
        'spectral'
    """
    params = {key: value for key, value in options.items() if key in SpectralSettings.model_fields}
    run = tracker.start("spectral", "spectral comparison", params=params)
    try:
        result = comparison.compare(bins, truth, **options)
    except BaseException:
        run.close("FAILED")
        run.discard()
        raise
    with run:
        rows, best = result["rows"], result["best"]
        run.log_params({"best": {key: best[key] for key in ("method", "reduce", "energy")}})
        scores = {f"v_measure/{row['method']}/{row['reduce']}/{row['energy']}": row["v_measure"] for row in rows}
        run.log_metrics(0, scores | {key: best[key] for key in ("v_measure", "homogeneity", "completeness")})
        run.log_bytes(comparison.TABLE, csv_text(rows).encode())
        for name, figure in plots.score_charts(rows).items():
            figure.savefig(picture := io.BytesIO())
            run.log_bytes(name, picture.getvalue())
    return {**result, "run_id": run.id}
