"""`suggest`, with any MODEL or none, for a data set on disk or in S3."""

import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.files import home, local_output, require_paths
from fewseg.imaging.data.dataset import Dataset, DataSettings, open_dataset
from fewseg.platform import s3
from fewseg.settings import merged, validated
from fewseg.trainers.presets import stated
from fewseg.trainers.suggestion.cold_start import suggest_without_model
from fewseg.trainers.suggestion.results import Suggestions


def _data_settings(
    config: str | Path | None, settings: Mapping[str, Any] | None, labelled: int | None
) -> dict[str, Any]:
    """What the user has set. A file may be the one that trains, so its other sections are passed over."""
    if others := merged(settings or {}).keys() - {"data"}:
        raise FewsegError(f"--set {min(others)}: suggest takes only data.* settings, such as data.keep_odd=true.")
    given = stated(config, settings, labelled=labelled).get("data") or {}
    return validated(DataSettings, given).model_dump(exclude_unset=True)


def _open(data: str | Path, trained: Mapping[str, Any], given: Mapping[str, Any]) -> tuple[Dataset, bool]:
    """The data set with all its odd scans, which are to be reported; and whether it is mixed on purpose."""
    path, settings = s3.local(data), validated(DataSettings, {**trained, "labelled": None, **given})

    def hiding(labelled: int | None) -> Dataset:
        whole = settings.model_copy(update={"labelled": labelled, "keep_odd": True})
        return open_dataset(path, whole, place=str(data), needs_labels=False)

    dataset = hiding(settings.labelled)
    if not dataset.unlabelled and settings.labelled is None and (labelled := trained.get("labelled")):
        say(f"Every scan has a label, so those that the model's run hid (--labelled {labelled}) are the candidates.")
        dataset = hiding(labelled)
    # Training would stop at these, but a faulty label does no harm here.
    for problem in dataset.problems:
        warn(problem)
    return dataset, settings.keep_odd


def suggest(
    model: str | Path | None = None,
    data: str | Path | int | None = None,
    count: int | None = None,
    *,
    out: str | Path | None = None,
    labelled: int | None = None,
    slices: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Suggestions:
    """Name the unlabelled scans most worth labelling next, and the slices to draw in each.

    As on the command line, the model may be left out: `suggest(data, count)` picks typical and varied scans, and needs
    no label. `suggest(model, data, count)` picks those that the model doubts, and writes model-labelled drafts of them
    to correct. The data is then read with the settings that trained the model. Held-out scans are never suggested.

    Args:
        model: Anything that `load_model` takes.
        data: The data set, or just a folder of scans; on disk or under an s3:// prefix.
        count: How many scans to name.
        out: With a model, a new folder for the drafts. By default one under `FEWSEG_HOME`.
        labelled: Take only this many patients as labelled, so that the others are candidates too.
        slices: How many slices to name in each volume. By default one in five, but from 3 to 10.
        config: A YAML or JSON file of settings, of which `data.*` count.
        settings: Single `data.*` settings, such as `{"data.keep_odd": True}`. They win over the file and the model.

    Returns:
        The scans, the most useful first, and those that do not seem to belong in the set.

    Example:
        >>> first = fewseg.suggest("scans", count=2)["cases"][0]
        >>> first["plane"], len(first["slices"])
        ('axial', 3)
        >>> result = fewseg.suggest("model", "scans", 2, out="drafts")
        >>> len(result["cases"]), result["candidates"]
        (2, 3)
    """
    if isinstance(data, int):
        data, count = None, data
    if data is None:
        model, data = None, model
    require_paths(data=data, out=out)
    if data is None or count is None:
        raise FewsegError('Give a data set and a count, as in fewseg.suggest("scans", count=5).')
    if slices is not None and slices < 1:
        raise FewsegError(f"--slices is {slices}. Ask for one or more.")
    given = _data_settings(config, settings, labelled)
    if model is None:
        if out:
            raise FewsegError("--out is for a model's drafts, and no model is given. Leave it out, or name a MODEL.")
        dataset, mixed = _open(data, {}, given)
        return suggest_without_model(dataset, count, slices, mixed)

    from fewseg.platform.registry.models import load_model  # these load torch
    from fewseg.trainers.suggestion.drafts import suggest_with_model

    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    folder, loaded = local_output(out) if out else home() / "drafts" / name, load_model(model)
    dataset, mixed = _open(data, loaded.job.get("data", {}), given)
    return suggest_with_model(loaded, dataset, count, slices, mixed, folder)
