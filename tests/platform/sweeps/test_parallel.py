"""Trainings side by side on Ray Tune. One cluster serves all of these."""

import os
from collections import defaultdict
from pathlib import Path

import pytest
import ray

from fewseg import FewsegError
from fewseg.platform import results
from fewseg.platform.commands import training
from fewseg.platform.on_ray import cluster
from fewseg.platform.signals import Interrupted, StopRequest
from fewseg.platform.sweeps.placement import Room, gpu_share, room_for
from fewseg.platform.sweeps.sweep import Agenda, Job
from fewseg.platform.tracking import tracker
from fewseg.trainers.methods import METHODS
from fewseg.trainers.spec import resolve_spec

ENDLESS = {"steps": 10**6, "scoring.validations": 10**5}


class Script(Agenda):
    """Runs its jobs, and stops the one called "poor" at its first validation."""

    def __init__(self, specs, on_validation=lambda: None):
        self.jobs = [Job(number, spec, name, {}) for number, (name, spec) in enumerate(specs.items())]
        self.heard, self.runs, self.on_validation = defaultdict(list), {}, on_validation

    def next_job(self):
        return self.jobs.pop(0) if self.jobs else None

    def started(self, job, run_id):
        self.runs[job.name] = run_id

    def validated(self, job, step, dice, weight):
        self.heard[job.name].append(step)
        self.on_validation()
        return job.name != "poor"

    def finished(self, job, run_id, dice):
        self.heard[job.name].append(dice)

    def failed(self, job, message):
        self.heard[job.name].append(message)


@pytest.fixture(scope="module")
def spec(phantoms, tiny):
    def make(settings=None, **changes):
        options = {"steps": 4, "labelled": 2, "settings": tiny["settings"] | (settings or {})}
        return resolve_spec(phantoms, **tiny | options | changes)

    return make


@pytest.fixture(scope="module")
def ray_cluster():
    with cluster.connected(2):
        yield


def test_short_trainings_need_no_ray(spec, monkeypatch):
    monkeypatch.setattr(cluster, "connected", None)
    for count, parallel in ((3, None), (1, 4), (0, 4)):
        with room_for(spec(), count, parallel) as room:
            assert room == Room()


def test_trainings_share_a_gpu_only_if_they_have_one_worker():
    assert [gpu_share(slots, 1, 2)["GPU"] for slots in (2, 3, 4, 6)] == [1, 0.5, 0.5, 0.3333]
    assert gpu_share(2, 4, 8)["GPU"] == 1
    with pytest.raises(FewsegError, match="needs 12 GPUs"):
        gpu_share(3, 4, 8)


def test_each_training_ends_in_its_own_way_and_closes_its_run(spec, ray_cluster, monkeypatch, capfd):
    class Crash(METHODS["supervised"]):
        def supervised(self, batch):
            os._exit(1)

    monkeypatch.setitem(METHODS, "crash", Crash)
    specs = {"good": spec(), "poor": spec(ENDLESS), "crash": spec(method="crash"), "bad": spec(labelled=999)}
    script = Script(specs)
    with room_for(spec(), 4, 2) as room, tracker.start("tune", "script") as parent:
        assert (room.slots, room.inside) == (2, True)
        room.work_off(script, parent.id, StopRequest())
    assert "_Training" not in "".join(capfd.readouterr()), "Tune's own reports are off"
    runs = {run["name"]: run for run in results.list_runs(parent=parent.id)}
    assert script.heard["good"] == [2, 4, runs["good"]["metrics"]["final/validation/dice"]]
    assert script.heard["poor"] == [10]
    (crash,), (bad,) = script.heard["crash"], script.heard["bad"]
    assert "process died" in crash and "--labelled 999" in bad
    assert [runs[name]["status"] for name in specs] == ["FINISHED", "KILLED", "FAILED", "FAILED"]


def test_on_a_cluster_of_one_machine_a_training_stays_here_if_the_cpus_are_free(spec, ray_cluster, monkeypatch):
    address, on_a_worker = ray.get_runtime_context().gcs_address, {"CPU": ray.cluster_resources()["CPU"]}
    monkeypatch.setenv("RAY_ADDRESS", address)
    with room_for(spec(), 3, None) as room, training._placed(spec(), room.resources) as first:
        assert (room, first) == (Room(), None)
        monkeypatch.setenv("RAY_ADDRESS", address)  # as another job has it
        with training._placed(spec(), None) as second:
            assert second == on_a_worker, "it must wait its turn"
    with training._placed(spec().model_copy(update={"steps": 200}), None) as longer:
        assert longer == on_a_worker, "it must be restarted if it dies"
    monkeypatch.setenv("FEWSEG_CLUSTER_CPUS", "999")
    assert not cluster.is_one_machine()


def test_a_full_disk_in_one_training_stops_them_all(spec, ray_cluster, monkeypatch):
    class Cramped(METHODS["supervised"]):
        def supervised(self, batch):
            Path("/dev/full").write_text("x")

    monkeypatch.setitem(METHODS, "cramped", Cramped)
    script = Script({"cramped": spec(method="cramped")})
    with pytest.raises(OSError, match="No space left"), tracker.start("tune", "script") as parent:
        Room(2, {"CPU": 1}, inside=True).work_off(script, parent.id, StopRequest())
    assert not script.heard["cramped"], "it is not the training's failure"


def test_a_training_that_drives_ray_workers_saves_when_all_is_stopped(spec, ray_cluster):
    stop = StopRequest()
    script = Script({"pair": spec(ENDLESS, workers=2)}, on_validation=lambda: setattr(stop, "made", True))
    with pytest.raises(Interrupted, match="Repeat the command"), tracker.start("tune", "script") as parent:
        Room(2, {"CPU": 1}).work_off(script, parent.id, stop)
    record = results.get_run(script.runs["pair"])
    assert (record["status"], record["tags"]["runtime.workers"]) == ("KILLED", "2")
    assert int(record["tags"]["checkpoint"]) >= 10
