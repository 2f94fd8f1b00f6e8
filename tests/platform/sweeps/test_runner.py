"""Sweeps on Ray Tune itself. One cluster serves all of these, but for the search that is killed with its own."""

import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from fewseg import FewsegError
from fewseg.cli import app
from fewseg.platform import results
from fewseg.platform.on_ray import cluster
from fewseg.platform.signals import Interrupted, StopRequest
from fewseg.platform.sweeps.placement import Slots, gpu_share, slots_for
from fewseg.platform.sweeps.runner import run_sweep
from fewseg.platform.sweeps.sweep import Sweep, Trial
from fewseg.platform.tracking import studies, tracker
from fewseg.trainers.methods import METHODS
from fewseg.trainers.spec import resolve_spec

ENDLESS = {"steps": 10**6, "scoring.validations": 10**5}

# It holds still in its second trial, so that the kill falls there however fast the machine.
HALTING_SEARCH = """
import sys, time
from fewseg.cli import main
from fewseg.platform.sweeps.study import Study
def validated(self, trial, *scores):
    if trial.number == 1:
        print("midway", file=sys.__stdout__, flush=True)
        time.sleep(600)
    return True
Study.validated = validated
main()
"""


class Script(Sweep):
    """Notes what it is told, and stops the trial called "poor" at its first validation."""

    def __init__(self, specs):
        self.trials = [Trial.of(spec, number, name, {}) for number, (name, spec) in enumerate(specs.items())]
        self.told, self.stop = defaultdict(list), StopRequest()

    def run(self, slots):
        with tracker.start("tune", "script") as self.parent:
            run_sweep(self, self.trials, self.parent.id, slots, self.stop)

    def runs(self):
        return {run["name"]: run for run in results.list_runs(parent=self.parent.id)}

    def started(self, trial, run_id):
        pass

    def validated(self, trial, step, dice, weight):
        self.told[trial.name].append(step)
        self.stop.made |= trial.name == "interrupted"
        return trial.name != "poor"

    def finished(self, trial, run_id, dice):
        self.told[trial.name].append(dice)

    def failed(self, trial, message):
        self.told[trial.name].append(message)


@pytest.fixture(scope="module")
def spec(phantoms, tiny):
    def make(settings=None, **changes):
        options = {"steps": 4, "labelled": 2, "settings": tiny["settings"] | (settings or {})}
        return resolve_spec(phantoms, **tiny | options | changes)

    return make


@pytest.fixture(scope="module")
def ray_cluster():
    with cluster.embedded():
        yield


def test_trainings_share_a_gpu_only_if_they_have_one_worker():
    assert [gpu_share(slots, 1, 2)["GPU"] for slots in (2, 3, 4, 6)] == [1, 0.5, 0.5, 0.3333]
    assert gpu_share(2, 4, 8)["GPU"] == 1
    with pytest.raises(FewsegError, match="needs 12 GPUs"):
        gpu_share(3, 4, 8)


