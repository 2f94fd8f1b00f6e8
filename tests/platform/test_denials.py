"""A store that answers and says no is not an outage. Stand-ins on loopback deny, as S3 and MLflow would."""

import time
import uuid

import pytest

import fewseg
from fewseg.platform import results, s3
from fewseg.platform.environment import variables
from fewseg.platform.faults import Denied, Unreachable
from fewseg.platform.tracking import journal, store, tracker
from tests.platform.services import answering

DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)  # MLflow would leave these keys in it
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "none")
    with answering(403, DENIED) as server, variables(keys | {"MLFLOW_S3_ENDPOINT_URL": server.url}):
        yield server


@pytest.fixture
def experiment(bucket, monkeypatch):
    """In a store that is not the embedded one, and that sends clients to the bucket with their files."""
    monkeypatch.setattr(journal, "ROUND_SECONDS", 0.01)
    name = uuid.uuid4().hex
    number = store.client().create_experiment(name, "s3://bucket/artifacts")
    with variables({"MLFLOW_TRACKING_URI": store.tracking_uri() + "?timeout=20", "MLFLOW_EXPERIMENT_NAME": name}):
        yield number
        store.client().delete_experiment(number)


def test_a_run_whose_files_would_be_denied_never_begins(experiment, phantoms, tiny):
    with pytest.raises(Denied, match=r"takes no files.*AccessDenied"):
        fewseg.train(phantoms, **tiny)
    assert store.client().search_runs([experiment]) == []


def test_a_denial_halfway_fails_the_run_at_once_and_loses_nothing(experiment, bucket):
    bucket.status, bucket.body = 200, b""
    run = tracker.start("train", "denied")
    bucket.status, bucket.body = 403, DENIED
    run.log_json("result.json", {})
    began = time.monotonic()
    with pytest.raises(Denied, match=f"fewseg resume {run.id}"):
        run.close("FINISHED")
    assert time.monotonic() - began < 60 < tracker.PATIENCE_SECONDS
    with pytest.raises(Denied, match="takes no files"):
        tracker.reopen(run.id)

    bucket.status, bucket.body, bucket.requests = 200, b"", []
    tracker.reopen(run.id).close("FINISHED")
    assert results.get_run(run.id)["status"] == "FINISHED"
    assert any(path.endswith("result.json") for _, path in bucket.requests)


@pytest.mark.parametrize(("status", "kind"), [(401, Denied), (403, Denied), (503, Unreachable)])
def test_a_trial_waits_out_an_outage_but_not_a_denial(monkeypatch, status, kind):
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 900 * (kind is Denied))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with answering(status) as server, variables({"MLFLOW_TRACKING_URI": server.url}), pytest.raises(kind):
        tracker.start("train", "trial", parent="0" * 32)


def test_predictions_that_could_not_be_kept_are_not_made(bucket, trained, phantoms):
    with pytest.raises(Denied, match="may not write to s3://bucket/labels"):
        fewseg.predict(trained["model"], phantoms / "images", "s3://bucket/labels")
    with pytest.raises(Denied, match="AccessDenied"):
        s3.listing("s3://bucket/scans")
