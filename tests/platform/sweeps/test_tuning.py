import json
from itertools import count

import pytest

import fewseg
from fewseg import FewsegError
from fewseg.platform import results
from fewseg.platform.commands import training
from fewseg.platform.on_ray import jobs
from fewseg.platform.signals import Interrupted
from fewseg.platform.tracking import provenance, studies
from fewseg.trainers.spec import resolve_spec

SEEDS = count(1000)


@pytest.fixture
def simulate(phantoms, monkeypatch, without_ray):
    """Search with trainings that only report `curve(spec, step)`. Each test has a study of its own."""
    seed, specs = next(SEEDS), []

    def search(curve, **options):
        def run_training(spec, *, reporter, **_):
            specs.append(spec)
            run_id, start = f"{len(specs):032x}", round(spec.warmup.start * 100)
            reporter.started({"run_id": run_id})
            for step in range(20, 101, 20):
                weight = spec.warmup.weight_at(step - 1 - start, 100 - start) if step > start else 0
                reporter.metrics(step, {"validation/dice": curve(spec, step), "weight": weight})
                if reporter.should_stop():
                    raise Interrupted
            return {"run_id": run_id, "validation": {"mean": {"dice": curve(spec, 100)}}}

        monkeypatch.setattr(training, "run_training", run_training)
        settings = {"scoring.validations": 5, "warmup": {"start": 0.1, "length": 0.2}} | options.pop("settings", {})
        fixed = {"method": "pict", "preset": "quick", "steps": 100, "seed": seed, "parallel": 1}
        return fewseg.tune(phantoms, settings=settings, **fixed, **options)

    search.specs = specs
    return search


def test_the_defaults_come_first_and_the_best_becomes_a_settings_file(simulate, phantoms, tmp_path):
    result = simulate(lambda spec, step: spec.method.alpha / 5, trials=4, labelled=3, out=tmp_path)
    defaults = resolve_spec(phantoms, method="pict", preset="quick")
    assert result["trials"][0]["params"] == {  # warmup.length was set by hand, so it is not searched
        "method.alpha": defaults.method.alpha,
        "ema.decay": defaults.ema.decay,
        "warmup.shape": defaults.warmup.shape,
        "warmup.peak": defaults.warmup.peak,
    }
    assert not any(spec.scoring.test for spec in simulate.specs)
    winner = max(simulate.specs, key=lambda spec: spec.method.alpha)
    assert result["best"]["dice"] == winner.method.alpha / 5
    again = resolve_spec(phantoms, config=tmp_path / "best.yaml")
    assert again.scoring.test and again.model_dump(exclude={"scoring"}) == winner.model_dump(exclude={"scoring"})
    assert result["importances"].keys() == result["space"].keys()
    assert studies.get_study(result["run_id"]) | {"config": str(tmp_path / "best.yaml")} == result
    json.dumps(result, allow_nan=False)


def test_a_long_warm_up_that_lags_and_then_wins_is_not_stopped(simulate):
    def curve(spec, step):
        late = spec.warmup.length == 1
        return 0.9 if late and step == 100 else 0.5 if spec.warmup.length == 0.2 else 0.3

    result = simulate(curve, trials=9, space={"warmup.length": [0.1, 0.2, 0.5, 1]}, settings={"warmup.shape": "linear"})
    ends = {trial["params"]["warmup.length"]: (trial["state"], trial["step"]) for trial in result["trials"]}
    assert ends == {0.1: ("PRUNED", 40), 0.2: ("COMPLETE", 100), 0.5: ("PRUNED", 60), 1: ("COMPLETE", 100)}
    assert result["best"]["params"] == {"warmup.length": 1}


def test_a_search_in_two_parts_equals_one_in_a_piece(simulate):
    def curve(spec, step):
        return abs(spec.method.alpha - 1) / 5 * step / 100

    def course(result):
        return [(trial["params"], trial["state"], trial["rungs"]) for trial in result["trials"]]

    first, second = simulate(curve, trials=3), simulate(curve, trials=8)
    assert (second["run_id"], len(simulate.specs)) == (first["run_id"], 8)
    assert simulate(curve, trials=5)["trials"] == second["trials"] and len(simulate.specs) == 8
    whole = simulate(curve, trials=8, settings={"memory_gb": 1})
    assert whole["run_id"] != first["run_id"] and course(whole) == course(second)


def test_a_submitted_search_is_the_one_that_would_run_here(simulate, tmp_path, monkeypatch):
    def submit(command, arguments, files, **_):
        return {"job_id": "job", **getattr(fewseg, command)(**json.loads(json.dumps(arguments)), **files)}

    monkeypatch.setattr(jobs, "submit", submit)
    (tmp_path / "space.yaml").write_text("optimiser.rate: {low: 1e-4, high: 1e-1}")
    (tmp_path / "config.yaml").write_text("ema: {decay: 0.5}")
    options = {"trials": 2, "space": tmp_path / "space.yaml", "config": tmp_path / "config.yaml", "out": tmp_path}
    there = simulate(lambda spec, step: 0.5, address="http://cluster", **options)
    assert there == {"job_id": "job", **simulate(None, **options)}
    assert [spec.ema.decay for spec in simulate.specs] == [0.5, 0.5]


def test_a_fault_in_every_trial_ends_the_search_and_in_one_does_not(simulate):
    with pytest.raises(FewsegError, match=r"No trial finished.*ZeroDivisionError"):
        simulate(lambda spec, step: 1 / 0, trials=50)
    assert len(simulate.specs) == 3
    result = simulate(lambda spec, step: 0.5 / (len(simulate.specs) != 5), trials=3)
    assert [trial["state"] for trial in result["trials"]] == ["COMPLETE", "FAIL", "COMPLETE"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"trials": 0}, "--trials"),
        ({"space": [0.1, 1]}, "`space` takes a path"),
        ({"out": [0]}, "`out` takes a path"),
        ({"space": {}}, "empty"),
        ({"space": "absent.yaml"}, "absent.yaml"),
        ({"settings": {"data.validation": 0}}, "No patient is held out"),
        ({"method": "supervised", "preset": "paper"}, "--space"),
    ],
)
def test_a_mistake_is_refused_before_any_run(phantoms, mistake, message):
    before = len(results.list_runs())
    with pytest.raises(FewsegError, match=message):
        fewseg.tune(phantoms, **mistake)
    assert len(results.list_runs()) == before


def test_a_search_that_other_code_began_is_not_gone_on_with(simulate, monkeypatch):
    first = simulate(lambda spec, step: 0.5, trials=1)
    monkeypatch.setattr(provenance, "_TRAINING", ("trainers",))
    assert simulate(lambda spec, step: 0.5, trials=1)["run_id"] != first["run_id"]


def test_values_that_do_not_go_together_fail_only_their_trial(simulate):
    space = {"method.name": ["pict", "urpc"], "network.name": ["unet", "enet"]}
    trials = simulate(lambda spec, step: 0.5, trials=9, space=space)["trials"]
    failed = [trial["params"] for trial in trials if trial["state"] == "FAIL"]
    assert (len(trials), failed) == (4, [{"method.name": "urpc", "network.name": "enet"}])
