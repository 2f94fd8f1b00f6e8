"""`train` and `resume`: one job spec becomes one MLflow run, here, on an embedded cluster or on a team's."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any, Literal, NotRequired, TypedDict, cast, overload

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.imaging.metrics.scores import Scores
from fewseg.platform import results, s3, sizing
from fewseg.platform.environment import cluster_address, in_job, in_worker
from fewseg.platform.faults import is_passing
from fewseg.platform.on_ray import jobs
from fewseg.platform.registry import models, names
from fewseg.platform.signals import Interrupted, stop_requests
from fewseg.platform.sweeps.sweep import check_counts, with_folds
from fewseg.platform.tracking import provenance, tracker
from fewseg.platform.tracking.folds import KIND as FOLDS
from fewseg.platform.tracking.folds import CrossValidation
from fewseg.platform.tracking.recording import CHECKPOINT, Recorder, final_metrics
from fewseg.settings import validated
from fewseg.trainers.engine.reporting import Facts, Reporter, Stopped
from fewseg.trainers.job import inspect_job, run_job
from fewseg.trainers.presets import stated
from fewseg.trainers.spec import JobSpec, resolve_spec
from fewseg.trust import trust_typed

Resources = Mapping[str, float]


class PlainScores(TypedDict):
    """The scores of the network alone, without `scoring.enhanced`. None unless `scoring.plain` asks for them."""

    validation: Scores | None
    test: Scores | None


class Training(TypedDict):
    """A finished training."""

    run_id: str
    model: str
    """The model's folder; a runs:/ URI if a cluster's store is out of reach from here."""
    steps: int
    seconds: float
    """From reading the data to the last score."""
    validation: Scores
    test: Scores | None
    """None without test cases, or with `scoring.test=false`."""
    cross_validation: CrossValidation | None
    """With `folds`. Unless others were held out too, `validation` is then of the model's own training cases."""
    plain: PlainScores
    kept_step: int
    """The step whose weights the model has."""
    warmup_start: int | None
    """The step at which the unlabelled terms began, if they did."""
    basis: str
    """Which cases the validation scores rest on, in a sentence."""
    advised_folds: int | None
    """With few held-out patients, the `folds` that would score more."""
    warnings: list[str]
    job_id: NotRequired[str]
    """If it ran as a job on a cluster."""


@overload
def train(
    data: str | Path,
    *,
    name: str | None = None,
    method: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    labelled: int | None = None,
    folds: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    address: str | None = None,
    detach: Literal[False] = False,
) -> Training: ...
@overload
def train(
    data: str | Path,
    *,
    name: str | None = None,
    method: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    labelled: int | None = None,
    folds: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    address: str | None = None,
    detach: bool,
) -> Training | jobs.DetachedRun: ...
def train(
    data: str | Path,
    *,
    name: str | None = None,
    method: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    labelled: int | None = None,
    folds: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    address: str | None = None,
    detach: bool = False,
) -> Training | jobs.DetachedRun:
    """Train a model from labelled and unlabelled scans, as a new MLflow run.

    Args:
        data: The data set: a folder or an s3:// prefix.
        name: What to call the run. Other functions take it in place of the run's id.
        method: How to learn from unlabelled scans, such as "pict" or "supervised". By default the preset's.
        network: The architecture, such as "unet".
        preset: "default" (our best recipe), "quick" (minutes on a CPU) or "paper".
        labelled: Use the labels of this many patients, and hide the rest.
        folds: Score every labelled patient once, by cross-validation, and give the model all their labels. The same
            call again goes on with the trainings that have not finished.
        steps: Optimiser steps. By default the preset's.
        minutes: Instead of `steps`: as many as let the run, with all its folds, take about this long.
        seed: Decides the initial weights, the patches and their augmentation, but not the split.
        workers: Processes that train together through Ray Train, one a GPU.
        config: A YAML or JSON file of settings.
        settings: Single settings, such as `{"network.width": 8}`. They win over the file and the other arguments.
        parallel: With `folds`, trainings at a time. By default, what fits.
        address: A Ray cluster to run on, as http://HOST:8265. By default `RAY_ADDRESS`.
        detach: With a cluster, return as soon as it has accepted the job.

    Returns:
        The run, its model and its scores or, with `detach`, the job.

    Example:
        >>> run = fewseg.train("scans", method="pict", preset="quick", steps=4, settings={"network.width": 8})
        >>> run["steps"], 0 <= run["validation"]["mean"]["dice"] <= 1
        (4, True)
        >>> model = fewseg.load_model(run["model"])
    """
    settings = with_folds(folds, settings)
    options: dict[str, Any] = {"method": method, "network": network, "preset": preset, "labelled": labelled}
    options |= {"steps": steps, "seed": seed, "workers": workers, "settings": settings}
    s3.check_form(data)
    names.check_name(name)
    sizing.check_minutes(minutes, steps)
    trust_typed(options, settings)
    spec = resolve_spec(data, config=config, find_model=models.model_folder, **options)
    folded = spec.data.folds and not spec.data.fold
    check_counts(parallel=parallel)
    if parallel and not folded:
        raise FewsegError("--parallel runs the folds side by side. Add --folds; for one training, --workers does that.")
    if address := jobs.destination(address, detach):
        options["settings"] = {**(settings or {}), "network.start_from": spec.network.start_from}
        arguments = {"data": spec.source, "name": name, "minutes": minutes, "parallel": parallel, **options}
        return _at_home(jobs.submit("train", arguments, address=address, detach=detach, files={"config": config}))
    given = stated(config, **options)
    spec = resolve_spec(data, settings=given | sizing.for_the_cluster(given), find_model=models.model_folder)
    spec = _pinned(spec)
    if folded:
        from fewseg.platform.sweeps.cross_validation import cross_validate, fitted

        return _stored(cross_validate(fitted(spec, minutes) if minutes else spec, parallel, name=name))
    spec = spec.model_copy(update={"steps": sizing.fitted_steps(spec, minutes)}) if minutes else spec
    return run_training(spec, name=name)


