"""A spectral comparison as an MLflow run."""

import io
from typing import Any

from fewseg.files import csv_text
from fewseg.platform.tracking import tracker
from fewseg.spectral import comparison
from fewseg.spectral.render import plots
from fewseg.spectral.settings import SpectralSettings


def compare(bins: Any, truth: Any, **options: Any) -> dict[str, Any]:
    """`fewseg.spectral.compare`, and the `run_id` under which its scores are logged.

    The store may be a team's, so it gets no file names and no picture of the image.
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
    return result | {"run_id": run.id}
