"""Which code made a run, and the keys by which a run or a search is found again."""

import hashlib
import inspect
import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fewseg

if TYPE_CHECKING:
    from fewseg.trainers.spec import JobSpec

_PACKAGE = Path(fewseg.__file__).parent
# The packages that decide a training's result.
_TRAINING = ("imaging", "trainers")


def run_key(spec: Mapping[str, Any], fingerprint: str, code: str) -> str:
    """Equal for runs of the same settings (`spec.model_dump(mode="json")`), data and `training_code`."""
    settings = {key: value for key, value in spec.items() if key not in ("source", "checkpoint_minutes")}
    return key_of(fewseg.__version__, code, fingerprint, settings)


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def training_code(spec: "JobSpec") -> str:
    """A hash of fewseg's training code and, each after a "+", of the user's own network and method."""
    from fewseg.trainers.methods import method_class
    from fewseg.trainers.networks import network_builder

    parts = network_builder(spec.network.name), method_class(spec.method.name)  # a baseline shares all but the last
    own = ([_source(kind) for kind in getattr(part, "__mro__", ()) if not _is_library(kind)] for part in parts)
    ours = _hash_of(*(_PACKAGE / name for name in _TRAINING))
    return "+".join([ours, *(key_of(sources)[:16] for sources in own if sources)])


def resumed_code(earlier: str | None, code: str) -> str:
    """A run that other code began is the work of neither."""
    return code if earlier == code else key_of(earlier, code)[:16]


@cache
def code_version() -> dict[str, str]:
    """The release, a hash of the source as it is now, and the commit if the source is a checkout."""
    version = {"version": fewseg.__version__, "code": _hash_of(_PACKAGE)}
    if (_PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=_PACKAGE, capture_output=True, check=True)
            version["commit"] = head.stdout.decode().strip()
    return version


@cache
def _hash_of(*folders: Path) -> str:
    files = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def _is_library(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("fewseg", "torch", "monai", "abc", "builtins", "typing")


@cache
def _source(kind: type) -> str:
    """The module of a class, for the helpers in it. Of a script, only the class: it also holds the call to fewseg."""
    module = inspect.getmodule(kind)
    with suppress(OSError, TypeError):
        return kind.__qualname__ + inspect.getsource(module if module and module.__name__ != "__main__" else kind)
    with suppress(OSError, TypeError):  # a notebook keeps the source of functions only
        return "\n".join(_members(kind))
    return f"{os.getpid()} {id(kind)}"  # nothing is known of it, so it equals only itself


def _members(kind: type) -> Iterable[str]:
    for name, value in vars(kind).items():
        function = getattr(value, "__func__", None) or getattr(value, "fget", value)
        if inspect.isfunction(function):
            yield inspect.getsource(function)
        elif isinstance(value, str | int | float | tuple):
            yield f"{name} = {value!r}"