def test_a_search_stays_on_loopback_and_goes_on_after_a_kill(phantoms, tiny, tools, assert_on_loopback, request):
    command = ["tune", str(phantoms), "--method=pict", "--preset=quick", "--steps=4", "--labelled=2", "--seed=77"]
    command += ["--trials=2", "--parallel=1", *(f"--set={key}={value}" for key, value in tiny["settings"].items())]
    driver = psutil.Popen([sys.executable, "-c", HALTING_SEARCH, *command], stdout=subprocess.PIPE, text=True)
    family = []
    try:
        assert driver.stdout.readline() == "midway\n"
        family = driver.children(recursive=True)
        (actor,) = (process for process in family if process.name().startswith("ray::TrialActor"))
        assert_on_loopback([driver, *family])
        (search,) = (run for run in results.list_runs(kind="tune") if run["seed"] == 77)
        assert [trial["state"] for trial in studies.get_study(search["id"])["trials"]] == ["COMPLETE", "RUNNING"]
        driver.kill()
        tools.until(lambda: not tools.is_alive(actor), "the trial to end with its driver")
    finally:
        tools.kill_all([driver, *family])
        driver.communicate()
    killed = studies.get_study(search["id"])
    assert (killed["status"], killed["trials"][1]["state"]) == ("FAILED", "INTERRUPTED")

    request.getfixturevalue("ray_cluster")
    shown = CliRunner().invoke(app, command, catch_exceptions=False)
    assert "--config" in shown.stdout
    study = studies.get_study(search["id"])
    assert (study["status"], study["trials"][0]) == ("FINISHED", killed["trials"][0])
    assert [study["trials"][1][key] for key in ("params", "run_id")] == [
        killed["trials"][1][key] for key in ("params", "run_id")
    ]
    assert study["trials"][1]["state"] in ("COMPLETE", "PRUNED")
    children = results.list_runs(parent=search["id"])
    assert not any(run["status"] == "RUNNING" or "final/test/dice" in run["metrics"] for run in children)
    assert sorted(run["tags"]["trial"] for run in children) == ["0", "1"]
    assert study["best"]["dice"] == results.scores(study["best"]["run_id"])["validation"]["mean"]["dice"]


def test_one_slot_is_one_actor_with_all_cores_and_a_full_disk_stops_it(spec, ray_cluster, monkeypatch, tmp_path, capfd):
    class Noted(METHODS["supervised"]):
        def supervised(self, batch):
            Path(f"{os.getpid()}.pid").touch()  # in the driver's working folder
            return super().supervised(batch)

    class Cramped(METHODS["supervised"]):
        def supervised(self, batch):
            Path("/dev/full").write_text("x")

    monkeypatch.setitem(METHODS, "noted", Noted)
    monkeypatch.setitem(METHODS, "cramped", Cramped)
    monkeypatch.chdir(tmp_path)
    specs = {"poor": spec(ENDLESS, method="noted"), "good": spec(method="noted"), "cramped": spec(method="cramped")}
    script = Script(specs | {"never": spec()})
    with pytest.raises(OSError, match="No space left"), slots_for(spec(), 4, 1) as slots:
        assert slots == Slots(1, {"CPU": cluster.capacity()["CPU"]}, in_actor=True)
        script.run(slots)
    assert "Trial status" not in "".join(capfd.readouterr()), "Tune's own reports are off"
    runs = script.runs()
    assert script.told == {"poor": [10], "good": [2, 4, runs["good"]["metrics"]["final/validation/dice"]]}
    statuses = {name: run["status"] for name, run in runs.items()}
    assert statuses == {"poor": "KILLED", "good": "FINISHED", "cramped": "FAILED"}
    assert runs["poor"]["tags"]["checkpoint"] == "10"
    assert runs["good"]["tags"]["training_code"] == script.trials[1].code
    assert len(list(tmp_path.glob("*.pid"))) == 1


def test_trials_that_fail_or_die_say_why(spec, ray_cluster, monkeypatch):
    class Crash(METHODS["supervised"]):
        def supervised(self, batch):
            os._exit(1)

    monkeypatch.setitem(METHODS, "crash", Crash)
    script = Script({"crash": spec(method="crash"), "bad": spec(labelled=999)})
    with slots_for(spec(), 2, 2) as slots:
        assert (slots.count, slots.in_actor) == (2, True)
        script.run(slots)
    (crash,), (bad,) = script.told["crash"], script.told["bad"]
    assert "process died" in crash and "--labelled 999" in bad
    assert [run["status"] for run in script.runs().values()] == ["FAILED", "FAILED"]


def test_a_trial_that_drives_ray_workers_saves_when_all_is_stopped(spec, ray_cluster):
    script = Script({"interrupted": spec(ENDLESS, workers=2)})
    with pytest.raises(Interrupted, match="Repeat the command"), slots_for(spec(workers=2), 1, None) as slots:
        script.run(slots)
    record = script.runs()["interrupted"]
    assert (record["status"], record["tags"]["runtime.workers"]) == ("KILLED", "2")
    assert int(record["tags"]["checkpoint"]) >= 10
