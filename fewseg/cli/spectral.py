"""`fewseg spectral segment` and `fewseg spectral compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fewseg.cli._app import Json, app, emit
from fewseg.console import say, table

spectral = typer.Typer(no_args_is_help=True, help="Segment spectral X-ray images into materials, without labels.")
app.add_typer(spectral, name="spectral")

Files = Annotated[list[Path], typer.Argument(metavar="BINS...", help="One file a bin, a folder of them, or one stack.")]
Air = Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="The air scan, if the bins are counts.")]
Clusters = Annotated[int | None, typer.Option(help="The number of clusters, if it is known.")]
Variable = Annotated[str | None, typer.Option(help="The array to read from a file that holds several.")]
BinAxis = Annotated[str | None, typer.Option(help="The axis of a stack that holds the bins: first, last, none or 0-3.")]
Shape = Annotated[str | None, typer.Option(help="ROWS,COLUMNS, if the file is a table of pixels by bins.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any other setting, such as crop=2.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in the output folder.")]


class _WithAirFiles(TyperCommand):
    """Lets --air take every file up to the next option, as a shell pattern gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            spread += ["--air", word] if spread[-2:-1] == ["--air"] and not word.startswith("-") else [word]
        return super().parse_args(ctx, spread)


def _settings(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    from fewseg.settings import parse_assignments, validated
    from fewseg.spectral.settings import SpectralSettings

    given = parse_assignments(assignments or []) | {key: value for key, value in options.items() if value is not None}
    validated(SpectralSettings, given)  # so that no key can pass for an argument of the function
    return given


def _rounded(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"


@spectral.command(cls=_WithAirFiles)
def segment(
    bins: Files,
    out: Annotated[Path, typer.Option(help="The folder for the labels, picture, tables and model.")],
    air: Air = None,
    method: Annotated[
        str | None,
        typer.Option(
            help="potts (default), kmeans, meanshift, spectral, ward, hdbscan, gmm, birch, bgmm, ibgmm, otsu."
        ),
    ] = None,
    reduce: Annotated[str | None, typer.Option(help="pca, ica, nmf or none.")] = None,
    energy: Annotated[str | None, typer.Option(help="se, de or me (default): single, dual or multi energy.")] = None,
    clusters: Clusters = None,
    truth: Annotated[Path | None, typer.Option(help="A mask to score against.")] = None,
    edges: Annotated[
        str | None, typer.Option(help="Bin edges in keV, such as 20,33,50,120, to name materials.")
    ] = None,
    seeds: Annotated[
        Path | None, typer.Option(help="A mask with a few pixels of each material marked 1, 2, ...")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="Apply the model.npz of an earlier run instead of fitting.")
    ] = None,
    variable: Variable = None,
    bin_axis: BinAxis = None,
    shape: Shape = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Find the materials in a spectral image."""
    from fewseg.spectral.segmentation import segment

    options = {"method": method, "reduce": reduce, "energy": energy, "clusters": clusters, "edges": edges}
    settings = _settings(assignments, variable=variable, bin_axis=bin_axis, shape=shape, **options)
    result = segment(bins, out, air=air, truth=truth, seeds=seeds, model=model, overwrite=overwrite, **settings)
    for note in result["notes"]:
        say(note)
    rows = [
        (row["cluster"], f"{row['pixels']:,}", f"{row['share']:.1%}", _rounded(row["confidence"]), row["material"])
        for row in result["table"]
    ]
    columns = ["Cluster", "Pixels", "Share", "Confidence"] + ["Material"] * bool(result["settings"]["edges"])
    lines = [f"{result['bins']} bins of {' x '.join(map(str, result['shape']))} pixels"]
    lines += [f"V-measure {result['v_measure']:.3f}"] if truth else []
    emit(result, as_json, table(columns, (row[: len(columns)] for row in rows)), *lines, f"Results are in {out}")


@spectral.command(cls=_WithAirFiles)
def compare(
    bins: Files,
    truth: Annotated[Path, typer.Option(help="The mask to score against.")],
    air: Air = None,
    methods: Annotated[str | None, typer.Option(help="Such as potts,bgmm. By default all.")] = None,
    reductions: Annotated[str | None, typer.Option(help="Such as pca,none. By default all.")] = None,
    energies: Annotated[str | None, typer.Option(help="Such as se,me. By default all.")] = None,
    clusters: Clusters = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the table and the plots.")] = None,
    variable: Variable = None,
    bin_axis: BinAxis = None,
    shape: Shape = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score methods x reductions x energies against a mask, and log the scores to MLflow."""
    from fewseg.platform.spectral_runs import compare

    settings = _settings(assignments, clusters=clusters, variable=variable, bin_axis=bin_axis, shape=shape)
    choices: dict[str, Any] = {"methods": methods, "reductions": reductions, "energies": energies}
    result = compare(bins, truth, air=air, out=out, overwrite=overwrite, **choices, **settings)
    rows = []
    for row in result["rows"]:
        scores = row["homogeneity"], row["completeness"], row["v_measure"]
        rows.append([row["method"], row["reduce"], row["energy"], row["clusters"], *map(_rounded, scores)])
    for error in dict.fromkeys(row["error"] for row in result["rows"] if row["error"]):
        say(error)
    columns = ["Method", "Reduction", "Energy", "Clusters", "Homog.", "Compl.", "V-measure"]
    emit(result, as_json, table(columns, rows), f"MLflow run {result['run_id']}", *result["files"])
