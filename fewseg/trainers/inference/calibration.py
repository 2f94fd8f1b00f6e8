"""From a class's signal to its estimated Dice: a power, which held-out cases move from 1 as far as they can tell."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fewseg.files import atomic
from fewseg.imaging.naming import counted
from fewseg.settings import Settings

# How far the logarithm of the power differs between models, and between one model's classes; and the error of
# an estimate even with the right power. Their ratio decides how much one patient counts.
_BETWEEN_MODELS, _BETWEEN_CLASSES, _ERROR = 0.3, 0.25, 0.1
_FREEDOM = 3


class Pair(NamedTuple):
    """One class that was found in one held-out case."""

    patient: str
    """A pseudonym."""
    column: int
    """The class, counting the foreground classes from 0."""
    signal: float
    dice: float


class Calibration(Settings):
    powers: tuple[float, ...] = ()
    """For each foreground class; none before calibration."""
    pairs: tuple[Pair, ...] = ()
    """What it was fitted to, so that the pairs of several models can be pooled."""

    @classmethod
    def fit(cls, pairs: Sequence[Pair], classes: int) -> Self:
        """Errors follow Student's t, so that one case which is sure and wrong does not drag the rest down.

        A patient counts once for each class, however many scans they have.
        """
        if not pairs:
            return cls()
        from scipy.optimize import minimize

        _, columns, signals, dice = map(np.array, zip(*pairs, strict=True))
        repeats = Counter(pair[:2] for pair in pairs)
        weights = np.array([1 / repeats[pair[:2]] for pair in pairs])

        def powers(steps: np.ndarray) -> np.ndarray:
            return np.exp(_BETWEEN_MODELS * steps[0] + _BETWEEN_CLASSES * steps[1:])

        def cost(steps: np.ndarray) -> float:
            errors = (signals ** powers(steps)[columns] - dice) / _ERROR
            return (_FREEDOM + 1) * weights @ np.log1p(errors**2 / _FREEDOM) + steps @ steps

        best = minimize(cost, np.zeros(1 + classes), method="L-BFGS-B", bounds=[(-8, 8)] * (1 + classes))
        return cls(powers=powers(best.x).round(3).tolist(), pairs=tuple(pairs))

    def __call__(self, signals: ArrayLike) -> np.ndarray:
        return np.array(signals, float) ** np.array(self.powers or 1)

    @property
    def basis(self) -> str:
        if not self.pairs:
            return "The estimates are not calibrated, as this model has no scores of held-out cases."
        patients = len({pair.patient for pair in self.pairs})
        return f"The estimates are calibrated on {counted(patients, 'held-out patient')}."


def calibrate_on_folds(model: Path, folds: Sequence[Path]) -> None:
    """Fit the saved `model`'s calibration anew, to its own pairs and those of its folds' models."""
    own, *others = (json.loads((folder / "model.json").read_bytes()) for folder in (model, *folds))
    pairs = dict.fromkeys(pair for record in (own, *others) for pair in Calibration(**record["calibration"]).pairs)
    own["calibration"] = Calibration.fit([*pairs], len(own["classes"]["names"]) - 1).model_dump(mode="json")
    with atomic(model / "model.json") as draft:
        draft.write_text(json.dumps(own, indent=2))
