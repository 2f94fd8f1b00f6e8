"""`doctor`, against stand-ins on loopback for a store, a cluster and S3."""

import json
import os
import socket
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import fewseg
from fewseg.cli import app
from fewseg.platform.commands import diagnosis
from fewseg.platform.environment import variables
from fewseg.platform.on_ray.internals import under_a_new_token
from fewseg.trainers import graph_check, runtime
from fewseg.trainers.graph_check import Comparison
from tests.platform.services import answering, free_port
from tests.trainers.machines import pretend_machine

SECRET = "JaneDoe"
SERVICES = {"store": "MLFLOW_TRACKING_URI", "cluster": "RAY_ADDRESS", "S3": "AWS_ENDPOINT_URL"}
KEYS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"


@pytest.fixture(autouse=True)
def contacted(monkeypatch, tmp_path):
    """A user with no GPU and no settings. Lists the ports that are asked for; any other host is refused unasked."""
    pretend_machine(monkeypatch, tmp_path, [], 0, None)
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "FEWSEG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / SECRET))
    asked, look_up = [], socket.getaddrinfo

    def watched(host, port, *rest, **options):
        asked.append(port if host == "127.0.0.1" else host)
        if host != "127.0.0.1":
            raise OSError("refused by the test")
        return look_up(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", watched)
    with under_a_new_token():
        yield asked


def states(report):
    return {finding["topic"]: finding["state"] for finding in report["findings"]}


def test_a_plain_machine_is_well_and_nothing_is_contacted_or_kept(contacted, tmp_path):
    done = CliRunner().invoke(app, ["doctor", "--json"], catch_exceptions=False)
    report = json.loads(done.stdout)
    assert (done.exit_code, report["problems"], contacted) == (0, [], [])
    assert all(report["versions"].values())
    assert [topic for topic, state in states(report).items() if state == "ok"] == ["machine", "home", "store"]
    assert not any((tmp_path / SECRET).iterdir())


def test_services_that_answer_are_well(contacted, monkeypatch):
    monkeypatch.setattr("ray.job_submission.JobSubmissionClient.list_jobs", lambda _: [])
    bodies = {"store": b"{}", "cluster": b'{"ray_version": "2.61.0"}', "S3": b"<ListAllMyBucketsResult/>"}
    with ExitStack() as stack:
        servers = {topic: stack.enter_context(answering(200, body)) for topic, body in bodies.items()}
        stack.enter_context(variables({SERVICES[topic]: server.url for topic, server in servers.items()}))
        stack.enter_context(variables(dict.fromkeys(KEYS, SECRET)))
        report = fewseg.doctor()
    assert states(report).items() >= dict.fromkeys(SERVICES, "ok").items(), report
    assert set(contacted) == {server.server_port for server in servers.values()}


@pytest.mark.parametrize(("status", "denied"), [(401, 3), (500, 0)])
def test_no_secret_is_shown_though_the_servers_repeat_it(contacted, caplog, status, denied):
    with answering(status, f"<Error><Code>{SECRET}</Code><Message>{SECRET}</Message></Error>".encode()) as server:
        address = server.url.replace("//", f"//{SECRET}:{SECRET}@") + f"/{SECRET}"
        with variables(dict.fromkeys(SERVICES.values(), address) | dict.fromkeys(KEYS, SECRET)):
            done = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
    assert (done.exit_code, done.output.count("fault"), done.output.count("are denied")) == (2, 3, denied), done.output
    assert SECRET not in done.output + caplog.text and "127.0.0.1" not in done.output
    assert os.environ["RAY_AUTH_TOKEN"] not in done.output
    assert set(contacted) == {server.server_port}


def test_services_that_are_silent_or_gone_are_faults(monkeypatch):
    monkeypatch.setattr(diagnosis, "SECONDS_TO_ANSWER", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql+psycopg2://me:{SECRET}@127.0.0.1:{free_port()}/runs")
        report = fewseg.doctor()
        assert [problem.partition(":")[0] for problem in report["problems"]] == ["store", "cluster"]
        assert SECRET not in str(report)
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{silent.getsockname()[1]}")
        assert states(fewseg.doctor())["cluster"] == "ok"
    assert states(fewseg.doctor())["cluster"] == "fault"


def test_no_service_is_asked_for_credentials(contacted):
    with answering(404) as stand_in:
        sources = dict.fromkeys(
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_CONTAINER_CREDENTIALS_FULL_URI"), stand_in.url
        )
        sources |= {"AWS_EC2_METADATA_DISABLED": "false", "MLFLOW_TRACKING_AWS_SIGV4": "true"}
        with variables(sources | dict.fromkeys(("AWS_ENDPOINT_URL", "MLFLOW_TRACKING_URI"), stand_in.url)):
            found = states(fewseg.doctor())
            assert os.environ["AWS_EC2_METADATA_DISABLED"] == "false"
    assert (found["S3"], found["store"], contacted) == ("skipped", "skipped", [])


def test_a_damaged_store_and_a_home_that_is_a_file_are_faults(tmp_path, monkeypatch):
    (tmp_path / SECRET).mkdir(mode=0o700)
    (tmp_path / SECRET / "mlflow.db").write_text("no database " * 100)
    assert states(damaged := fewseg.doctor())["store"] == "fault"
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path / SECRET / "mlflow.db"))
    assert states(homeless := fewseg.doctor())["home"] == "fault"
    assert SECRET not in str([damaged, homeless])


def test_a_card_that_torch_cannot_use_is_a_fault_with_its_wheel(monkeypatch, tmp_path):
    pretend_machine(monkeypatch, tmp_path, [7.0], 580, "13.0")
    (problem,) = fewseg.doctor()["problems"]
    assert problem.startswith("GPU") and "/whl/cu126" in problem


def test_the_self_tests_results_are_judged(monkeypatch, tmp_path):
    def compare_steps(_, settings):
        if len(settings["plan.patch"]) == 3:
            raise RuntimeError(f"CUDA error: no file /home/Mrs {SECRET} Smith/kernel")
        results = (None, 0.01), (None, 0.9), (None, float("nan")), ("not permitted", 0)
        return [Comparison(False, failure, difference, 0.002, 0.01) for failure, difference in results]

    pretend_machine(monkeypatch, tmp_path, [8.6], 580, "13.0")
    monkeypatch.setattr(runtime.Runtime, "choose", lambda _: SimpleNamespace(precision="bf16"))
    monkeypatch.setattr("fewseg.imaging.phantom.write_phantom", lambda folder, **_: folder)
    monkeypatch.setattr(graph_check, "compare_steps", compare_steps)
    found = [finding for finding in fewseg.doctor()["findings"] if finding["topic"] == "GPU"][2:]
    assert [finding["state"] for finding in found] == ["ok", "fault", "fault", "fault", "fault"]
    assert found[-1]["detail"].endswith("CUDA error: no file ...")
