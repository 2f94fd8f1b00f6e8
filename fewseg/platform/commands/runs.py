"""`runs list`, `show` and `delete`."""

import builtins
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any, TypedDict, cast

from fewseg.console import console, say
from fewseg.errors import FewsegError
from fewseg.imaging.metrics.scores import Scores
from fewseg.imaging.naming import counted
from fewseg.platform import results
from fewseg.platform.registry import logged, models, names
from fewseg.platform.registry.removal import Removal, plan_removal, remove
from fewseg.platform.results import scores_key
from fewseg.platform.tracking import store

__all__ = ["delete", "list", "show", "tracking_uri"]


class RunSummary(TypedDict):
    """A run. What its kind does not have is None."""

    run_id: str
    name: str
    kind: str
    """The command that made it: train, folds, compare, tune or spectral."""
    status: str
    """RUNNING, FINISHED, KILLED (stopped) or FAILED."""
    started: float
    """In seconds since 1970."""
    ended: float | None
    data: str | None
    method: str | None
    steps: int | None
    labelled: int | None
    """Patients."""
    validation_dice: float | None
    """Of the saved model. None for one that has learnt from all folds, and so perhaps from the validation cases."""
    cross_validation_dice: float | None
    test_dice: float | None
    marked_dice: dict[str, float]
    """By split, on the marked voxels of partial labels. The three above are of whole labels alone."""
    model: str | None
    """A runs:/ URI, which fewseg and MLflow both take."""
    parent: str | None
    children: int
    """How many runs it has, such as a search's trials."""


class RunList(TypedDict):
    runs: builtins.list[RunSummary]
    """Newest first."""


class RunDetails(RunSummary):
    error: str | None
    warnings: builtins.list[str]
    folder: str | None
    """Of its files on this machine, if there are any."""
    logged_model: str | None
    """The models:/ URI of its logged model in MLflow. A run of 0.2.0 or before has none."""
    registered: builtins.list[str]
    """The URIs of its model in the registry: versions and aliases."""
    validation: Scores | None
    cross_validation: Scores | None
    test: Scores | None
    settings: dict[str, Any]
    """By the key that `--set` takes."""
    metrics: dict[str, float]
    """The last value of each."""
    runs: builtins.list[RunSummary]
    """Its children."""


class Deletion(TypedDict):
    deleted: builtins.list[str]
    """Run ids, children included. Empty if the answer was no."""
    unregistered: builtins.list[str]
    """The URIs of the registered versions that went with them."""
    notes: builtins.list[str]
    """What it means for the runs that stay."""


class _Listing:
    """All runs, and how they hang together."""

    def __init__(self) -> None:
        self.records = {record["id"]: record for record in results.list_runs()}
        self.children = Counter(record["parent"] for record in self.records.values())
        self.pooled = {run["tags"]["model"]: run for run in self.records.values() if "model" in run["tags"]}
        """The cross-validation of each model that has one."""


def _summary(record: results.Record, listing: _Listing) -> RunSummary:
    has_model = (record["kind"], record["status"]) == ("train", "FINISHED")
    model, metrics = record["id"] if has_model else record["tags"].get("model"), record["metrics"]
    labelled, settings = record["labelled"], record["settings"]
    of_all_folds = settings.get("data.folds") and not settings.get("data.fold")
    scored = {"validation": {} if of_all_folds else metrics, "test": metrics}
    scored["cross_validation"] = listing.pooled.get(record["id"], record)["metrics"]
    whole, marked = (
        {split: own[key] for split, own in scored.items() if (key := f"final/{scores_key(split, partial)}/dice") in own}
        for partial in (False, True)
    )
    return {
        "run_id": record["id"],
        "name": record["name"],
        "kind": record["kind"],
        "status": record["status"],
        "started": record["started"],
        "ended": record["ended"],
        "data": record["data"],
        "method": record["method"],
        "steps": record["steps"],
        "labelled": labelled if isinstance(labelled, int) else None,
        "validation_dice": whole.get("validation"),
        "cross_validation_dice": whole.get("cross_validation"),
        "test_dice": whole.get("test"),
        "marked_dice": marked,
        "model": f"runs:/{model}/model" if model else None,
        "parent": record["parent"],
        "children": listing.children[record["id"]],
    }


def list(*, children: bool = False) -> RunList:
    """List the runs in the tracking store.

    Args:
        children: Also list the runs that are part of another, such as a search's trials.

    Returns:
        The runs, newest first.

    Example:
        >>> run = fewseg.train("scans", method="supervised", preset="quick", steps=2)
        >>> newest = fewseg.runs.list()["runs"][0]
        >>> newest["run_id"] == run["run_id"], newest["status"]
        (True, 'FINISHED')
    """
    listing = _Listing()
    # The model of `train --folds` is a child in the store, but it is what the user came for.
    shown = (
        r
        for r in listing.records.values()
        if children or r["parent"] not in listing.records or r["id"] in listing.pooled
    )
    return {"runs": [_summary(run, listing) for run in shown]}


