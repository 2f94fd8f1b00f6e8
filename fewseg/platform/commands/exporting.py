"""`export`, for any MODEL."""

from pathlib import Path

from fewseg.files import local_output
from fewseg.platform.registry.models import load_model
from fewseg.trainers.export.convert import Export, export_model


def export(model: str | Path, format: str, out: str | Path) -> Export:
    """Write a model in a form that runs without fewseg.

    Args:
        model: Anything that `load_model` takes.
        format: "onnx" for an ONNX file with a script beside it, or "monai" for a MONAI bundle's folder.
        out: The file or folder to make. It must not exist.

    Returns:
        Where the model is, and the script that labels scans with it.

    Example:
        >>> fewseg.export("model", "monai", "bundle")["script"]
        'bundle/scripts/segment.py'
    """
    return export_model(load_model(model, "cpu"), format.lower(), local_output(out))
