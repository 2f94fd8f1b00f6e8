"""How the loop tells the outside world what happens."""

from pathlib import Path
from typing import Any

Facts = dict[str, Any]
"""What a run rests on and how it executes: its split, classes, plan and runtime."""


class Stopped(Exception):
    """The run was asked to stop, and has saved a checkpoint."""

    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step


class Reporter:
    """Called on every worker at the same steps. This one reports nothing."""

    def started(self, facts: Facts) -> None:
        """Before the first step: the facts, the "step" it starts from and, for a long run, the "expected_seconds"."""

    def stepped(self, step: int) -> None:
        """After every step, so it must be cheap."""

    def metrics(self, step: int, values: dict[str, float]) -> None:
        """Losses and throughput every few dozen steps; on some of those steps validation scores too."""

    def checkpointed(self, step: int, path: Path) -> None:
        """The first worker has written `path`."""

    def picture(self, path: Path) -> None:
        """The first worker has drawn `path`."""

    def should_save(self) -> bool:
        """Whether to write a checkpoint now, before one is due."""
        return False

    def should_stop(self) -> bool:
        return False
