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
    truth: object = None,
    seeds: object = None,
    model: object = None,
) -> str:
    """Spell out the `fewseg spectral segment` command that repeats a result.

    Args:
        settings: The result's settings. Only those that differ from the defaults are named.
        bins: The paths of the bins.
        air: The paths of the air scan.
        out: The folder for the results.
        truth: The path of a mask to score against.
        seeds: The path of a mask of seeds.
        model: The path of a fitted model.

    Returns:
        One line, quoted for a POSIX shell.

    Example:
        >>> fewseg.spectral.command_line(fewseg.spectral.SpectralSettings(clusters=3), ["counts.npy"], air=["air.npy"])
        'fewseg spectral segment counts.npy --air air.npy --clusters 3 --out out'
    """

    def path(name: object) -> str:
        return f"./{name}" if str(name).startswith("-") else str(name)

    words = ["fewseg", "spectral", "segment", *map(path, bins), *(["--air", *map(path, air)] if air else [])]
    usual = SpectralSettings(method=settings.method).resolved().model_dump() | {"method": "potts"}
    for key, value in settings.resolved().model_dump().items():
        if value != usual[key]:
            text = ",".join(f"{number:.12g}" for number in value) if isinstance(value, tuple) else str(value)
            words += [f"--{key.replace('_', '-')}", text] if key in OPTIONS else ["--set", f"{key}={text}"]
    for key, name in {"truth": truth, "seeds": seeds, "model": model, "out": out}.items():
        words += [f"--{key}", path(name)] if name else []
    return shlex.join(words)
