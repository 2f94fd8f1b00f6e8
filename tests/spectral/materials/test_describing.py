import numpy as np
import pytest
import xraydb
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import homogeneity_completeness_v_measure

from fewseg.spectral.baselines.boxes import find_boxes
from fewseg.spectral.materials.matching import match
from fewseg.spectral.scores import scores

EDGES = np.array([21, 26, 33, 37, 42, 47, 50, 57, 70, 81, 100])
MAPS = arrays(np.int16, (5, 6), elements=st.integers(0, 3))


def spectrum(formula, density):
    energies = np.linspace(EDGES[:-1], EDGES[1:], 20) * 1000
    return xraydb.material_mu(formula, energies.ravel(), density).reshape(energies.shape).mean(0)


@given(MAPS, MAPS)
def test_scores_are_scikit_learns(truth, labels):
    expected = homogeneity_completeness_v_measure(truth.ravel(), labels.ravel())
    assert list(scores(truth, labels).values()) == pytest.approx(expected, abs=1e-9)


def test_unclassified_and_ignored_pixels_are_not_scored():
    truth, labels = np.array([[0, 0, 1, 1, 9, 9]]), np.array([[0, -1, 1, 1, 0, 1]])
    assert scores(truth, labels, ignore=9)["v_measure"] == pytest.approx(1)
    assert scores(truth, labels)["v_measure"] < 0.7


def test_boxes_fill_holes_and_pass_over_specks():
    labels = np.zeros((50, 60), np.int16)
    labels[5:35, 10:40] = 1
    labels[9:31, 14:36] = 0
    labels[18:22, 23:27] = labels[45, 55] = 1
    assert find_boxes(labels, [1]) == [{"cluster": 1, "start": [5, 10], "stop": [35, 40], "pixels": 416 + 16}]


@pytest.mark.parametrize(("name", "symbol"), [("iodine", "I"), ("barium", "Ba"), ("gadolinium", "Gd"), ("gold", "Au")])
def test_agents_in_water_are_named_in_any_unit(name, symbol):
    assert match(0.1 * (spectrum("H2O", 1) + spectrum(symbol, 0.02)), EDGES)["material"] == name


def test_plain_materials_are_named():
    assert match(spectrum("H2O", 1), EDGES)["material"] == "water"
    assert match(spectrum("C2F4", 2.2) - spectrum("C5H8O2", 1.18), EDGES, host="PMMA")["material"] == "PTFE"


def test_what_fits_nothing_or_anything_is_unknown():
    assert match(np.arange(1.0, 11), EDGES)["material"] == "unknown"
    assert match(spectrum("H2O", 1), EDGES, noise=1)["material"] == "unknown"
    assert match(np.array([2.0, 1]), [20, 50, 100])["material"] == "unknown"
