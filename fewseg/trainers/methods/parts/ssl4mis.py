"""What the methods of the SSL4MIS benchmark share."""

from typing import Any

from fewseg.trainers.methods.base import Method


class Ssl4misMethod(Method):
    """Under `paper` it has the weights of the SSL4MIS benchmark: (cross-entropy + Dice) / 2, and a ramp to 0.1."""

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return {"supervised_weight": 1, "warmup.peak": 0.1} if preset == "paper" else {}
