"""`tune`: search settings with Optuna, on validation alone, in an MLflow run that can be taken up again."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any, Literal, NotRequired, cast, overload

from filelock import FileLock

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.files import home, require_paths
from fewseg.platform import results, sizing
from fewseg.platform.on_ray import jobs
from fewseg.platform.sweeps import search_space
from fewseg.platform.sweeps.placement import slots_for
from fewseg.platform.sweeps.runner import run_sweep
from fewseg.platform.sweeps.search_space import Space
from fewseg.platform.sweeps.searcher import StudySearch
from fewseg.platform.sweeps.study import Recipe, Study, count_ended, stored_trials
from fewseg.platform.sweeps.sweep import check_counts, checked_data, destination, dotted, stoppable
from fewseg.platform.tracking import provenance, reports, store, studies, tracker
from fewseg.platform.tracking.studies import StudyDocument
from fewseg.settings import read_settings
from fewseg.trainers.presets import source_of, stated
from fewseg.trust import trust_typed

MOST_TRIALS = 1000


class Search(StudyDocument):
    """A finished search."""

    run_id: str
    status: str
    best: studies.Best
    config: str
    """A file of the best settings, for `train`."""
    job_id: NotRequired[str]
    """If it ran as a job on a cluster."""


@overload
def tune(
    data: str | Path,
    *,
    trials: int = 20,
    space: str | Path | Mapping[str, Any] | None = None,
    method: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    labelled: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
    detach: Literal[False] = False,
) -> Search: ...
@overload
def tune(
    data: str | Path,
    *,
    trials: int = 20,
    space: str | Path | Mapping[str, Any] | None = None,
    method: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    labelled: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
    detach: bool,
) -> Search | jobs.DetachedRun: ...
def tune(
    data: str | Path,
    *,
    trials: int = 20,
    space: str | Path | Mapping[str, Any] | None = None,
    method: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    labelled: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
    detach: bool = False,
) -> Search | jobs.DetachedRun:
    """Search for the settings that score best on the validation cases, with Ray Tune and Optuna.

    The same call again goes on with the same search.

    Args:
        data: The data set: a folder or an s3:// prefix.
        trials: Trials in all, counting those of the same search so far.
        space: The settings to search: a file, or a dict of lists and `{"low", "high", "log"}` ranges.
            By default Beta alpha, EMA decay and the warm-up.
        method: How to learn from unlabelled scans, such as "pict" or "supervised". By default the preset's.
        network: The architecture, such as "unet".
        preset: "default" (our best recipe), "quick" (minutes on a CPU) or "paper".
        labelled: Use the labels of this many patients, and hide the rest.
        steps: Optimiser steps of each trial. By default the preset's.
        minutes: Instead of `steps`: as many as let one training, alone on its device, take about this long.
        seed: Decides the values that are drawn, and is every trial's seed.
        workers: Makes each trial a job of this many workers.
        config: A YAML or JSON file of settings.
        settings: Single settings, such as `{"network.width": 8}`. They win over the file and the other arguments.
        parallel: Trainings at a time; more than there are GPUs share them. By default, what fits.
        out: The folder for best.yaml. By default the run's.
        address: A Ray cluster to run on, as http://HOST:8265. By default `RAY_ADDRESS`.
        detach: With a cluster, return as soon as it has accepted the job.

    Returns:
        Every trial, and the best one or, with `detach`, the job.

    Example:
        >>> search = fewseg.tune("scans", trials=2, space={"network.width": [8]}, preset="quick", steps=2, parallel=1)
        >>> [trial["params"] for trial in search["trials"]]
        [{'network.width': 16}, {'network.width': 8}]
        >>> search["config"]  # for `train`
        '.../best.yaml'
    """
    check_counts(trials=trials, parallel=parallel)
    sizing.check_minutes(minutes, steps)
    if trials > MOST_TRIALS:
        raise FewsegError(f"--trials {trials}: a search may have {MOST_TRIALS}.")
    address = destination(data, address, detach, out)
    options: dict[str, Any] = {"method": method, "network": network, "preset": preset, "labelled": labelled}
    options |= {"steps": steps, "seed": seed, "workers": workers}
    trust_typed(options, settings, space)
    recipe = Recipe(source_of(data), stated(config, settings, **options))
    entries = _space_entries(space)
    base = recipe.spec({})
    chosen = None if entries is None else search_space.build_space(entries, recipe.spec)
    if chosen == {}:
        raise FewsegError(f"The search space {space} is empty. Add a line such as 'network.width: [8, 16]'.")
    if address:
        arguments = {"data": base.source, "trials": trials, "space": entries, "settings": settings, **options}
        files = {"config": config}
        result = jobs.submit(
            "tune", arguments | {"parallel": parallel, "minutes": minutes}, address=address, detach=detach, files=files
        )
    else:
        recipe = Recipe(recipe.data, recipe.given | sizing.for_the_cluster(recipe.given))
        if minutes:
            recipe = Recipe(recipe.data, recipe.given | {"steps": sizing.sweep_steps(recipe.spec({}), minutes)})
        result = _search(recipe, chosen, set(dotted(settings or {})), trials, parallel)
    if "best" not in result:
        return cast(jobs.DetachedRun, result)
    folder = out or store.run_folder(result["run_id"])
    (path,) = reports.save(folder, "best", {".yaml": studies.best_file(result["best"])})
    return cast(Search, result | {"config": str(path)})


def _space_entries(space: str | Path | Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    if space is None or isinstance(space, Mapping):
        return space
    require_paths("Give a YAML or JSON file, or a dict.", space=space)
    return read_settings(space)


def _search(recipe: Recipe, space: Space | None, pinned: set[str], wanted: int, parallel: int | None) -> dict[str, Any]:
    base = recipe.spec({})
    with stoppable() as stop:
        dataset = checked_data(base)
        if not dataset.held_out:
            raise FewsegError(
                "No patient is held out for validation, so a search would pick what fits the training labels best. "
                "Label another patient, lower --labelled, or set data.validation=1."
            )
        space = space or _default_space(recipe, pinned, bool(dataset.unlabelled))
        key = study_key(recipe, space, dataset.fingerprint)
        known = stored_trials(_search_of(key))
        data = PurePath(base.source).name
        about: dict[str, Any] = {
            "params": base.model_dump(mode="json"),
            "tags": {"data": data, "study": key, "cohort": dataset.cohort},
        }
        with (
            slots_for(base, max(wanted, len(known)) - count_ended(known), parallel) as slots,
            _opened(key, f"{data} search", about) as run,
        ):
            study = Study(run, recipe, space, wanted, dataset)
            jobs.accept(run_id=run.id)
            say(f"Search {run.id} over {', '.join(space)}: {count_ended(study.trials)} of {study.wanted} trials done.")
            if slots:
                run_sweep(study, StudySearch(study), run.id, slots, stop)
            best = study.best()
            if not best:
                raise FewsegError(f"No trial finished. {next((t['error'] for t in study.trials if t['error']), '')}")
            run.log_bytes("best.yaml", studies.best_file(best))
    return {"run_id": run.id, "status": "FINISHED", **study.document(), "best": best}


def study_key(recipe: Recipe, space: Space, fingerprint: str) -> str:
    """Equal for searches of one space with the same settings, data and training code."""
    base, described = recipe.spec({}), search_space.described(space)
    key = provenance.run_key(base.model_dump(mode="json"), fingerprint, provenance.training_code(base))
    # The user's own methods and networks may be among the choices.
    choices = [{name: value} for name in ("method.name", "network.name") for value in described.get(name, ())]
    return provenance.key_of(key, described, [provenance.training_code(recipe.spec(choice)) for choice in choices])


def _default_space(recipe: Recipe, pinned: set[str], unlabelled: bool) -> Space:
    base = recipe.spec({})
    entries = {key: entry for key, entry in search_space.default_space(base, unlabelled).items() if key not in pinned}
    if not entries:
        raise FewsegError(f"{base.method.name} has nothing left to search here. Name settings with --space FILE.")
    return search_space.build_space(entries, recipe.spec)


def _search_of(key: str) -> str | None:
    return next((run["id"] for run in results.list_runs(study=key)), None)


def _opened(key: str, name: str, about: dict[str, Any]) -> tracker.Run:
    with FileLock(home() / "search.lock", mode=0o600):  # or one command, started twice, would make two searches
        earlier = _search_of(key)
        if earlier:
            studies.get_study(earlier)  # fetches what another machine has added, before the run becomes ours
        return tracker.reopen(earlier) if earlier else tracker.start("tune", name, **about)
