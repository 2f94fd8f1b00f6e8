from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any

import typer
from rich.console import RenderableType

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit


@app.command()
def train(
    data: options.Data,
    name: Annotated[str | None, typer.Option(help="What to call the run; commands take it for its id.")] = None,
    method: options.Method = None,
    network: options.Network = None,
    preset: options.Preset = None,
    labelled: options.Labelled = None,
    folds: options.Folds = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    seed: options.Seed = None,
    workers: options.Workers = None,
    config: options.Config = None,
    assignments: options.Set = None,
    parallel: options.Parallel = None,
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
            name=name,
            method=method,
            network=network,
            preset=preset,
            labelled=labelled,
            folds=folds,
            steps=steps,
            minutes=minutes,
            seed=seed,
            workers=workers,
            config=config,
            settings=parse_assignments(assignments or ()),
            parallel=parallel,
            address=address,
            detach=detach,
        )
    emit(result, as_json, *closing_view(result, data))


def closing_view(result: Mapping[str, Any], data: str = "DATA") -> list[RenderableType]:
    if "model" not in result:
        return [options.detached_view(result)]
    import shlex
    from datetime import timedelta

    advice = (
        "To score every labelled patient, and then learn from them all, repeat this with folds:\n"
        f"       fewseg train {shlex.quote(data)} --folds {result['advised_folds']}"
    )
    return [
        *_scores_view(result),
        *[advice] * bool(result["advised_folds"]),
        *(f"Warning: {warning}" for warning in result["warnings"]),
        f"\nRun {result['run_id']}: {result['steps']} steps in {timedelta(seconds=round(result['seconds']))}.",
        f"Model: {result['model']}",
        f"Next:  fewseg predict {shlex.quote(result['model'])} SCANS --out predictions",
        *["       (with --ensemble, the folds label together: slower, and often better)"]
        * bool(result.get("cross_validation")),
        "       fewseg ui",
    ]


def _scores_view(result: Mapping[str, Any]) -> list[RenderableType]:
    from fewseg.imaging.metrics.evaluation import scores_view

    views = {part: scores_view(result[part], part.capitalize()) for part in ("validation", "test") if result[part]}
    if not (folded := result["cross_validation"]):
        return [*chain(*views.values()), result["basis"]]
    if result["validation"]["cases"][0]["case"] in {case["case"] for case in folded["cases"]}:
        del views["validation"]  # nobody was held out, so those are the model's own training cases
    dice = "Marked Dice" if folded.get("partial") else "Dice"
    interval = ", 95% interval over patients {:.3f} to {:.3f}".format(*folded["interval"]) if folded["interval"] else ""
    return [
        *chain(*views.values()),
        *scores_view(folded, f"Cross-validation, {len(folded['folds'])} folds"),
        f"{dice} {folded['mean']['dice']:.3f}{interval}.",
        f"{folded['basis']} The model below has learnt from them all.",
    ]
