import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewseg.trainers.inference.calibration import Calibration, Pair


def pairs(patients, power, column=0):
    return [Pair(str(n), column, s, s**power) for n, s in enumerate(np.linspace(0.8, 0.6, patients).tolist())]


def test_the_more_patients_the_further_it_moves():
    powers = [Calibration.fit(pairs(count, 3), 1).powers[0] for count in (1, 3, 100)]
    assert 1 < powers[0] < 2 < powers[1] < powers[2] == pytest.approx(3, abs=0.05)


def test_without_pairs_the_signal_stands():
    empty = Calibration.fit([], 2)
    assert empty([0.3, 0.9]).tolist() == [0.3, 0.9] and "not calibrated" in empty.basis


def test_a_patient_counts_once_however_many_scans():
    once, often = (Calibration.fit(pairs(1, 3) * scans, 1) for scans in (1, 30))
    assert (often.powers, often.basis) == (once.powers, "The estimates are calibrated on 1 held-out patient.")


def test_one_case_that_is_sure_and_wrong_moves_little():
    assert Calibration.fit([*pairs(8, 1), Pair("x", 0, 0.9, 0)], 1)([0.8]) == pytest.approx(0.8, abs=0.01)


def test_a_class_without_pairs_follows_the_others_in_part():
    seen, unseen = Calibration.fit(pairs(20, 2), 2).powers
    assert 1 < unseen < seen


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 1), st.floats(0, 1), st.floats(0, 1)), max_size=9))
def test_any_pairs_keep_order_and_range(rows):
    fitted = Calibration.fit([Pair(*row) for row in rows], 2)
    estimates = np.array([fitted([signal] * 2) for signal in (0, 0.5, 0.9, 1)])
    assert (np.diff(estimates, axis=0) > 0).all() and estimates[[0, -1]].tolist() == [[0, 0], [1, 1]]
    assert Calibration(**fitted.model_dump(mode="json")) == fitted
