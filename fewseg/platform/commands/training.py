"""`train` and `resume`: one job spec becomes one MLflow run, here, on an embedded cluster or on a team's."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.platform import results, s3
from fewseg.platform.environment import cluster_address, in_job, in_worker
from fewseg.platform.faults import is_passing
from fewseg.platform.on_ray import jobs
from fewseg.platform.registry import models
from fewseg.platform.signals import Interrupted, stop_requests
from fewseg.platform.tracking import provenance, tracker
from fewseg.platform.tracking.recording import CHECKPOINT, Recorder, final_metrics
from fewseg.settings import validated
from fewseg.trainers.engine.reporting import Reporter, Stopped
from fewseg.trainers.job import inspect_job, run_job
from fewseg.trainers.spec import JobSpec, resolve_spec

Resources = Mapping[str, float]


def train(
    data: str | Path,
    *,
    method: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    labelled: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    detach: bool = False,
) -> dict[str, Any]:
    """Train a model on `data`, a folder or an s3:// prefix, as a new MLflow run.

    Returns `run_id`, `model` (a folder), `steps`, `seconds`, and the `validation` and `test` scores. With `address`,
    the job runs on that Ray cluster; `detach` then returns `job_id` and `run_id` as soon as it is accepted.
    """
    options: dict[str, Any] = {"method": method, "network": network, "preset": preset, "labelled": labelled}
    options |= {"steps": steps, "seed": seed, "workers": workers, "settings": settings}
    s3.check_form(data)
    spec = resolve_spec(data, config=config, **options)
    if address := jobs.destination(address, detach):
        arguments = {"data": spec.source, **options}
        return _at_home(jobs.submit("train", arguments, address=address, detach=detach, files={"config": config}))
    return run_training(spec)


def run_training(
    spec: JobSpec,
    *,
    parent: str | None = None,
    reporter: Reporter | None = None,
    name: str | None = None,
    tags: Mapping[str, Any] | None = None,
    resources: Resources | None = None,
    code: str | None = None,
) -> dict[str, Any]:
    """Train `spec` as a new run, a child of the run `parent` if given. Raises `Interrupted` if stopped.

    `reporter` is called in this thread however many workers there are, gets each step's metrics once, finds
    "run_id" among its facts, and may stop the run. One worker trains in this process, unless RAY_ADDRESS names a
    cluster or `resources` (each worker's, such as {"GPU": 0.5, "CPU": 1}) are given. `code` is the spec's
    `training_code`, for a process that was sent a user's method without its source.
    """
    data = PurePath(spec.source).name
    settings = spec.model_dump(mode="json")
    code = code or provenance.training_code(spec)
    tags = {"data": data, "training_code": code, **(tags or {})}
    with stop_requests() as stop, _placed(spec, resources) as resources:
        runnable = _with_local_weights(spec)
        name = name or f"{data} {spec.method.name} seed {spec.seed}"
        run = tracker.start("train", name, params=settings, tags=tags, parent=parent)
        recorder = Recorder(run, spec, code, stop, reporter or Reporter(), logged=0)
        try:
            with run:
                run.log_json("spec.json", settings)
                jobs.accept(run_id=run.id)
                result = _execute(run, runnable, recorder, resources)
        except (FewsegError, OSError, KeyboardInterrupt):
            if not (recorder.has_started or parent or in_job()):
                run.discard()
            raise
    return _unless_stopped(result, stop.made and bool(parent))


def resume(run: str, *, workers: int | None = None, address: str | None = None, detach: bool = False) -> dict[str, Any]:
    """Go on with a stopped or failed training from its last checkpoint, in the same MLflow run. Returns as `train`."""
    run_id = models.run_id_of(run)
    if address := jobs.destination(address, detach):
        return _at_home(jobs.submit("resume", {"run": run_id, "workers": workers}, address=address, detach=detach))
    return continue_training(run_id, workers=workers)


def continue_training(
    run_id: str,
    *,
    workers: int | None = None,
    reporter: Reporter | None = None,
    resources: Resources | None = None,
    code: str | None = None,
) -> dict[str, Any]:
    """As `run_training`, for a run that has begun. Of a finished one, it returns the result."""
    record = results.get_run(run_id)
    if record["kind"] != "train":
        raise FewsegError(f"Run {run_id} is not a training. To go on with a search or comparison, repeat its command.")
    if outcome := results.scores(run_id):
        say(f"Run {run_id} has taken all its steps.")
        if record["status"] != "FINISHED":  # the store was down, or we were killed, at the very end
            with tracker.reopen(run_id) as reopened:
                _publish(reopened, outcome)
        return _finished(run_id, outcome)
    if record["status"] == "FINISHED":
        raise FewsegError(f"Run {run_id} has finished, but its result.json is gone. Its model is runs:/{run_id}/model.")
    settings = results.document(run_id, "spec.json")
    if settings is None:
        raise FewsegError(f"Run {run_id} ended before it had saved its settings. Start a new one with `fewseg train`.")
    spec = validated(JobSpec, settings | ({} if workers is None else {"workers": workers}))
    code = provenance.resumed_code(record["tags"].get("training_code"), code or provenance.training_code(spec))
    with stop_requests() as stop, _placed(spec, resources) as resources:
        runnable = _with_local_weights(spec)
        with tracker.reopen(run_id) as reopened:
            if outcome := results.scores(run_id):  # another `resume` finished it while this one was starting
                return _finished(run_id, outcome)
            results.artifact(run_id, CHECKPOINT, fresh=record["tags"].get("host") != results.host())
            jobs.accept(run_id=run_id)
            recorder = Recorder(reopened, spec, code, stop, reporter or Reporter(), logged=_last_logged_step(reopened))
            result = _execute(reopened, runnable, recorder, resources)
    return _unless_stopped(result, stop.made and bool(record["parent"]))


def _finished(run_id: str, outcome: Mapping[str, Any]) -> dict[str, Any]:
    return {"run_id": run_id, "model": str(results.model_folder(run_id)), **outcome}


def _unless_stopped(result: dict[str, Any], stop: bool) -> dict[str, Any]:
    """A request to stop that came too late for a child run still holds for its siblings."""
    if stop:
        raise Interrupted(f"Stopped after run {result['run_id']} had finished.")
    return result


@contextmanager
def _placed(spec: JobSpec, resources: Resources | None) -> Iterator[Resources | None]:
    """What each Ray worker reserves, on a cluster that can run the job; None if this process trains."""
    if spec.workers == 1 and resources is None and (in_worker() or not cluster_address()):
        yield None
        return
    from fewseg.platform.on_ray import cluster

    if not (in_worker() or cluster_address()):  # faults in the data show before Ray starts, and workers find the cache
        inspect_job(spec, s3.local(spec.source))
    with cluster.connected():
        needed = resources or cluster.worker_resources(spec.workers, spec.device)
        cluster.check_data(spec.source)
        yield needed


def _with_local_weights(spec: JobSpec) -> JobSpec:
    if not spec.network.start_from:
        return spec
    folder = models.model_folder(spec.network.start_from).resolve()
    return spec.model_copy(update={"network": spec.network.model_copy(update={"start_from": str(folder)})})


def _execute(run: tracker.Run, spec: JobSpec, recorder: Recorder, resources: Resources | None) -> dict[str, Any]:
    checkpoint = run.folder / CHECKPOINT
    go_on = f"fewseg resume {run.id}{' --address URL' * in_job()}"
    try:
        with closing(recorder):
            if resources is None:
                earlier = checkpoint if checkpoint.exists() else None
                outcome = run_job(spec, run.folder, recorder, data=s3.local(spec.source), checkpoint=earlier)
            else:
                from fewseg.platform.on_ray.driver import run_on_ray

                outcome = run_on_ray(spec, run.folder, recorder, resources)
        model = outcome.pop("model")
        _publish(run, outcome)
    except Stopped as stopped:
        raise Interrupted(f"Stopped at step {stopped.step}. Go on with: {go_on}") from None
    except Exception as error:
        if is_passing(error) and recorder.has_started:
            error.add_note(f"Then go on with: {go_on}")
        raise
    return {"run_id": run.id, "model": model, **outcome}


def _publish(run: tracker.Run, outcome: Mapping[str, Any]) -> None:
    run.log_model()
    run.log_json("result.json", outcome)
    if not any("final/seconds" in entry.get("values", ()) for entry in run.journal.entries()):
        run.log_metrics(outcome["steps"], final_metrics(outcome))
    run.log_tags(basis=outcome["basis"], warnings="\n".join(outcome["warnings"]) or None)
    run.remove_file(CHECKPOINT)


def _last_logged_step(run: tracker.Run) -> int:
    """In the store, or on its way there."""
    pending = [entry["step"] for entry in run.journal.entries() if entry["kind"] == "metrics"]
    stored = [step for step, _ in results.history(run.id, ["seconds"])["seconds"]]
    return max([0, *pending, *stored])


def _at_home(result: dict[str, Any]) -> dict[str, Any]:
    """A job's result with its model on this machine or, where its store is out of reach from here, as a URI."""
    if "model" not in result:
        return result
    try:
        return result | {"model": str(results.model_folder(result["run_id"]))}
    except FewsegError:
        return result | {"model": f"runs:/{result['run_id']}/model"}
