from pathlib import Path

import pytest

from fewseg.errors import FewsegError
from fewseg.settings import parse_assignments, validated
from fewseg.trainers.spec import JobSpec, resolve_spec

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("paper-*.yaml"))


def test_later_layers_win(tmp_path):
    config = tmp_path / "job.yaml"
    config.write_text("preset: paper\nmethod: pict\nsteps: 7\nseed: 1\nema.decay: 0.5\noptimiser: {rate: 1e-3}\n")
    spec = resolve_spec("data", config=config, steps=8, seed=2, settings=parse_assignments(["seed=3"]))
    assert (spec.optimiser.name, spec.optimiser.rate, spec.ema.decay) == ("sgd", 1e-3, 0.5)
    assert (spec.method.name, spec.steps, spec.seed) == ("pict", 8, 3)


def test_each_preset_has_its_method_unless_one_is_named():
    assert [resolve_spec("data", preset=name).method.name for name in (None, "quick")] == ["relabel", "pict"]
    assert resolve_spec("data", preset="quick", method="cps").method.name == "cps"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "job.yaml").write_bytes("# größer\r\nsteps: 7\r\n".encode(encoding))
    assert resolve_spec("data", config=tmp_path / "job.yaml").steps == 7


def test_a_key_given_twice_is_refused(tmp_path):
    (tmp_path / "job.yaml").write_text("plan:\n  dims: 2\nsteps: 7\nplan:\n  median: 3\n")
    with pytest.raises(FewsegError, match=r"'plan' .*twice"):
        resolve_spec("data", config=tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"ema.decy": 0.9}}, "Did you mean 'decay'"),
        ({"settings": {"rate": 0.9}}, "Did you mean 'optimiser.rate'"),
        ({"settings": {"method.alpha": 1}, "method": "cps"}, "Unknown setting 'alpha'"),
        ({"settings": {"ema.decay": 1}}, "ema.decay: .*less than 1"),
        ({"settings": {"method.alpha": -1}, "method": "ict"}, "method.alpha: .*greater than 0"),
        ({"method": "pcit"}, "Did you mean 'pict'"),
        ({"network": "unit"}, "Did you mean 'unet'"),
        ({"preset": "quik"}, "Did you mean 'quick'"),
        ({"config": "nowhere.yaml"}, "nowhere.yaml"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(FewsegError, match=message):
        resolve_spec("data", **arguments)


@pytest.mark.parametrize("config", EXAMPLES, ids=lambda path: path.name)
def test_examples_resolve_and_survive_json(config):
    spec = resolve_spec("data", config=config)
    assert validated(JobSpec, spec.model_dump(mode="json")) == spec
