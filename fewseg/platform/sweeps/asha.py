"""ASHA that leaves a trial alone until its warm-up is over.

Plain ASHA would set a trial whose unlabelled terms have barely begun against one that has had them in full, and so
select for short warm-ups.
"""

import math
from collections.abc import Sequence
from statistics import median

from fewseg.trainers.methods import method_class
from fewseg.trainers.spec import JobSpec

# In % of a trial. Earlier, the trials of a search over the unlabelled terms have not begun to differ.
RUNGS = (40, 60, 80)


def rung_at(spec: JobSpec, step: int) -> int | None:
    """The rung of the validation at `step`, if it is the first to reach one."""
    count = spec.scoring.validations
    for rung in reversed(RUNGS):
        if step == math.ceil(spec.steps * math.ceil(rung * count / 100) / count) < spec.steps:
            return rung
    return None


def is_warm(spec: JobSpec, step: int, weight: float, unlabelled: bool = True) -> bool:
    """Whether a trial has no more warm-up to come, given the `weight` of its unlabelled terms in its latest step."""
    warmup = spec.warmup
    if not (unlabelled and method_class(spec.method.name).uses_unlabelled):
        return True
    if weight:
        return weight >= warmup.peak * (1 - 1e-6)  # it was rounded to 32 bits
    # The terms wait for the teacher to fit the labels. One that has not by the time they were due is no excuse.
    length = 0 if warmup.shape == "constant" else warmup.length
    return (step - 1) / spec.steps >= warmup.start + length * (1 - warmup.start)


def survives(dice: float, rivals: Sequence[float]) -> bool:
    """The better half goes on, of the trials that have been judged at this rung so far."""
    return not rivals or dice >= median(rivals)
