"""The clocks that every benchmark uses, and the row that it reports."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context
from typing import Any, Literal

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Took:
    seconds: float
    peak_gb: float | None = None  # resident memory of the largest process
    result: Any = None


@dataclass(frozen=True)
class Row:
    feature: str
    through: Literal["command", "Python", "dashboard"]
    input: str
    ours: Took
    peer: str = ""
    theirs: Took | None = None
    note: str = ""


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The shortest wall time of `repeats` calls, in this process."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def call(function: Callable[..., Any], *args: Any, **options: Any) -> Took:
    """Time one call in a process of its own, after the function's module is imported."""
    return loaded([], function, *args, **options)


def loaded(modules: list[str], function: Callable[..., Any], /, *args: Any, **options: Any) -> Took:
    """As `call`, where the `modules` that the function would import on the way are loaded too."""
    return _apart(modules, resource.RUSAGE_SELF, function, args, options)


def python(*args: object) -> Took:
    """Time `python ARGS` from its start, imports included. The result is its standard output."""
    return _apart([], resource.RUSAGE_CHILDREN, _output, ([sys.executable, *map(str, args)],), {})


def command(*args: object) -> Took:
    """Time `fewseg ARGS`."""
    return python("-m", "fewseg", *args)


def _output(arguments: list[str]) -> str:
    done = subprocess.run(arguments, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def _timed(modules: list[str], whose: int, function: Callable[..., Any], args: tuple, options: dict) -> Took:
    for module in modules:
        import_module(module)
    start = time.perf_counter()
    result = function(*args, **options)
    return Took(time.perf_counter() - start, resource.getrusage(whose).ru_maxrss * _RSS_UNIT / 1e9, result)


def _apart(*args: Any) -> Took:
    # A spawned process counts its parent's peak memory as its own. One forked from the small fork server does not.
    with ProcessPoolExecutor(1, get_context("forkserver"), _adopt, (dict(os.environ),)) as process:
        return process.submit(_timed, *args).result()


def _adopt(environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)
