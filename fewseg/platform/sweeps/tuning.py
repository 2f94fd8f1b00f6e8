"""`tune`: search settings with Optuna, on validation alone, in an MLflow run that can be taken up again."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from filelock import FileLock

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.files import home
from fewseg.platform import results
from fewseg.platform.on_ray import jobs
from fewseg.platform.sweeps import search_space
from fewseg.platform.sweeps.placement import slots_for
from fewseg.platform.sweeps.runner import run_sweep
from fewseg.platform.sweeps.search_space import Space
from fewseg.platform.sweeps.searcher import StudySearch
from fewseg.platform.sweeps.study import Recipe, Study, count_ended, stored_trials
from fewseg.platform.sweeps.sweep import check_counts, checked_data, destination, dotted, stoppable
from fewseg.platform.tracking import provenance, reports, store, studies, tracker
from fewseg.settings import read_settings
from fewseg.trainers.presets import source_of, stated

MOST_TRIALS = 1000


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
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    out: str | Path | None = None,
    address: str | None = None,
    detach: bool = False,
) -> dict[str, Any]:
    """Search `space` (a file or mapping) until the study has `trials` trials; the same call again goes on with it.

    Returns the study as `studies.get_study` does, and `config`, a file of the best settings for `train`, in `out`.
    """
    check_counts(trials=trials, parallel=parallel)
    if trials > MOST_TRIALS:
        raise FewsegError(f"--trials {trials}: a search may have {MOST_TRIALS}.")
    address = destination(data, address, detach, out)
    options: dict[str, Any] = {"method": method, "network": network, "preset": preset, "labelled": labelled}
    options |= {"steps": steps, "seed": seed, "workers": workers}
    recipe = Recipe(source_of(data), stated(config, settings, **options))
    entries = space if space is None or isinstance(space, Mapping) else read_settings(space)
    base = recipe.spec({})
    chosen = None if entries is None else search_space.build_space(entries, recipe.spec)
    if chosen == {}:
        raise FewsegError(f"The search space {space} is empty. Add a line such as 'network.width: [8, 16]'.")
    if address:
        arguments = {"data": base.source, "trials": trials, "space": entries, "settings": settings, **options}
        files = {"config": config}
        result = jobs.submit("tune", arguments | {"parallel": parallel}, address=address, detach=detach, files=files)
    else:
        result = _search(recipe, chosen, set(dotted(settings or {})), trials, parallel)
    if "best" not in result:
        return result
    folder = out or store.run_folder(result["run_id"])
    (path,) = reports.save(folder, "best", {".yaml": studies.best_file(result["best"])})
    return result | {"config": str(path)}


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
            study = Study(run, recipe, space, wanted, bool(dataset.unlabelled))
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
    with FileLock(home() / "search.lock"):  # or the same command, started twice, would make two searches
        earlier = _search_of(key)
        if earlier:
            studies.get_study(earlier)  # fetches what another machine has added, before the run becomes ours
        return tracker.reopen(earlier) if earlier else tracker.start("tune", name, **about)
