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
    assert [resolve_spec("data", preset=name).method.name for name in (None, "quick")] == ["relabel", "relabel"]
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


@pytest.mark.parametrize(
    "text",
    [
        "steps: 2e4\nseed: 010\ngraph: no\noptimiser: {rate: 1e-3}\n",
        "steps:\t20_000\t# long\nseed: 10\ngraph: Off\noptimiser.rate: .001\n",
        '{\n\t"steps": 20000,\n\t"seed": 10,\n\t"graph": false,\n\t"optimiser": {"rate": 1E-03}\n}',
        "---\nsteps: '20000'\nseed: 10\ngraph: 'false'\nmethod:\nema:\n  # decay: 0.5\noptimiser:\n    rate: 0.001",
    ],
)
def test_settings_as_people_type_them(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text)
    clean = {"steps": 20000, "seed": 10, "graph": False, "optimiser.rate": 0.001}
    assert resolve_spec("data", preset="quick", config=tmp_path / "job.yaml") == resolve_spec(
        "data", preset="quick", settings=clean
    )


def test_numbers_on_the_command_line_are_decimal():
    assert parse_assignments(["a=[010, 08]", "b=1e-3", "c=1:30"]) == {"a": [10, 8], "b": 0.001, "c": "1:30"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ema:\n\tdecay: 0.5", r"(?s)line 2.*not tabs"),
        ("# größer\nsteps: 7".encode("cp1252"), "in UTF-8"),
        (b"data: {test: yes}", "test is a number"),
        (b"ema.decay: 0,5", r"ema.decay: .*'0,5'"),
        (b"steps=7", "'key: value' lines"),
    ],
)
def test_an_ambiguous_settings_file_is_refused(tmp_path, content, message):
    (tmp_path / "job.yaml").write_bytes(content)
    with pytest.raises(FewsegError, match=message):
        resolve_spec("data", config=tmp_path / "job.yaml")


def test_a_number_in_quotes_is_taken_where_it_is_one_of_few(tmp_path):
    (tmp_path / "job.yaml").write_text('plan: {dims: "2"}')
    assert resolve_spec("data", config=tmp_path / "job.yaml").plan.dims == 2


@pytest.mark.parametrize(("gpu", "device", "more"), [(0, "auto", 0), (1, "auto", 1), (1, "cpu", 0), (0, "cuda", 1)])
def test_the_default_is_sized_for_the_device(monkeypatch, gpu, device, more):
    monkeypatch.setattr("fewseg.trainers.spec.has_gpu", lambda: gpu)
    spec = resolve_spec("data", settings={"device": device})
    assert (spec.steps > 10_000, spec.plan.patch_2d > 128) == (more, more)


def test_a_presets_network_settings_go_only_to_a_network_that_has_them():
    assert resolve_spec("data", preset="quick").network.stride == 2
    assert not hasattr(resolve_spec("data", preset="quick", network="vnet").network, "stride")
