import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

import fewseg
from fewseg import FewsegError
from fewseg.platform import results
from fewseg.platform.commands import training
from fewseg.platform.signals import Interrupted
from fewseg.platform.tracking import provenance, store, tracker
from fewseg.trainers.engine.pace import Pace
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.spec import resolve_spec
from tests.trainers.test_lineage import add_cases


def weights(result):
    return load_file(Path(result["model"], "weights.safetensors"))


def steps_logged(run_id):
    return {key: [step for step, _ in points] for key, points in results.history(run_id).items()}


class Breaks(Reporter):
    """Asks to stop at step `stop`, or fails at step `fail`."""

    def __init__(self, stop=None, fail=None):
        self.stop, self.fail, self.step = stop, fail, 0

    def started(self, facts):
        self.run_id = facts["run_id"]

    def stepped(self, step):
        self.step = step
        if step == self.fail:
            raise MemoryError

    def should_stop(self):
        return self.step == self.stop


def test_a_run_holds_its_settings_data_curves_scores_and_pictures(trained, phantoms, tiny):
    record = results.get_run(trained["run_id"])
    assert (record["status"], record["method"], record["data"]) == ("FINISHED", "pict", "phantoms")
    assert record["settings"]["network.width"] == 8
    assert record["tags"]["version"] == fewseg.__version__
    assert record["metrics"]["final/validation/dice"] == trained["validation"]["mean"]["dice"]
    assert {"validation/dice/1", "images_per_second", "final/validation/dice/1"} <= record["metrics"].keys()
    spec = resolve_spec(phantoms, **tiny)
    key = provenance.run_key(spec.model_dump(mode="json"), record["fingerprint"], provenance.training_code(spec))
    assert record in results.list_runs(key=key)
    artifacts = {entry.path for entry in store.client().list_artifacts(trained["run_id"])}
    assert artifacts == {"spec.json", "facts.json", "result.json", "validation.png"}
    assert results.document(trained["run_id"], "facts.json")["split"]
    json.dumps(trained, allow_nan=False)
    assert fewseg.resume(trained["run_id"]) == json.loads(json.dumps(trained))


def test_a_run_stopped_then_crashed_then_resumed_equals_an_unbroken_one(trained, phantoms, tiny, monkeypatch):
    stops = Breaks(stop=10)
    with pytest.raises(Interrupted, match=r"step 10.*fewseg resume"):
        training.run_training(resolve_spec(phantoms, **tiny), reporter=stops)
    assert results.get_run(stops.run_id)["status"] == "KILLED"
    with pytest.raises(FewsegError, match="has no model"):
        fewseg.load_model(stops.run_id)

    with monkeypatch.context() as patch, pytest.raises((MemoryError, FewsegError)):
        patch.setattr(training, "Reporter", lambda: Breaks(fail=28))  # step 25 is logged, and not saved
        fewseg.resume(stops.run_id)
    assert results.get_run(stops.run_id)["status"] == "FAILED"

    resumed = fewseg.resume(stops.run_id)
    record = results.get_run(stops.run_id)
    assert (resumed["run_id"], record["status"], record["error"]) == (stops.run_id, "FINISHED", None)
    assert record["key"] == results.get_run(trained["run_id"])["key"]
    assert steps_logged(stops.run_id) == steps_logged(trained["run_id"])
    torch.testing.assert_close(weights(resumed), weights(trained), rtol=0, atol=0)


def test_a_run_can_start_from_another_runs_model(trained, phantoms, tiny):
    settings = tiny["settings"] | {"network.start_from": f"runs:/{trained['run_id']}/model", "optimiser.rate": 1e-9}
    tuned = weights(fewseg.train(phantoms, **tiny | {"steps": 1, "settings": settings}))
    name, first = next((name, value) for name, value in weights(trained).items() if value.ndim > 1)
    torch.testing.assert_close(tuned[name], first)


@pytest.mark.parametrize(("connect", "number"), [(os.pipe, signal.SIGINT), (os.openpty, signal.SIGHUP)])
def test_a_run_saves_though_its_pipe_or_terminal_went_with_the_signal(connect, number, phantoms, tiny, monkeypatch):
    theirs, ours = connect()

    class HangsUp(Breaks):
        def stepped(self, step):
            if step == 2:
                os.close(theirs)
                signal.raise_signal(number)

    with os.fdopen(ours, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        with pytest.raises(Interrupted, match="step 2"):
            training.run_training(resolve_spec(phantoms, **tiny | {"steps": 3}), reporter=(first := HangsUp()))
    steps, watcher = [], Reporter()
    watcher.stepped = steps.append
    training.continue_training(first.run_id, reporter=watcher)
    assert steps == [3]


def test_a_run_that_began_from_a_relative_path_resumes_anywhere(trained, phantoms, tiny, tmp_path, monkeypatch):
    shutil.copytree(trained["model"], tmp_path / "earlier")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "Reporter", lambda: stops)
    stops, settings = Breaks(stop=1), tiny["settings"] | {"network.start_from": "earlier"}
    with pytest.raises(Interrupted):
        fewseg.train(os.path.relpath(phantoms), **tiny | {"steps": 2, "settings": settings})
    monkeypatch.chdir(phantoms)
    assert fewseg.resume(stops.run_id)["steps"] == 2


