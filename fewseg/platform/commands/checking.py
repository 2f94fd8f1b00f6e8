"""`check`, for a folder or an s3:// prefix."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewseg.files import require_paths
from fewseg.platform import s3
from fewseg.platform.registry.models import model_folder
from fewseg.trainers import data_check
from fewseg.trust import trust_typed


def check(
    data: str | Path,
    *,
    labelled: int | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
) -> data_check.DataReport:
    """Report a data set's cases, classes, split and plan, as `train` would see them.

    Args:
        data: The data set: a folder or an s3:// prefix.
        labelled: Use the labels of this many patients, and hide the rest.
        preset: "default", "quick" or "paper".
        config: A YAML or JSON file of settings.
        settings: Single settings, such as `{"plan.dims": 2}`. They win over the file.
        out: The folder for the contact sheet. By default it goes into the cache.

    Returns:
        The report. Faults in the data are listed under "problems", not raised.

    Example:
        >>> report = fewseg.check("scans")
        >>> report["labelled"], report["unlabelled"], report["classes"], report["problems"]
        (5, 3, [0, 1, 2, 3, 4], [])
    """
    require_paths(out=out)
    trust_typed(settings)
    copy = s3.local(data) if s3.is_s3(data) else None
    return data_check.check(
        data,
        labelled=labelled,
        preset=preset,
        config=config,
        settings=settings,
        out=out,
        copy=copy,
        find_model=model_folder,
    )
