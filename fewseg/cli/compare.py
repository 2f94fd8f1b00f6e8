from collections.abc import Mapping
from typing import Annotated, Any

import typer
from rich.console import Console, RenderableType

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit
from fewseg.console import table

Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--methods",
        "--method",
        metavar="A,B",
        help="Methods to set beside supervised. Settings in square brackets after a name make a variant.",
    ),
]
Networks = Annotated[list[str] | None, typer.Option("--networks", "--network", metavar="A,B", help="Architectures.")]
Counts = Annotated[list[str] | None, typer.Option(metavar="N,M", help="Numbers of labelled patients, or 'all'.")]


@app.command()
def compare(
    data: options.Data,
    methods: Methods = None,
    networks: Networks = None,
    labelled: Counts = None,
    seeds: Annotated[int, typer.Option(help="Runs of each recipe, with seeds counting up from --seed.")] = 3,
    folds: options.Folds = None,
    preset: options.Preset = None,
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
    """Train several methods on the same labels, and see what each gains from the unlabelled scans."""
    from fewseg.platform.sweeps import comparison
    from fewseg.settings import parse_assignments

    with options.interruptible():
        result = comparison.compare(
            data,
            methods=methods,
            networks=networks,
            labelled=labelled,
            seeds=seeds,
            folds=folds,
            preset=preset,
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
    emit(result, as_json, *comparison_view(result))
    if result.get("failed"):
        raise typer.Exit(1)


def comparison_view(result: Mapping[str, Any]) -> list[RenderableType]:
    if "rows" not in result:
        return [options.detached_view(result)]
    from fewseg.platform.tracking import leaderboard, reports

    view: list[RenderableType] = []
    for board in leaderboard.boards(result["rows"]):
        view.append(f"\n{reports.title(board)}")
        brief, keys = reports.abbreviated(board)
        for header, *lines in reports.grids(brief, Console().width):
            grid = table(header, lines)
            for column in grid.columns:
                column.overflow = "fold"  # variants differ in their last letters
            view.append(grid)
        view += [reports.legend(board), *keys, *reports.notes(board)]
    view += [f"Failed: {failure['name']}. {failure['error']}" for failure in result["failed"]]
    return [*view, f"\n{result['trained']} trained, {result['reused']} reused.", *result["files"]]
