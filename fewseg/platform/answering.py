"""What the MLflow model does with its input, loaded in Python or behind `mlflow models serve`.

Stored models import `answer` from this module by name, so neither may move.
"""

import base64
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.geometry import Grid, Scan
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.predict import predict

# Formats that cannot point at other files: a caller must not make the server read its own disk.
SELF_CONTAINED = (".nii", ".nii.gz", ".dcm", ".png", ".jpg", ".jpeg", ".tif", ".tiff")


def answer(model: Model, request: Any) -> np.ndarray | dict[str, str]:
    """Label values for an array or {"image", "spacing"}; for {"name", "content"} in base64, a file in the same form."""
    fields = request if isinstance(request, Mapping) else {"image": request}
    if {"name", "content"} <= fields.keys():
        return _for_file(model, Path(str(fields["name"])).name, base64.b64decode(str(fields["content"])))
    return _for_array(model, np.asarray(fields.get("image")), fields.get("spacing"))


def _for_array(model: Model, image: np.ndarray, spacing: Any) -> np.ndarray:
    channels = model.plan.channels
    array = image[None] if channels == 1 else image
    if image.dtype.kind not in "biuf" or array.ndim not in (3, 4) or len(array) != channels or not array.size:
        first = f"{channels} channels, " * (channels > 1)
        raise FewsegError(
            f'Give numbers shaped ({first}z, y, x) or ({first}y, x), alone or as {{"image": ..., "spacing": ...}}; '
            f'or a file as {{"name": ..., "content": BASE64}}. Got {image.dtype} of shape {image.shape}.'
        )
    if not np.isfinite(array).all():
        raise FewsegError("The image holds NaN or infinite values. Replace them, or send the scan as a file.")
    shape = array.shape[1:]
    if spacing is not None:
        sizes = np.asarray(spacing, float)
        if sizes.shape != (len(shape),) or not (np.isfinite(sizes) & (sizes > 0)).all():
            raise FewsegError(f"spacing must be {len(shape)} sizes in mm, in the order of the image's axes.")
        spacing = (1.0, *sizes.tolist())[-3:]
    volume = array.reshape(channels, -1, *shape[-2:]).astype(np.float32)
    labels = model.segment(Scan(volume, Grid.plain(volume.shape[1:], spacing))).labels
    return model.classes.decode(labels).reshape(shape)


def _for_file(model: Model, name: str, content: bytes) -> dict[str, str]:
    if not name.lower().endswith(SELF_CONTAINED):
        raise FewsegError(f"Cannot take {name!r}. Send one of: {', '.join(SELF_CONTAINED)}.")
    with tempfile.TemporaryDirectory() as folder:
        scan = Path(folder, "in", name)
        scan.parent.mkdir()
        scan.write_bytes(content)
        result = predict(model, [scan], Path(folder, "out"))
        if result["failed"]:
            raise FewsegError(result["failed"][0]["error"])
        labels = Path(result["outputs"][0])
        return {"name": labels.name, "content": base64.b64encode(labels.read_bytes()).decode()}
