from typing import Annotated

import typer

from fewseg.cli._app import Json, app, emit


@app.command()
def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, a run's name or id, or a URI.")],
    format: Annotated[str, typer.Option(metavar="onnx|monai", help="An ONNX file, or a MONAI bundle's folder.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="The file or folder to make; it must not exist.")],
    as_json: Json = False,
) -> None:
    """Write a model in a form that runs without fewseg."""
    from shlex import quote

    from fewseg.platform.commands import exporting

    result = exporting.export(model, format, out)
    script, path = quote(result["script"]), quote(result["out"])
    uses = {
        "onnx": f"python {script} {path} SCAN.nii.gz LABELS.nii.gz",
        "monai": f"python -m monai.bundle run --config_file {path}/configs/inference.json "
        "--dataset_dir SCANS --output_dir OUT",
    }
    emit(result, as_json, f"Wrote {result['out']}. To label scans with it:\n  {uses[result['format']]}")
