import pytest

from fewseg.errors import FewsegError
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers import job
from fewseg.trainers.engine.pace import Pace
from tests.trainers.jobs import Recorder, same, tiny_spec, train

PACE = Pace(0.1, 0.2, labelling=1e-6, validation=3, closing=10, step_voxels=1000, unlabelled_voxels=10**5)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("pace") / "data", cases=6, shape=(6, 32, 32))


def test_the_parts_of_a_run_add_up(data):
    assert PACE.seconds(tiny_spec(data, steps=1000)) == pytest.approx(25 + 150 + 6 + 10)
    assert PACE.seconds(tiny_spec(data, steps=1000), done=500) == pytest.approx(100 + 3 + 10)
    assert PACE.seconds(tiny_spec(data, "relabel", steps=1000, method__rounds=4)) == pytest.approx(191.4)


def test_the_steps_fill_the_minutes(data, monkeypatch):
    monkeypatch.setattr(Pace, "measure", lambda *_, **__: PACE)
    monkeypatch.setattr(job.time, "monotonic", lambda: 0)
    assert job.steps_within(tiny_spec(data), 3.2) == 1000
    with pytest.raises(FewsegError, match=r"need about 0\.3"):
        job.steps_within(tiny_spec(data), 0.1)


@pytest.mark.parametrize("method", ["pict", "relabel"])
def test_a_forecast_is_reported_and_changes_no_weight(data, tmp_path, monkeypatch, method):
    _, expected = train(tiny_spec(data, method), tmp_path / "plain")
    monkeypatch.setattr(job, "_STEPS_WORTH_A_FORECAST", 1)
    _, weights = train(tiny_spec(data, method), tmp_path / "timed", recorder := Recorder())
    assert recorder.facts["expected_seconds"] > 0
    assert same(weights, expected)
