"""A full disk, a crash, a damaged store and runs at once: each ends in recovery or in one message."""

import errno
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import sqlalchemy
import torch
from safetensors.torch import load_file

import fewseg
from fewseg import FewsegError
from fewseg.cli import main
from fewseg.platform import results
from fewseg.platform.commands import training
from fewseg.platform.on_ray.report_queue import ReportQueue
from fewseg.platform.signals import Interrupted
from fewseg.platform.tracking import journal, store, tracker
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.spec import resolve_spec


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWSEG_HOME", str(tmp_path_factory.mktemp("home") / "50%41 ?"))
        code = "from fewseg.platform.tracking import store; store.experiment_id(store.client())"
        racers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
        assert [racer.wait() for racer in racers] == [0, 0], "two processes may meet on a fresh home"
        with closing(sqlite3.connect(store.database())) as database, database:
            assert database.execute("DELETE FROM experiments WHERE name = 'fewseg'").rowcount == 1
        return store.database()


@pytest.fixture
def home(empty_store, tmp_path, monkeypatch):
    """A home of the test's own, under a name that means something else as a URL."""
    folder = tmp_path / "mÿ home 50%41 ?a=1 #2"
    folder.mkdir()
    shutil.copy(empty_store, folder)
    monkeypatch.setenv("FEWSEG_HOME", str(folder))
    monkeypatch.setattr(journal, "ROUND_SECONDS", 0.02)
    monkeypatch.setattr(tracker, "BRIEF_PATIENCE_SECONDS", 0)
    return folder


@pytest.fixture
def brief(tiny):
    return tiny | {"steps": 4, "labelled": 2}


