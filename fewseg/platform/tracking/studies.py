"""A search as plain data: the document that its MLflow run keeps. Reading it needs neither Ray nor Optuna."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

import yaml

from fewseg.errors import FewsegError
from fewseg.platform import results
from fewseg.platform.tracking import store

DOCUMENT = "study.json"
FORMAT = 1


class TrialRecord(TypedDict):
    """One trial of a search."""

    number: int
    params: dict[str, Any]
    state: Literal["RUNNING", "COMPLETE", "PRUNED", "FAIL", "INTERRUPTED"]
    dice: float | None
    """On validation: its saved model's if it is complete, else its latest."""
    step: int | None
    run_id: str | None
    error: str | None
    rungs: dict[str, float]
    """Its scores where ASHA judged it, by the percentage of its steps."""


class Best(TypedDict):
    """The complete trial with the highest validation Dice."""

    number: int
    params: dict[str, Any]
    dice: float
    run_id: str
    settings: dict[str, Any]
    """What `train` needs to repeat it."""


class StudyDocument(TypedDict):
    """A search's space and trials."""

    wanted: int
    """The number of trials that was asked for."""
    partial: bool
    """Whether the validation labels are partial. Every `dice` then counts only marked voxels, and is no scan's."""
    space: dict[str, Any]
    trials: list[TrialRecord]
    importances: dict[str, float]


def scores_differ(trials: Iterable[TrialRecord]) -> bool:
    """If not, a setting's importance would only tell which trials happened to be stopped."""
    scores = [trial["dice"] for trial in trials if trial["state"] in ("COMPLETE", "PRUNED")]
    return len({round(dice, 4) for dice in scores if dice is not None}) > 1


def get_study(run_id: str) -> dict[str, Any]:
    """A finished or running search: a `StudyDocument` with `run_id`, `status` and `best`, which may still be None."""
    record = results.get_run(run_id)
    if record["kind"] != "tune":
        raise FewsegError(f"Run {run_id} is not a search; `fewseg tune` makes those.")
    ours = record["tags"].get("host") == results.host() and (store.run_folder(run_id) / "journal.jsonl").exists()
    study: dict[str, Any] = {"format": FORMAT, "wanted": 0, "space": {}, "trials": [], "importances": {}, "best": None}
    study |= {"partial": False} | (results.document(run_id, DOCUMENT, fresh=not ours) or {})
    if study.pop("format") > FORMAT:
        raise FewsegError(f"The search {run_id} was written by a later fewseg. Upgrade fewseg to read it.")
    for trial in study["trials"]:
        if trial["state"] == "RUNNING" and record["status"] != "RUNNING":
            trial["state"] = "INTERRUPTED"
    if not scores_differ(study["trials"]):  # earlier releases stored importances even so
        study["importances"] = {}
    return {"run_id": run_id, "status": record["status"], **study}


def best_file(best: Mapping[str, Any]) -> bytes:
    """A study's `best` as a file for `train --config`."""
    header = f"# Trial {best['number']}, run {best['run_id']}: validation score {best['dice']:.4f}\n"
    settings = json.loads(json.dumps(best["settings"], default=str))
    return (header + yaml.safe_dump(settings, sort_keys=False)).encode()  # the order of data.classes counts
