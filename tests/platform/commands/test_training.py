import json
import os
import shutil
import signal
import subprocess
import sys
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
from fewseg.platform.tracking import provenance, store
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.spec import resolve_spec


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
    assert artifacts == {"model", "spec.json", "facts.json", "result.json", "validation.png"}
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


def test_a_mistake_leaves_no_run(tmp_path, phantoms, tiny):
    before = results.list_runs()
    with pytest.raises(FewsegError, match="absent"):
        fewseg.train(tmp_path / "absent", **tiny)
    with pytest.raises(FewsegError, match="--address"):
        fewseg.train(phantoms, detach=True)
    assert results.list_runs() == before


def test_two_workers_stay_on_loopback_save_on_ctrl_c_and_leave_no_process(
    phantoms, tiny, tools, tmp_path, cli, assert_on_loopback
):
    data = shutil.copytree(phantoms, tmp_path / "pair")
    options = ["--method=pict", "--preset=quick", "--steps=200", "--workers=2"]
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
        assert driver.wait(300) == 130, (tmp_path / "log").read_text()
        tools.until(lambda: not any(map(tools.is_alive, family)), "Ray's processes to end", 20)
    finally:
        tools.kill_all([driver, *family])
    (record,) = (run for run in results.list_runs() if run["data"] == "pair")
    assert (record["status"], record["tags"]["runtime.workers"]) == ("KILLED", "2")
    assert f"fewseg resume {record['id']}" in (tmp_path / "log").read_text()

    done = cli("resume", record["id"], "--workers", 1, "--json")
    assert json.loads(done.stdout)["steps"] == 200, done.stderr
    assert f"from step {record['tags']['checkpoint']}" in done.stderr