def show(run: str) -> RunDetails:
    """Describe one run.

    Args:
        run: Its name, the start of its id, its folder, or a runs:/ or models:/ URI.

    Returns:
        Its state, scores, settings and children, and where its model is.

    Example:
        >>> run = fewseg.train("scans", method="supervised", preset="quick", steps=2)
        >>> fewseg.runs.show(run["run_id"][:8])["settings"]["steps"]
        2
    """
    record = results.get_run(run_id := models.run_id_of(run))
    if not record["kind"]:
        raise FewsegError(f"Run {run_id} is not one of fewseg's, or its files are deleted. MLflow's pages show it.")
    summary = _summary(record, listing := _Listing())
    outcome = (results.scores(run_id) if "final/seconds" in record["metrics"] else None) or {}
    with store.asking(f"run {run_id}") as client:
        model, registered = logged.ready_model(client, client.get_run(run_id)), []
        for found in results.pages(client.search_model_versions, f"run_id = '{run_id}'"):
            aliases = client.get_model_version(found.name, found.version).aliases  # a search leaves them out
            registered += [f"models:/{found.name}{end}" for end in (f"/{found.version}", *(f"@{a}" for a in aliases))]
    folder = store.run_folder(run_id)
    validated = summary["validation_dice"] is not None or "validation" in summary["marked_dice"]
    return {
        **summary,
        "error": record["error"],
        "warnings": record["tags"].get("warnings", "").splitlines(),
        "folder": str(folder) if folder.exists() else None,
        "logged_model": model.model_uri if model else None,
        "registered": sorted(registered),
        "validation": outcome.get("validation") if validated else None,
        "cross_validation": (folded := outcome.get("cross_validation"))
        and cast(Scores, {k: folded[k] for k in Scores.__annotations__ if k in folded}),
        "test": outcome.get("test"),
        "settings": dict(sorted(record["settings"].items())),
        "metrics": record["metrics"],
        "runs": [_summary(child, listing) for child in listing.records.values() if child["parent"] == run_id],
    }


def delete(runs: str | Iterable[str], *, yes: bool = False, unregister: bool = False) -> Deletion:
    """Delete runs for good, with their children, models and other files, here and in the tracking store.

    It refuses a run that is running, and one that is part of a search.

    Args:
        runs: One or several, each by its name, the start of its id, its folder, or a URI.
        yes: Do not ask first. Without a terminal to ask at, this is required.
        unregister: Also delete the registered versions of their models. Without this, those are a refusal.

    Returns:
        What was deleted.

    Example:
        >>> run = fewseg.train("scans", method="supervised", preset="quick", steps=2)
        >>> fewseg.runs.delete(run["run_id"], yes=True)["deleted"] == [run["run_id"]]
        True
    """
    several = isinstance(runs, Iterable) and not isinstance(runs, str)
    run_ids = [models.run_id_of(str(run)) for run in (runs if several else [runs])]
    if not run_ids:
        raise FewsegError("Name at least one run to delete. `fewseg runs list` shows the runs.")
    removal = plan_removal(run_ids, unregister)
    if not yes:
        if not _agreed(removal):
            return {"deleted": [], "unregistered": [], "notes": []}
        # An answer may take hours, in which a run may be resumed, be registered or gain children.
        shown, removal = removal, plan_removal(run_ids, unregister)
        if (len(shown.runs), shown.versions) != (len(removal.runs), removal.versions):
            raise FewsegError("The runs have changed since the question, so nothing was deleted. Repeat the command.")
    remove(removal)
    return {"deleted": [run["id"] for run in removal.runs], "unregistered": removal.uris, "notes": removal.notes}


def _agreed(removal: Removal) -> bool:
    what = f"{counted(len(removal.runs), 'run')}, with the models and all other files"
    lines = [f"This deletes {what}, for good:", names.listed(removal.runs)]
    lines += [*(f"  {uri} in the registry" for uri in removal.uris), *removal.notes]
    if not (sys.stdin and sys.stdin.isatty()):
        lines.append("There is no terminal to ask at, so nothing was deleted. Add --yes, or yes=True in Python.")
        raise FewsegError("\n".join(lines))
    say("\n".join(lines))
    console.print("Delete? [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def tracking_uri() -> str:
    """The address of the tracking store, for MLflow's own functions, which do not know fewseg's default.

    Returns:
        `MLFLOW_TRACKING_URI`, or else the embedded store, which this makes ready for use.

    Example:
        >>> fewseg.runs.tracking_uri()
        'sqlite:///.../mlflow.db'
    """
    with store.asking("its address"):
        return store.tracking_uri()
