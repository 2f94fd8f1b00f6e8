"""Clocks shared by the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The shortest wall time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def python(*args: object, env: dict[str, str] | None = None) -> tuple[float, float]:
    """Run `python ARGS` afresh; its wall time in seconds and its peak resident memory in GB."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, args)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | (env or {}))
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
