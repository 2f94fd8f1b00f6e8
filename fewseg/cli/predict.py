from collections.abc import Iterator
from operator import itemgetter
from statistics import median
from typing import TYPE_CHECKING, Annotated, Literal, cast

import typer

from fewseg.cli import _options as options
from fewseg.cli._app import Json, app, emit
from fewseg.console import say, warn
from fewseg.imaging.naming import counted

if TYPE_CHECKING:
    from fewseg.trainers.inference.predict import Predictions


@app.command()
def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, a run's name or id, or a URI.")],
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Scans, folders of them, or s3:// prefixes.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or s3:// prefix; nothing in it is overwritten.")],
    tta: Annotated[bool, typer.Option(help="Average over flips.")] = True,
    clean: Annotated[bool, typer.Option(help="Drop small and doubtful pieces of classes that are one piece.")] = True,
    ensemble: Annotated[bool, typer.Option("--ensemble", help="Average the folds of `train --folds`.")] = False,
    overlap: Annotated[float | None, typer.Option(help="Least overlap of neighbouring windows, 0 to 0.9.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Also label scans unlike the training scans.")] = False,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Also write class probabilities.")] = False,
    uncertainty: Annotated[bool, typer.Option("--uncertainty", help="Also write an uncertainty map.")] = False,
    dicom_seg: Annotated[bool, typer.Option("--dicom-seg", help="For DICOM scans, also write a DICOM SEG.")] = False,
    rtstruct: Annotated[bool, typer.Option("--rtstruct", help="For DICOM scans, also write an RTSTRUCT.")] = False,
    volumes: Annotated[bool, typer.Option("--volumes", help="Also write each class's volume to volumes.csv.")] = False,
    meshes: Annotated[bool, typer.Option("--meshes", help="Also write each class's surface.")] = False,
    review: Annotated[bool, typer.Option("--review", help="Also write review.html: overlays, worst first.")] = False,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="auto takes a GPU if there is one.")] = "auto",
    address: options.Address = None,
    detach: options.Detach = False,
    as_json: Json = False,
) -> None:
    """Label scans with a trained model, and say which results to check."""
    from fewseg.platform.commands import prediction

    result = prediction.predict(
        model,
        inputs,
        out,
        ensemble=ensemble,
        device=device,
        address=address,
        detach=detach,
        tta=tta,
        clean=clean,
        overlap=overlap,
        force=force,
        probabilities=probabilities,
        uncertainty=uncertainty,
        dicom_seg=dicom_seg,
        rtstruct=rtstruct,
        volumes=volumes,
        meshes=meshes,
        review=review,
    )
    if "outputs" not in result:
        return emit(result, as_json, options.detached_view(result))
    result = cast("Predictions", result)
    failed = result["failed"]
    for case in result["cases"]:
        if case["output"] and case["flags"]:
            warn(f"{case['case']}: {' '.join(case['flags'])}")
    for failure in failed:
        named = failure["input"] in failure["error"]
        say(f"Error: {failure['error']}" if named else f"Error: {failure['input']}: {failure['error']}", "red")
    emit(result, as_json, "\n".join(_closing(result, out, review)))
    raise typer.Exit(2 if failed else 0)


def _closing(result: "Predictions", out: str, review: bool) -> Iterator[str]:
    done = [case for case in result["cases"] if case["output"]]
    extras = f", with {counted(len(result['extras']), 'more file')}," if result["extras"] else ""
    yield f"Wrote the label maps of {len(done)} of {len(result['cases'])} scans{extras} to {out}"
    if done:
        worst, middle = min(done, key=itemgetter("estimated_dice")), median(case["estimated_dice"] for case in done)
        lowest = f" (median), down to {worst['estimated_dice']:.2f} ({worst['case']})" * (len(done) > 1)
        yield f"Estimated Dice: {middle:.2f}{lowest}. {result['basis']}"
        how = f"open {result['extras'][-1]}" if review else "repeat this with --review, or run `fewseg ui`"
        yield f"Flagged: {sum(bool(case['flags']) for case in done)}. To look through them all, worst first, {how}"
