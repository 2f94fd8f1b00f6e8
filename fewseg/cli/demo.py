from typing import Annotated

import typer

from fewseg.cli._app import Json, app, emit
from fewseg.cli._options import interruptible
from fewseg.console import table


@app.command()
def demo(
    steps: Annotated[int, typer.Option(min=1, help="Length of each training.")] = 500, as_json: Json = False
) -> None:
    """Try everything on synthetic data, in a few minutes."""
    import shutil
    import sys

    import fewseg

    with interruptible():
        result = fewseg.demo(steps)
    tests = {method: run["test"] for method, run in result["runs"].items() if run["test"]}
    first = next(iter(tests.values()))
    scores = table(
        ["Method", *(row["name"] for row in first["classes"].values()), "Mean"],
        [
            [name, *(f"{row['dice']:.3f}" for row in [*test["classes"].values(), test["mean"]])]
            for name, test in tests.items()
        ],
        f"Test Dice on {len(first['cases'])} synthetic pelvic CT scans, from {result['labelled']} labelled ones",
    )
    search, spectral = result["search"], result["spectral"]
    command = "fewseg" if shutil.which("fewseg") else f"{sys.executable} -m fewseg"
    emit(
        result,
        as_json,
        scores,
        f"Overlay:  {result['overlay']}",
        f"Search:   {len(search['trials'])} small trials; the best settings are in {search['config']}",
        f"Spectral: {spectral['clusters']} materials in a synthetic phantom, V-measure {spectral['v_measure']:.2f}; "
        f"see {spectral['overlay']}",
        f"\nOpen all of it in the dashboard and in MLflow with: {command} ui",
    )
