import pytest

from fewseg.imaging.phantom import write_phantom
from fewseg.trainers import graph_check
from fewseg.trainers.engine import loop
from fewseg.trainers.engine.graph import Runner

TINY = {"device": "cpu", "precision": "fp32", "plan.patch": [16, 16], "batch": 2, "network.width": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("check") / "data", cases=4, labelled=3, shape=(4, 24, 24))


class StaleOnceUnlabelled(Runner):
    """As a graph that had baked in its random numbers would be."""

    def __call__(self, with_unlabelled):
        if with_unlabelled:
            self.runtime.generator.manual_seed(0)
        super().__call__(with_unlabelled)


def test_a_faithful_step_passes_and_a_stale_one_does_not(data, monkeypatch):
    monkeypatch.setattr(loop, "Runner", StaleOnceUnlabelled)
    faithful, stale = graph_check.compare_steps(data, TINY, seconds=0)
    assert (faithful.with_unlabelled, faithful.difference) == (False, 0)
    assert stale.with_unlabelled and stale.difference > 3 * graph_check.TOLERANCE
