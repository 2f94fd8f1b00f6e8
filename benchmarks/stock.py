"""The platform's baseline: what a user would script with Ray, Optuna, MLflow and boto3 around fewseg's bare trainer.

Both sides take the same steps and save the same model, so a ratio compares only what surrounds them. The script logs
settings, curves and files, but makes no MLflow model, table or plot, checks nothing beforehand, and recovers from no
fault. It starts Ray without a dashboard and reuses Tune's actors, which is Ray at its quickest.
`python -m benchmarks.stock FUNCTION JSON` prints the seconds that the call took, once the trainer was imported.
"""

import json
import logging
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import fewseg.platform  # keeps the libraries from calling out


def train(uri, job, checkpoint=None):
    import mlflow

    from fewseg.settings import flattened
    from fewseg.trainers.engine.reporting import Reporter
    from fewseg.trainers.job import run_job
    from fewseg.trainers.spec import resolve_spec

    class Logger(Reporter):
        def metrics(self, step, values):
            mlflow.log_metrics(values, step)

    spec = resolve_spec(**job)
    mlflow.set_tracking_uri(uri)
    mlflow.set_experiment("fewseg")
    with mlflow.start_run(), tempfile.TemporaryDirectory() as folder:
        mlflow.log_params(flattened(spec.model_dump(mode="json")))
        result = run_job(spec, Path(folder), Logger(), checkpoint=checkpoint and Path(checkpoint))
        Path(folder, "checkpoint.safetensors").unlink()
        mlflow.log_artifacts(folder)
        mlflow.log_dict(result, "result.json")
    return {"dice": result["validation"]["mean"]["dice"]}


def _ray():
    import ray

    shared = {"PYTHONPATH": str(Path(__file__).parents[1])}
    own = {} if "RAY_ADDRESS" in os.environ else {"address": "local", "include_dashboard": False}
    ray.init(logging_level=logging.ERROR, runtime_env={"env_vars": shared}, **own)


def ray_train(uri, job, checkpoint=None):
    """With one worker and no torch process group, whose store would listen on every interface."""
    from ray.train import RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    _ray()
    with tempfile.TemporaryDirectory() as folder:
        DataParallelTrainer(
            lambda: train(uri, job, checkpoint),
            scaling_config=ScalingConfig(resources_per_worker={"CPU": os.cpu_count()}),
            run_config=RunConfig(storage_path=folder),
        ).fit()


def _trials(uri, job, space, **options):
    from ray import tune

    _ray()
    with tempfile.TemporaryDirectory() as folder:
        return tune.Tuner(
            lambda values: train(uri, job | {"settings": job["settings"] | values}),
            param_space=space,
            tune_config=tune.TuneConfig(metric="dice", mode="max", reuse_actors=True, **options),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()


def tune(uri, job, trials):
    from ray.tune import loguniform
    from ray.tune.search.optuna import OptunaSearch

    found = _trials(uri, job, {"method.alpha": loguniform(0.1, 4)}, search_alg=OptunaSearch(), num_samples=trials)
    assert found.num_terminated == trials


def compare(uri, job, seeds):
    from ray.tune import grid_search

    found = _trials(uri, job, {"method": grid_search(["supervised", "pict"]), "seed": grid_search([*range(seeds)])})
    assert found.num_terminated == 2 * seeds
    print(found.get_dataframe().groupby("config/method")["dice"].agg(["mean", "std"]))


def submit(address, function, **arguments):
    """Run one of the above as a job, and wait. The cluster has the code already."""
    import shlex

    from ray.job_submission import JobSubmissionClient

    client = JobSubmissionClient(address)
    command = shlex.join([sys.executable, "-m", "benchmarks.stock", function, json.dumps(arguments)])
    job = client.submit_job(entrypoint=command, runtime_env={"env_vars": {"FEWSEG_HOME": os.environ["FEWSEG_HOME"]}})
    while not (status := client.get_job_status(job)).is_terminal():
        time.sleep(0.25)
    assert status == "SUCCEEDED", client.get_job_logs(job)


def list_jobs(address):
    from ray.job_submission import JobSubmissionClient

    print(JobSubmissionClient(address).list_jobs())


def push(folder, prefix):
    import boto3

    client = boto3.client("s3")
    with ThreadPoolExecutor(10) as pool:  # boto3's own number of connections
        list(pool.map(lambda path: client.upload_file(path, "data", f"{prefix}/{path.name}"), Path(folder).iterdir()))


def fetch(prefix, folder):
    import boto3

    client = boto3.client("s3")
    pages = client.get_paginator("list_objects_v2").paginate(Bucket="data", Prefix=f"{prefix}/")
    with ThreadPoolExecutor(10) as pool:
        keys = pages.search("Contents[].Key")
        list(pool.map(lambda key: client.download_file("data", key, Path(folder, Path(key).name)), keys))


if __name__ == "__main__":
    arguments = json.loads(sys.argv[2])
    if "job" in arguments and sys.argv[1] != "submit":
        import fewseg.trainers.job  # noqa: F401
    start = time.perf_counter()
    with redirect_stdout(sys.stderr):
        globals()[sys.argv[1]](**arguments)
    print(time.perf_counter() - start)
