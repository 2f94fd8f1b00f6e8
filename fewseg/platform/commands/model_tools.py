"""What can be done with a trained model besides predicting: exporting it, and asking it what to label next."""

import time
import uuid
from pathlib import Path
from typing import Any

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.files import home
from fewseg.imaging.data.dataset import DataSettings, open_dataset
from fewseg.platform import s3
from fewseg.platform.registry.models import load_model
from fewseg.settings import validated
from fewseg.trainers.export.convert import export_model
from fewseg.trainers.inference.suggest import suggest_cases


def _local(out: str | Path) -> Path:
    if "://" in str(out):
        raise FewsegError(f"--out {out}: give a path on this machine.")
    return Path(out).expanduser()


def export(model: str | Path, format: str, out: str | Path) -> dict[str, Any]:
    """Write `model` as an ONNX file with a script beside it (`onnx`), or as a MONAI bundle's folder (`monai`)."""
    return export_model(load_model(model), format.lower(), _local(out))


def suggest(
    model: str | Path, data: str | Path, count: int, *, out: str | Path | None = None, labelled: int | None = None
) -> dict[str, Any]:
    """Name the `count` unlabelled scans most worth labelling, and write model-labelled drafts of them to `out`.

    The data is read with the settings that trained the model, so its held-out scans are not suggested.
    """
    folder = _local(out) if out else home() / "drafts" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    loaded, path = load_model(model), s3.local(data)
    trained = loaded.job.get("data", {})
    dataset = open_dataset(path, validated(DataSettings, trained | {"labelled": labelled}))
    if not dataset.unlabelled and labelled is None and (labelled := trained.get("labelled")):
        say(f"Every scan has a label, so those that the model's run hid (--labelled {labelled}) are the candidates.")
        dataset = open_dataset(path, validated(DataSettings, trained))
    # Training would stop at these, but a faulty or missing label does no harm here.
    for problem in dataset.problems:
        warn(problem)
    return suggest_cases(loaded, dataset, count, folder)
