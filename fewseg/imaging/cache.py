"""Small results kept as JSON in the cache. A damaged entry, or a cache that cannot be written, only costs time."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from fewseg.files import atomic


def _seal(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def read_cached(path: Path) -> Any:
    """What was cached at `path`, or None."""
    with suppress(OSError):
        seal, _, body = path.read_bytes().partition(b"\n")
        if seal == _seal(body):
            return json.loads(body)
    return None


def write_cached(path: Path, value: Any) -> None:
    body = json.dumps(value).encode()
    with suppress(OSError), atomic(path) as draft:
        draft.write_bytes(_seal(body) + b"\n" + body)
