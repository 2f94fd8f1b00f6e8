"""Ctrl-C, SIGTERM and a closed terminal as a request to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fewseg.errors import FewsegError

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupted(FewsegError):
    """The run was asked to stop, and did."""


@dataclass
class StopRequest:
    made: bool = False
    worth_saving: bool = False
    """Until this is set, and at a second Ctrl-C, a signal raises KeyboardInterrupt at once."""


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()

    def handle(number: int, frame: object) -> None:
        impatient = request.made and number == signal.SIGINT
        request.made = True
        if impatient or not request.worth_saving:
            raise KeyboardInterrupt

    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
    # Under nohup a closed terminal is no request to stop.
    numbers = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def shielding_children() -> Iterator[None]:
    """Processes that start in this block, and theirs, never get these signals: a stopping run needs them to save.

    A terminal signals a whole process group, and SLURM every process of a job.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
