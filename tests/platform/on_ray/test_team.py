"""A team's platform, with real parts: two Ray nodes, an MLflow server on PostgreSQL, and MinIO."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fewseg
from fewseg import FewsegError
from fewseg.imaging.io.reading import read_scan
from fewseg.platform import results, s3
from fewseg.platform.environment import variables
from fewseg.platform.on_ray import jobs

DATA = "s3://data/team/phantoms"
STEPS = 600  # several times what passes before each interruption


@pytest.fixture(scope="module")
def laptop(team, phantoms):
    """This process as a user's machine, which shares no folder with the nodes."""
    from ray._raylet import AuthenticationTokenLoader

    with variables(team.laptop):
        AuthenticationTokenLoader.instance().reset_cache()
        fewseg.push(phantoms, DATA)
        yield team.address
    AuthenticationTokenLoader.instance().reset_cache()


def test_a_job_outlives_a_stop_and_a_node_and_its_model_predicts(team, laptop, tiny, tools, phantoms, tmp_path):
    job = tiny | {"steps": STEPS, "settings": tiny["settings"] | {"checkpoint_minutes": 1 / 60}}
    submitted = fewseg.train(DATA, **job, address=laptop, detach=True)
    run_id, job_id = submitted["run_id"], submitted["job_id"]

    def logged(text):
        job = jobs.logs(job_id, laptop)
        assert text in job["log"] or job["status"] == "RUNNING", job["log"]
        return text in job["log"]

    def saved():
        return int(results.get_run(run_id)["tags"].get("checkpoint", 0))

    tools.until(lambda: logged("steps on cpu"), "the first step")
    assert jobs.stop(job_id, laptop)["status"] == "STOPPED"
    assert logged(f"fewseg resume {run_id}")
    assert results.get_run(run_id)["status"] == "KILLED"
    stopped_at = saved()
    shutil.rmtree(team.folder / "node1/fewseg/runs")  # so the checkpoint must come from S3

    job_id = fewseg.resume(run_id, workers=2, address=laptop, detach=True)["job_id"]
    tools.until(lambda: logged(f"steps on 2 x cpu, from step {stopped_at}."), "two workers")
    tools.until(lambda: saved() > stopped_at, "a checkpoint")
    team.second.kill()
    team.start_node()
    ended = jobs.logs(job_id, laptop, follow=True)
    assert (ended["status"], "was lost" in ended["log"]) == ("SUCCEEDED", True), ended["log"]
    assert all(list((team.folder / f"node{n}").glob("fewseg/s3/objects/*")) for n in (1, 2, 3))

    finished = fewseg.resume(run_id)
    assert (finished["run_id"], finished["steps"]) == (run_id, STEPS)
    assert Path(finished["model"]).is_relative_to(team.laptop["FEWSEG_HOME"])
    assert [(run["id"], run["status"]) for run in results.list_runs()] == [(run_id, "FINISHED")]
    assert [step for step, _ in results.history(run_id)["seconds"]] == list(range(25, STEPS + 1, 25))

    model = fewseg.register(run_id, "pelvis", alias="champion")["model"]
    there = fewseg.predict(model, f"{DATA}/images", "s3://data/team/labels", address=laptop, review=True)
    here = fewseg.predict(model, phantoms / "images", tmp_path)
    assert len(there["outputs"]) == len(here["outputs"]) == 10
    assert s3.local(there["extras"][0]).read_text().count('alt="Scan') == 10
    for theirs, ours in zip(there["outputs"], here["outputs"], strict=True):
        labels = read_scan(ours).array
        assert labels.any()
        assert np.mean(read_scan(s3.local(theirs)).array == labels) > 0.999

    listed = jobs.list(laptop)["jobs"]
    assert [job["status"] for job in listed] == ["SUCCEEDED", "SUCCEEDED", "STOPPED"]
    with jobs._connection(laptop) as client:
        public = [
            str(client.list_jobs()),
            str(results.list_runs()),
            *(client.get_job_logs(j["job_id"]) for j in listed),
        ]
    for secret in (team.s3["AWS_SECRET_ACCESS_KEY"], team.token["RAY_AUTH_TOKEN"]):
        assert secret not in json.dumps(public)


def test_a_job_that_could_never_start_is_refused_and_withdrawn(laptop):
    before = jobs.list(laptop)
    with pytest.raises(FewsegError, match="Unknown setting"):
        fewseg.train(DATA, settings={"stepz": 1}, address=laptop)
    with pytest.raises(FewsegError, match=r"needs 1 GPU.*at most 0"):
        fewseg.train(DATA, settings={"device": "cuda"}, address=laptop, detach=True)
    assert jobs.list(laptop) == before


def test_the_cluster_wants_its_token(laptop, cli):
    done = cli("jobs", "list", env={"RAY_ADDRESS": laptop, "RAY_AUTH_TOKEN": "another"})
    assert (done.returncode, "wants its token" in done.stderr) == (2, True), done.stderr
