"""What the MLflow model does with its input, loaded in Python or behind `mlflow models serve`.

Stored models import `answer` from this module by name, so neither may move.
"""

import base64
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fewseg.console import warn
from fewseg.errors import FewsegError
from fewseg.trainers.inference.in_memory import label_image
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.predict import predict

# Formats that cannot point at other files: a caller must not make the server read its own disk.
SELF_CONTAINED = (".nii", ".nii.gz", ".dcm", ".png", ".jpg", ".jpeg", ".tif", ".tiff")


def answer(model: Model, request: Any) -> np.ndarray | dict[str, str]:
    """Label values for an array or {"image", "spacing"}; for {"name", "content"} in base64, a file in the same form.

    A scan that cannot be of the training scans' kind is refused, unless the request has "force": true.
    """
    fields = request if isinstance(request, Mapping) else {"image": request}
    force = np.array_equal(fields.get("force", False), True)  # MLflow may have made it an array
    if {"name", "content"} <= fields.keys():
        return _for_file(model, Path(str(fields["name"])).name, base64.b64decode(str(fields["content"])), force)
    return _for_array(model, np.asarray(fields.get("image")), fields.get("spacing"), force)


def _for_array(model: Model, image: np.ndarray, spacing: Any, force: bool) -> np.ndarray:
    if image.dtype.kind not in "biuf" or image.ndim < 2:
        first = f"{model.plan.channels} channels, " * (model.plan.channels > 1)
        raise FewsegError(
            f'Give numbers shaped ({first}z, y, x) or ({first}y, x), alone or as {{"image": ..., "spacing": ...}}; '
            f'or a file as {{"name": ..., "content": BASE64}}. Got {image.dtype} of shape {image.shape}.'
        )
    return label_image(model, image, spacing, may_guess=True, force=force)  # a bare array is a documented request


def _for_file(model: Model, name: str, content: bytes, force: bool) -> dict[str, str]:
    if not name.lower().endswith(SELF_CONTAINED):
        raise FewsegError(f"Cannot take {name!r}. Send one of: {', '.join(SELF_CONTAINED)}.")
    with tempfile.TemporaryDirectory() as folder:
        scan = Path(folder, "in", name)
        scan.parent.mkdir()
        scan.write_bytes(content)
        result = predict(model, [scan], Path(folder, "out"), force=force)
        if result["failed"]:
            raise FewsegError(result["failed"][0]["error"].replace("add --force", 'send "force": true'))
        for flag in result["cases"][0]["flags"]:
            warn(flag)
        labels = Path(result["outputs"][0])
        return {"name": labels.name, "content": base64.b64encode(labels.read_bytes()).decode()}