def run_training(
    spec: JobSpec,
    *,
    parent: str | None = None,
    reporter: Reporter | None = None,
    name: str | None = None,
    tags: Mapping[str, Any] | None = None,
    resources: Resources | None = None,
    code: str | None = None,
) -> Training:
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
        runnable = sizing.with_local_weights(spec)
        name = name or f"{data} {spec.method.name} seed {spec.seed}"
        run = tracker.start("train", name, params=settings, tags=tags, parent=parent)
        recorder = Recorder(run, spec, code, stop, reporter or Reporter(), logged=0)
        try:
            with run:
                run.log_json("spec.json", _pinned(spec).model_dump(mode="json"))
                jobs.accept(run_id=run.id)
                result = _execute(run, runnable, recorder, resources, facts=None)
        except (FewsegError, OSError, KeyboardInterrupt):
            if not (recorder.has_started or parent or in_job()):
                run.discard()
            raise
    return _unless_stopped(result, stop.made and bool(parent))


@overload
def resume(
    run: str, *, workers: int | None = None, address: str | None = None, detach: Literal[False] = False
) -> Training: ...
@overload
def resume(
    run: str, *, workers: int | None = None, address: str | None = None, detach: bool
) -> Training | jobs.DetachedRun: ...
def resume(
    run: str, *, workers: int | None = None, address: str | None = None, detach: bool = False
) -> Training | jobs.DetachedRun:
    """Go on with a stopped or failed training, or cross-validation, from its last checkpoints, in the same MLflow run.

    Of a run that has finished, it returns the result.

    Args:
        run: A run's name, the start of its id, its folder, or a runs:/ URI.
        workers: Go on with this many workers. By default, as many as before.
        address: A Ray cluster to run on, as http://HOST:8265. By default `RAY_ADDRESS`.
        detach: With a cluster, return as soon as it has accepted the job.

    Returns:
        What `train` returns.

    Example:
        >>> run = fewseg.train("scans", preset="quick", steps=2, settings={"network.width": 8})
        >>> fewseg.resume(run["run_id"])["steps"]
        2
    """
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
) -> Training:
    """As `run_training`, for a run that has begun. Of a finished one, it returns the result."""
    record = results.get_run(run_id)
    if record["kind"] == FOLDS:
        from fewseg.platform.sweeps.cross_validation import go_on

        return _stored(go_on(record, workers))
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
        try:
            runnable = sizing.with_local_weights(spec)
        except FewsegError as error:
            error.add_note("This run began with it as network.start_from. Put it back, or resume where it began.")
            raise
        with tracker.reopen(run_id) as reopened:
            if outcome := results.scores(run_id):  # another `resume` finished it while this one was starting
                return _finished(run_id, outcome)
            results.artifact(run_id, CHECKPOINT, fresh=record["tags"].get("host") != results.host())
            jobs.accept(run_id=run_id)
            recorder = Recorder(reopened, spec, code, stop, reporter or Reporter(), logged=_last_logged_step(reopened))
            result = _execute(reopened, runnable, recorder, resources, results.document(run_id, "facts.json"))
    return _unless_stopped(result, stop.made and bool(record["parent"]))


def _finished(run_id: str, outcome: Mapping[str, Any]) -> Training:
    return _result(run_id, str(results.model_folder(run_id)), outcome)


def _stored(run_id: str) -> Training:
    return _finished(run_id, results.finished_scores(run_id))


def _result(run_id: str, model: str, outcome: Mapping[str, Any]) -> Training:
    unless_given = dict.fromkeys(("cross_validation", "advised_folds"))
    return cast(Training, {"run_id": run_id, "model": model, **unless_given, **outcome})


def _unless_stopped(result: Training, stop: bool) -> Training:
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


def _pinned(spec: JobSpec) -> JobSpec:
    """By the time of a later fold or a `resume`, an alias or a run's name may stand for another model."""
    run_id = spec.network.start_from and models.tracked_run(spec.network.start_from)
    return sizing.starting_from(spec, f"runs:/{run_id}/model") if run_id else spec


def _execute(
    run: tracker.Run, spec: JobSpec, recorder: Recorder, resources: Resources | None, facts: Facts | None
) -> Training:
    checkpoint = run.folder / CHECKPOINT
    go_on = f"fewseg resume {run.id}{' --address URL' * in_job()}"
    try:
        with closing(recorder):
            if resources is None:
                earlier = checkpoint if checkpoint.exists() else None
                outcome = run_job(
                    spec, run.folder, recorder, data=s3.local(spec.source), checkpoint=earlier, facts=facts
                )
            else:
                from fewseg.platform.on_ray.driver import run_on_ray

                outcome = run_on_ray(spec, run.folder, recorder, resources, facts)
        model = outcome.pop("model")
        _publish(run, outcome)
    except Stopped as stopped:
        raise Interrupted(f"Stopped at step {stopped.step}. Go on with: {go_on}") from None
    except Exception as error:
        if is_passing(error) and recorder.has_started:
            error.add_note(f"Then go on with: {go_on}")
        raise
    return _result(run.id, model, outcome)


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


def _at_home(result: dict[str, Any]) -> Training | jobs.DetachedRun:
    """A job's result with its model on this machine or, where its store is out of reach from here, as a URI."""
    if "model" not in result:
        return cast(jobs.DetachedRun, result)
    try:
        model = str(results.model_folder(result["run_id"]))
    except FewsegError:
        model = f"runs:/{result['run_id']}/model"
    return cast(Training, result | {"model": model})
