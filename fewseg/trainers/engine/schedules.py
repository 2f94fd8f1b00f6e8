"""The teacher's decay and the weight of the unlabelled terms, as functions of the step."""

import math
from typing import Literal

from pydantic import Field

from fewseg.settings import Settings

_SHORT_RUN = 2000


class EmaSettings(Settings):
    """The teacher: a moving average of the student's weights and normalisation statistics."""

    decay: float = Field(0.99, ge=0, lt=1)
    """Lowered in the first steps, so that the teacher soon forgets the random start."""
    predicts: bool = True
    """Whether the teacher, rather than the student, is validated and saved."""

    def decay_at(self, step: int) -> float:
        return min(self.decay, step / (step + 10))


class WarmupSettings(Settings):
    """When the unlabelled terms start, and how their weight then rises."""

    shape: Literal["gaussian", "linear", "cosine", "constant"] = "gaussian"
    """`gaussian` is exp(-5 (1 - x)^2)."""
    length: float = Field(0.25, gt=0, le=1)
    """Share of the remaining steps over which the weight rises."""
    peak: float = Field(1, ge=0)
    """The final weight."""
    start: float = Field(0.2, ge=0, lt=1)
    """Share of the run that uses labelled cases alone, at the least."""
    fit: float = Field(0.8, ge=0, le=1)
    """Dice that the teacher must first reach on the labelled cases. 0 starts regardless, which can collapse a run."""

    def weight_at(self, elapsed: int, remaining: int) -> float:
        """The weight `elapsed` steps after a start that left `remaining` steps."""
        x = min(1, elapsed / (self.length * remaining))
        shapes = {"gaussian": math.exp(-5 * (1 - x) ** 2), "linear": x, "cosine": (1 - math.cos(math.pi * x)) / 2}
        return self.peak * shapes.get(self.shape, 1)

    def ready(self, dice: list[float], step: int, steps: int) -> bool:
        """Whether a teacher with these per-class scores on the labelled cases may teach.

        A class that it has not learnt would be taught as background, so the worst class counts as well. Hard data may
        never reach `fit`, so from a third to two thirds of the run the bar sinks by a third. In a short run a low score
        only means that the teacher is still learning, so there the bar stays.
        """
        progress = step / max(steps, _SHORT_RUN)
        bar = self.fit * (1 - min(max(progress - 1 / 3, 0), 1 / 3))
        return bool(dice) and sum(dice) / len(dice) >= bar and min(dice) >= 0.7 * bar
