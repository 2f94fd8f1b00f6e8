from collections.abc import Mapping
from typing import Any

from rich.console import RenderableType

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit


@app.command()
def train(
    data: options.Data,
    method: options.Method = None,
    network: options.Network = None,
    preset: options.Preset = None,
    labelled: options.Labelled = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    config: options.Config = None,
    assignments: options.Set = None,
    address: options.Address = None,
    detach: options.Detach = False,
    as_json: Json = False,
) -> None:
    """Train a model from labelled and unlabelled scans."""
    from fewseg.platform.commands import training
    from fewseg.settings import parse_assignments

    with options.interruptible():
        result = training.train(
            data,
            method=method,
            network=network,
            preset=preset,
            labelled=labelled,
            steps=steps,
            minutes=minutes,
            seed=seed,
            workers=workers,
            config=config,
            settings=parse_assignments(assignments or ()),
            address=address,
            detach=detach,
        )
    emit(result, as_json, *closing_view(result))


def closing_view(result: Mapping[str, Any]) -> list[RenderableType]:
    if "model" not in result:
        return [options.detached_view(result)]
    import shlex
    from datetime import timedelta

    from fewseg.imaging.metrics.evaluation import scores_table

    return [
        *(scores_table(result[part], part.capitalize()) for part in ("validation", "test") if result[part]),
        result["basis"],
        *(f"Warning: {warning}" for warning in result["warnings"]),
        f"\nRun {result['run_id']}: {result['steps']} steps in {timedelta(seconds=round(result['seconds']))}.",
        f"Model: {result['model']}",
        f"Next:  fewseg predict {shlex.quote(result['model'])} SCANS --out predictions",
        "       fewseg ui",
    ]
