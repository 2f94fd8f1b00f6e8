"""`suggest`, for any MODEL and a data set on disk or in S3."""

import time
import uuid
from pathlib import Path

from fewseg.console import say, warn
from fewseg.files import home, local_output, require_paths
from fewseg.imaging.data.dataset import DataSettings, open_dataset
from fewseg.platform import s3
from fewseg.platform.registry.models import load_model
from fewseg.settings import validated
from fewseg.trainers.inference.suggest import Suggestions, suggest_cases


def suggest(
    model: str | Path, data: str | Path, count: int, *, out: str | Path | None = None, labelled: int | None = None
) -> Suggestions:
    """Name the unlabelled scans most worth labelling next, and write model-labelled drafts of them to correct.

    The data is read with the settings that trained the model, so its held-out scans are not suggested.

    Args:
        model: Anything that `load_model` takes.
        data: The data set: a folder or an s3:// prefix.
        count: How many scans to name.
        out: A new folder for the drafts. By default one under `FEWSEG_HOME`.
        labelled: Take only this many patients as labelled, so that the others are candidates too.

    Returns:
        The scans, the most useful first, each with its draft.

    Example:
        >>> result = fewseg.suggest("model", "scans", 2, out="drafts")
        >>> len(result["cases"]), result["candidates"]
        (2, 3)
    """
    require_paths(data=data, out=out)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    folder = local_output(out) if out else home() / "drafts" / name
    loaded, path = load_model(model), s3.local(data)
    trained = loaded.job.get("data", {})
    dataset = open_dataset(path, validated(DataSettings, trained | {"labelled": labelled}), place=str(data))
    if not dataset.unlabelled and labelled is None and (labelled := trained.get("labelled")):
        say(f"Every scan has a label, so those that the model's run hid (--labelled {labelled}) are the candidates.")
        dataset = open_dataset(path, validated(DataSettings, trained), place=str(data))
    # Training would stop at these, but a faulty or missing label does no harm here.
    for problem in dataset.problems:
        warn(problem)
    return suggest_cases(loaded, dataset, count, folder)