def test_a_stopped_run_of_an_earlier_release_resumes_on_its_own_split_and_plan(tmp_path):
    stored, data = Path(__file__).parent / "stored" / "release-0.2.0", add_cases(tmp_path / "data", 10)
    spec, before = (json.loads((stored / name).read_text()) for name in ("spec.json", "facts.json"))
    with pytest.raises(Interrupted), tracker.start("train", "earlier") as run:
        shutil.copytree(stored, run.folder, dirs_exist_ok=True)
        run.log_json("spec.json", spec | {"source": str(data)})
        raise Interrupted
    assert fewseg.check(data)["split"] != before["split"]
    # That release found no spacing in some files that state one.
    (data / "cases.csv").write_text("case,spacing_z,spacing_y,spacing_x" + "".join(f"\nc{n},5,2,2" for n in range(10)))

    result = fewseg.resume(run.id)
    after = results.document(run.id, "facts.json")
    assert (after["step"], result["steps"], after["split"]) == (3, 6, before["split"])
    assert [case["case"] for case in result["test"]["cases"]] == before["split"]["test"]
    assert fewseg.load_model(run.id).plan.model_dump(mode="json").items() >= before["plan"].items()


def test_minutes_choose_the_steps_of_a_run_that_can_be_repeated(phantoms, tiny, monkeypatch, capsys):
    measure = Pace.measure

    def slow(*arguments, trial_seconds):  # so that a minute's run is over in a moment, on any machine
        return replace(measure(*arguments, trial_seconds=0), labelled_step=20, unlabelled_step=20)

    monkeypatch.setattr(Pace, "measure", slow)
    job = tiny | {"steps": None}
    result = fewseg.train(phantoms, minutes=9, **job)
    assert result["steps"] == results.document(result["run_id"], "spec.json")["steps"] == 20
    assert "--steps 20" in capsys.readouterr().err
    before = results.list_runs()
    for mistake, mend in (({"minutes": 1}, "Give more"), ({"minutes": 0}, "above 0"), (tiny | {"minutes": 9}, "both")):
        with pytest.raises(FewsegError, match=mend):
            fewseg.train(phantoms, **job | mistake)
    assert results.list_runs() == before


def test_a_mistake_leaves_no_run(tmp_path, phantoms, tiny):
    before = results.list_runs()
    with pytest.raises(FewsegError, match="absent"):
        fewseg.train(tmp_path / "absent", **tiny)
    with pytest.raises(FewsegError, match="--address"):
        fewseg.train(phantoms, detach=True)
    assert results.list_runs() == before


def test_two_workers_stay_on_loopback_save_on_any_signal_and_leave_no_process(
    phantoms, tiny, tools, tmp_path, cli, assert_on_loopback
):
    data = shutil.copytree(phantoms, tmp_path / "pair")
    options = ["--method=pict", "--preset=quick", "--steps=200", "--workers=2"]
    options += ["--network=tests.platform.own_network:Shallow"]  # typed, so the workers may import it too
    options += [f"--set={key}={value}" for key, value in tiny["settings"].items()]
    with (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", "fewseg", "train", data, *options]
        driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log, start_new_session=True)
    family = []
    try:
        tools.until(lambda: driver.poll() is not None or "steps on 2 x" in (tmp_path / "log").read_text(), "the start")
        assert driver.poll() is None, (tmp_path / "log").read_text()
        family = driver.children(recursive=True)
        assert_on_loopback([driver, *family])
        os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
        for process in family:  # as SLURM does, and a terminal that is closed
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM)
                process.send_signal(signal.SIGHUP)
        assert driver.wait(300) == 130, (tmp_path / "log").read_text()
        tools.until(lambda: not any(map(tools.is_alive, family)), "Ray's processes to end", 20)
    finally:
        tools.kill_all([driver, *family])
    (record,) = (run for run in results.list_runs() if run["data"] == "pair")
    assert (record["status"], record["tags"]["runtime.workers"]) == ("KILLED", "2")
    assert f"fewseg resume {record['id']}" in (tmp_path / "log").read_text()

    done = cli("resume", record["id"], "--workers", 1, "--json", env={"FEWSEG_TRUST": "tests.platform.own_network"})
    assert json.loads(done.stdout)["steps"] == 200, done.stderr
    assert f"from step {record['tags']['checkpoint']}" in done.stderr
