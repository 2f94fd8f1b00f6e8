import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewseg import FewsegError
from fewseg.platform import results
from fewseg.platform.environment import redacted, variables
from fewseg.platform.tracking import journal, store, tracker


@given(st.text("ab:@%!$", min_size=1))
def test_redaction_removes_any_password(password):
    assert redacted(f"at https://me:{password}@host:5000/a@b failed") == "at https://host:5000/a@b failed"


def test_a_run_reads_back_the_same_from_the_database_and_through_mlflow():
    settings = {"method": {"name": "pict"}, "seed": 3, "plan": {"patch": [8, 8], "spacing": None}}
    with tracker.start("train", "a run", params=settings, tags={"labelled": 7}) as run:
        run.log_metrics(10, {"loss": 2.0, "undefined": math.nan})
        run.log_metrics(20, {"loss": 1.0})
        run.log_json("facts.json", {"split": {"test": ["p1"]}})
        assert results.get_run(run.id)["status"] == "RUNNING"
    record = results.get_run(run.id)
    assert (record["status"], record["method"], record["seed"], record["labelled"]) == ("FINISHED", "pict", 3, 7)
    assert record["settings"] == {"method.name": "pict", "seed": 3, "plan.patch": [8, 8], "plan.spacing": None}
    assert results.history(run.id) == {"loss": [(10, 2.0), (20, 1.0)]}
    assert record in results.list_runs(kind="train")

    (run.folder / "facts.json").unlink()  # as on another machine
    with variables({"MLFLOW_TRACKING_URI": store.tracking_uri() + "?timeout=20"}):
        assert not store.is_embedded()
        assert record in results.list_runs()
        assert (record in results.list_runs(kind="train", labelled="7"), results.list_runs(labelled="-")) == (True, [])
        assert results.history(run.id) == {"loss": [(10, 2.0), (20, 1.0)]}
        assert results.document(run.id, "facts.json") == {"split": {"test": ["p1"]}}
        assert results.scores(run.id) is None


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(KeyboardInterrupt(), "KILLED", None), (ValueError("at s3://key:secret@host"), "FAILED", "at s3://host")],
)
def test_the_way_a_run_ends_is_its_status(error, status, message):
    with pytest.raises(type(error)), tracker.start("train", "ends") as run:
        raise error
    record = results.get_run(run.id)
    assert (record["status"], record["error"]) == (status, message)


def test_a_run_whose_process_died_is_not_running():
    run = tracker.start("train", "dies")
    with pytest.raises(FewsegError, match="still running"):
        tracker.reopen(run.id)
    run.journal.close(0)
    run._lock.release()  # what the system does for a killed process
    assert results.get_run(run.id)["status"] == "FAILED"
    tracker.close_lost()
    assert store.client().get_run(run.id).info.status == "FAILED"


def test_a_run_on_another_machine_is_lost_once_its_heartbeat_stops():
    def lost(age):
        return results.is_lost("0" * 32, {"fewseg.host": "elsewhere", "fewseg.heartbeat": str(int(time.time()) - age)})

    assert (lost(60), lost(600)) == (False, True)


def test_metrics_outlast_an_outage_and_a_crash_and_arrive_once(monkeypatch):
    monkeypatch.setattr(journal, "ROUND_SECONDS", 0.01)
    monkeypatch.setattr(tracker, "BRIEF_PATIENCE_SECONDS", 0)
    MlflowClient = type(store.client())
    log_batch = MlflowClient.log_batch

    def answer_lost(*args, **kwargs):
        log_batch(*args, **kwargs)
        raise ConnectionError("down")

    with monkeypatch.context() as outage, tracker.start("train", "outage") as run:
        run.log_metrics(1, {"loss": 3.0})
        for _ in range(3000):
            if results.history(run.id, ["loss"])["loss"]:
                break
            time.sleep(0.01)
        outage.setattr(MlflowClient, "log_batch", answer_lost)
        run.log_metrics(2, {"loss": 2.0})
        run.log_tags(late="yes")
        run.log_metrics(3, {"loss": 1.0})
    assert len(results.history(run.id)["loss"]) == 2
    with (run.folder / "journal.jsonl").open("a") as file:
        file.write('{"kind": "metr')

    tracker.reopen(run.id).close("FINISHED")
    assert results.history(run.id)["loss"] == [(1, 3.0), (2, 2.0), (3, 1.0)]
    assert results.get_run(run.id)["tags"]["late"] == "yes"


def test_a_refused_entry_does_not_hold_up_the_rest():
    with tracker.start("train", "refused", params={"seed": 1}) as run:
        run.log_metrics(0, {"odd name!": 1.0})
        run.log_params({"seed": 2})
    record = results.get_run(run.id)
    assert (record["status"], record["seed"], record["metrics"]) == ("FINISHED", 1, {"odd name_": 1.0})


def test_a_deleted_run_is_neither_listed_nor_read():
    with tracker.start("train", "deleted") as run:
        pass
    store.client().delete_run(run.id)
    assert run.id not in [record["id"] for record in results.list_runs()]
    with pytest.raises(FewsegError, match="is deleted"):
        results.get_run(run.id)


def test_a_run_has_its_settings_from_the_moment_it_is_listed(monkeypatch):
    monkeypatch.setattr(journal, "ROUND_SECONDS", 600)
    MlflowClient, seen = type(store.client()), []
    log_batch = MlflowClient.log_batch

    def watched(*args, **kwargs):
        seen.extend(results.list_runs(data="watched"))
        log_batch(*args, **kwargs)

    monkeypatch.setattr(MlflowClient, "log_batch", watched)
    with tracker.start("train", "new", params={"seed": 3}, tags={"data": "watched"}):
        assert [run["seed"] for run in seen + results.list_runs(data="watched")] == [3]


@pytest.mark.parametrize(("run_id", "message"), [("../x", "not a run id"), ("0" * 32, "no run")])
def test_a_wrong_run_id_is_one_message(run_id, message):
    with pytest.raises(FewsegError, match=message):
        results.get_run(run_id)
