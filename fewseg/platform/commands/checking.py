"""`check`, for a folder or an s3:// prefix."""

from pathlib import Path
from typing import Any

from fewseg.platform import s3
from fewseg.trainers import data_check


def check(data: str | Path, **options: Any) -> dict[str, Any]:
    """Report on a data set as `train` would see it. `options` and the result are those of `data_check.check`."""
    return data_check.check(s3.local(data) if s3.is_s3(data) else data, **options)