@pytest.fixture
def message(monkeypatch, capsys):
    """What a command that must fail prints."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["fewseg", *map(str, arguments)])
        with pytest.raises(SystemExit, match="2"):
            main()
        return capsys.readouterr().err

    return run


@contextmanager
def files_up_to(size):
    """The kernel refuses to let a file grow past `size`, as on a full disk, and for root too."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def full_database():
    def limit(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")  # which stands for its present size

    store.client()
    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", limit)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.pool.Pool, "checkout", limit)
        store.client()._tracking_client.store.engine.dispose()


def stopped_run(phantoms, job):
    class Stops(Reporter):
        def should_stop(self):
            return True

    with pytest.raises(Interrupted):
        training.run_training(resolve_spec(phantoms, **job), reporter=Stops())
    return results.list_runs(kind="train")[0]["id"]


def fill_disk_in(monkeypatch, number):
    """Make the `number`th training from now fail as it saves. Returns the list of the trainings' run ids."""
    run_job, runs = training.run_job, []

    def failing(spec, folder, reporter, **options):
        runs.append(folder.name)
        if len(runs) == number:
            monkeypatch.setattr(reporter, "checkpointed", lambda *_: Path("/dev/full").write_text("x"))
        return run_job(spec, folder, reporter, **options)

    monkeypatch.setattr(training, "run_job", failing)
    return runs


def test_a_run_beside_another_and_under_odd_paths_is_whole(home, phantoms, brief, tmp_path, capsys):
    data = shutil.copytree(phantoms, tmp_path / "scäns 5%20 ?#")
    with tracker.start("train", "beside it") as other:
        run_id = fewseg.train(data, **brief)["run_id"]
        assert store.client().get_run(other.id).info.status == "RUNNING"
    assert "Warning" not in capsys.readouterr().err
    assert [(run["data"], run["status"]) for run in results.list_runs()] == [
        (data.name, "FINISHED"),
        (None, "FINISHED"),
    ]
    shutil.rmtree(home / "runs")  # so that all comes from the artifacts
    assert fewseg.load_model(fewseg.register(run_id, "odd")["model"]).job["source"] == str(data)
    assert {path.name for path in tmp_path.iterdir()} == {home.name, data.name}


def test_a_full_disk_in_a_run_is_one_message_and_the_run_resumes(home, phantoms, brief, monkeypatch, message):
    run_id = stopped_run(phantoms, brief)
    checkpoint = store.run_folder(run_id) / "checkpoint.safetensors"
    run_job = training.run_job

    def cramped(*arguments, **options):
        with files_up_to(checkpoint.stat().st_size // 2):
            return run_job(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(training, "run_job", cramped)
        said = message("resume", run_id)
    mend = f"Free some space on that disk.\nThen go on with: fewseg resume {run_id}\n"
    assert said.endswith(f"Error: {checkpoint}: File too large. {mend}")
    assert fewseg.resume(run_id)["steps"] == 4


def test_a_line_that_does_not_fit_in_the_journal_spoils_no_other(home):
    with tracker.start("train", "cramped") as run:
        path = run.folder / "journal.jsonl"
        with pytest.raises(OSError, match=r"journal\.jsonl"), files_up_to(path.stat().st_size + 10):
            run.log_metrics(1, {"loss": 3.0})
        run.log_metrics(2, {"loss": 2.0})
    assert results.history(run.id) == {"loss": [(2, 2.0)]}


def test_a_journal_that_a_power_cut_damaged_is_still_delivered(home):
    with tracker.start("train", "cut") as run:
        run.log_metrics(1, {"loss": 3.0})
    with (run.folder / "journal.jsonl").open("ab") as file:
        file.write(b"\0\0\0\n")
    (run.folder / "journal.delivered").write_text("99999")
    with tracker.reopen(run.id) as again:
        again.log_metrics(2, {"loss": 2.0})
    assert results.history(run.id) == {"loss": [(1, 3.0), (2, 2.0)]}


def test_a_full_store_keeps_a_runs_results_and_refuses_a_new_run(home, capfd):
    run = tracker.start("train", "full")
    with full_database():
        with run:
            for step in range(200):
                run.log_metrics(step, {"loss": 1.0})
        with pytest.raises(OSError, match=r"No space left.*mlflow\.db"):
            tracker.start("train", "refused", tags={"long": "x" * 5000})
    said = capfd.readouterr().err
    assert f"fewseg resume {run.id}" in said and "disk is full" in said and "Traceback" not in said
    tracker.reopen(run.id).close("FINISHED")
    assert len(results.history(run.id)["loss"]) == 200


def test_a_checkpoint_that_the_driver_cannot_keep_is_not_announced(tmp_path):
    reports = ReportQueue(tmp_path)
    reports.store("state", {"state": b"old"}, "checkpointed", 1)
    with files_up_to(10):
        reports.store("state", {"state": bytes(100)}, "checkpointed", 2)
    kept, (kind, error) = reports.collect(False)
    assert (kept, kind, error.errno) == (("checkpointed", 1), "refused", errno.EFBIG)
    assert (tmp_path / "state").read_bytes() == b"old"


def test_a_full_disk_stops_a_search_and_counts_against_no_trial(home, phantoms, brief, monkeypatch, without_ray):
    runs = fill_disk_in(monkeypatch, 2)
    with pytest.raises(OSError, match="No space left") as caught:
        fewseg.tune(phantoms, trials=2, **brief)
    assert "repeat the command" in caught.value.__notes__[0]
    trials = fewseg.tune(phantoms, trials=2, **brief)["trials"]
    assert [trial["state"] for trial in trials] == ["COMPLETE", "COMPLETE"]
    assert runs == [trials[0]["run_id"], trials[1]["run_id"], trials[1]["run_id"]]


def test_a_killed_training_resumes_to_the_weights_of_an_unbroken_one(trained, phantoms, tiny):
    # It is killed at step 60, after its checkpoint of step 50 and inside a write to the store.
    script = f"""
import os, sqlite3, fewseg
from fewseg.platform.tracking import recording, store
def stepped(self, step):
    self._spec.__dict__["checkpoint_minutes"] = 0 if step == 50 else 5
    if step == 60:
        print(self._run.id, flush=True)
        database = sqlite3.connect(store.database(), timeout=30)
        database.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE params SET value = randomblob(5000);")
        os.kill(os.getpid(), 9)
recording.Recorder.stepped = stepped
fewseg.train({str(phantoms)!r}, **{tiny!r})
"""
    killed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert Path(f"{store.database()}-journal").stat().st_size
    run_id = killed.stdout.strip()
    assert (results.get_run(run_id)["status"], results.get_run(run_id)["seed"]) == ("FAILED", 0)

    steps = []
    watcher = Reporter()
    watcher.stepped = steps.append
    resumed = training.continue_training(run_id, reporter=watcher)
    assert steps == list(range(51, 101))
    weights = (load_file(Path(run["model"], "weights.safetensors")) for run in (resumed, trained))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert results.history(run_id)["loss/total"] == results.history(trained["run_id"])["loss/total"]


def test_of_two_resumes_one_trains(home, phantoms, brief, monkeypatch):
    run_id = stopped_run(phantoms, brief)
    with pytest.raises(FewsegError, match="still running"), tracker.reopen(run_id):
        fewseg.resume(run_id)

    # The other may also finish while this one is still getting ready.
    runs, reopen, first = fill_disk_in(monkeypatch, None), tracker.reopen, {}

    def overtaken(run_id):
        monkeypatch.setattr(tracker, "reopen", reopen)
        first.update(fewseg.resume(run_id))
        return reopen(run_id)

    monkeypatch.setattr(tracker, "reopen", overtaken)
    assert fewseg.resume(run_id)["seconds"] == first["seconds"]
    assert (runs, results.get_run(run_id)["status"]) == ([run_id], "FINISHED")


def test_the_same_search_twice_at_once_is_one_search(home, phantoms, brief, without_ray):
    def search(_):
        try:
            return fewseg.tune(phantoms, trials=1, **brief)["run_id"]
        except FewsegError as error:
            return str(error)

    with ThreadPoolExecutor(2) as pool:
        ends = list(pool.map(search, range(2)))
    trial, study = results.list_runs()
    assert (trial["parent"], study["status"]) == (study["id"], "FINISHED")
    assert study["id"] in ends and all(end == study["id"] or "still running" in end for end in ends)


def test_a_run_that_finishes_as_another_starts_is_not_taken_for_lost(home, monkeypatch):
    run, is_lost = tracker.start("train", "ending"), results.is_lost
    monkeypatch.setattr(results, "is_lost", lambda *arguments: run.close("FINISHED") or is_lost(*arguments))
    tracker.close_lost()
    assert store.client().get_run(run.id).info.status == "FINISHED"


@pytest.mark.parametrize("kept", [0, 50, 20_000])
def test_a_damaged_store_is_one_message_and_is_left_as_it_is(home, phantoms, message, kept):
    content = store.database().read_bytes()[:kept]
    store.database().write_bytes(content)
    for command in (["train", phantoms], ["tune", phantoms], ["compare", phantoms], ["resume", "0" * 32], ["ui"]):
        assert message(*command).startswith(f"Error: The tracking store {store.database()} is damaged")
    assert store.database().read_bytes() == content


def test_a_damaged_result_is_fetched_again_or_named(home):
    with tracker.start("train", "damaged") as run:
        run.log_json("result.json", {"steps": 4})
    ours, theirs = run.folder / "result.json", home / "artifacts" / run.id / "artifacts" / "result.json"
    ours.write_text('{"ste')
    assert results.scores(run.id) == {"steps": 4}
    for path in (ours, theirs):
        path.write_bytes(b"\xff\0")
    with pytest.raises(FewsegError, match=r"result\.json is damaged"):
        fewseg.resume(run.id)
    for path in (ours, theirs):
        path.unlink()
    with pytest.raises(FewsegError, match=r"result\.json is gone"):
        fewseg.resume(run.id)
