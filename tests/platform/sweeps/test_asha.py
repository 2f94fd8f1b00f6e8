import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewseg.platform.sweeps.asha import is_warm, rung_at, survives
from fewseg.trainers.spec import resolve_spec


def spec_with(method="pict", steps=100, validations=5, **warmup):
    settings = {"scoring.validations": validations, "warmup": {"start": 0.2, "shape": "linear"} | warmup}
    return resolve_spec("data", method=method, steps=steps, settings=settings)


@given(st.lists(st.floats(0, 1, width=16), max_size=12))
def test_the_rule_is_that_of_rays_asha(scores):
    from ray.tune.schedulers import ASHAScheduler

    asha = ASHAScheduler("rung", "dice", "max", max_t=2, grace_period=1, reduction_factor=2)
    for number, dice in enumerate(scores):
        trial = SimpleNamespace(trial_id=number)
        asha.on_trial_add(None, trial)
        theirs = asha.on_trial_result(None, trial, {"rung": 1, "dice": dice}) == asha.CONTINUE
        assert survives(dice, scores[:number]) == theirs


@pytest.mark.parametrize(
    ("steps", "validations", "rungs"),
    [(100, 20, {40: 40, 60: 60, 80: 80}), (33, 5, {14: 40, 20: 60, 27: 80}), (10, 3, {7: 60}), (10, 1, {})],
)
def test_rungs_fall_on_validations_before_the_end(steps, validations, rungs):
    spec = spec_with(steps=steps, validations=validations)
    validated = {math.ceil(steps * number / validations) for number in range(1, validations + 1)}
    assert {step: rung for step in validated if (rung := rung_at(spec, step))} == rungs


@pytest.mark.parametrize("shape", ["gaussian", "linear", "cosine"])
def test_a_trial_is_not_judged_while_its_weight_still_rises(shape):
    spec = spec_with(shape=shape, length=0.5, peak=0.1)
    weights = {step: spec.warmup.weight_at(step - 21, 80) if step > 20 else 0 for step in (10, 40, 60, 61, 80)}
    assert [step for step, weight in weights.items() if is_warm(spec, step, weight)] == [61, 80]


def test_a_trial_that_never_fits_its_labels_is_judged_all_the_same():
    assert [is_warm(spec_with(length=0.5), step, 0) for step in (40, 80)] == [False, True]
    assert is_warm(spec_with("supervised", length=1), 40, 0)
    assert is_warm(spec_with(length=1), 40, 0, unlabelled=False)
