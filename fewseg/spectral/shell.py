"""The shell command that repeats a result."""

import shlex
from collections.abc import Sequence

from fewseg.spectral.settings import Layout, SpectralSettings

# Settings with an option of their own; the others go through --set.
OPTIONS = ("method", "reduce", "energy", "clusters", "edges", *Layout.model_fields)


def command_line(
    settings: SpectralSettings,
    bins: Sequence[object],
    *,
    air: Sequence[object] = (),
    out: object = "out",
    **files: object,
) -> str:
    """`files` may name `truth`, `seeds` and `model`."""

    def path(name: object) -> str:
        return f"./{name}" if str(name).startswith("-") else str(name)

    words = ["fewseg", "spectral", "segment", *map(path, bins), *(["--air", *map(path, air)] if air else [])]
    usual = SpectralSettings(method=settings.method).resolved().model_dump() | {"method": "potts"}
    for key, value in settings.resolved().model_dump().items():
        if value != usual[key]:
            text = ",".join(f"{number:.12g}" for number in value) if isinstance(value, tuple) else str(value)
            words += [f"--{key.replace('_', '-')}", text] if key in OPTIONS else ["--set", f"{key}={text}"]
    for key, name in (files | {"out": out}).items():
        words += [f"--{key}", path(name)] if name else []
    return shlex.join(words)
