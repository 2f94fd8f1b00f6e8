import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import RenderableType

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit
from fewseg.console import table

Space = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The settings to search; by default Beta alpha, EMA decay and the warm-up."),
]


@app.command()
def tune(
    data: options.Data,
    trials: Annotated[int, typer.Option(help="Trials in all, counting those of the same search so far.")] = 20,
    space: Space = None,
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
    parallel: options.Parallel = None,
    out: options.Out = None,
    address: options.Address = None,
    detach: options.Detach = False,
    as_json: Json = False,
) -> None:
    """Search for the settings that score best on the validation cases. Repeat the command to go on."""
    from fewseg.platform.sweeps import tuning
    from fewseg.settings import parse_assignments

    with options.interruptible():
        result = tuning.tune(
            data,
            trials=trials,
            space=space,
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
            parallel=parallel,
            out=out,
            address=address,
            detach=detach,
        )
    emit(result, as_json, *search_view(result, data))


def search_view(result: Mapping[str, Any], data: str) -> list[RenderableType]:
    if "best" not in result:
        return [options.detached_view(result)]
    from fewseg.imaging.metrics.scores import MARKED_DICE, dice_name

    dice = dice_name(result["partial"])
    best, defaults, keys = result["best"], result["trials"][0], list(result["space"])
    rows = [
        (
            t["number"],
            t["state"].lower(),
            None if t["dice"] is None else f"{t['dice']:.4f}",
            *map(t["params"].get, keys),
        )
        for t in result["trials"]
    ]
    view: list[RenderableType] = [table(("Trial", "State", dice, *(key.replace(".", ".\n") for key in keys)), rows)]
    if result["importances"]:
        view.append(table(("Setting", "Importance"), ((k, f"{v:.0%}") for k, v in result["importances"].items())))
        view += ["With so few trials, the importances are only a hint."] * (len(rows) < 30)
    against = f"; the defaults have {defaults['dice']:.4f}" if defaults["state"] == "COMPLETE" else ""
    return [
        *view,
        f"Best: trial {best['number']}, validation {dice} {best['dice']:.4f}{against if best['number'] else ''}.",
        *[MARKED_DICE] * result["partial"],
        "It was chosen on these cases, so judge it by the test cases, which no trial has seen:",
        f"  fewseg train {shlex.quote(data)} --config {shlex.quote(result['config'])}",
    ]
