"""Stored trainings arranged for browsing: by data set, and as curves, per-case scores and differing settings."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Case, Dataset, DataSettings, open_dataset
from fewseg.platform import results, s3
from fewseg.platform.results import Record
from fewseg.platform.tracking import folds, leaderboard
from fewseg.platform.tracking.leaderboard import Row
from fewseg.settings import validated


def cohorts(records: Sequence[Record]) -> dict[str, list[Record]]:
    """The runs of each data set and split, in the order of `records`."""
    found = defaultdict(list)
    for record in records:
        if record["cohort"]:
            found[record["cohort"]].append(record)
    return found


def cohort_names(groups: Mapping[str, Sequence[Record]]) -> dict[str, str]:
    """Each cohort under its folder's name, with its hash where folders share a name or a split was changed."""
    names = {cohort: ", ".join(filter(None, (run["data"], folds.fold_of(run)))) for cohort, (run, *_) in groups.items()}
    counts = Counter(names.values())
    return {cohort: name if counts[name] == 1 else f"{name} (split {cohort[:6]})" for cohort, name in names.items()}


def ranking(records: Sequence[Record]) -> list[Row]:
    return leaderboard.ranked(records)


def boards(table: Sequence[Row]) -> dict[str, list[Row]]:
    """The boards of one data set, under names for what they were scored on. Cross-validations come first."""
    found = {}
    for board in sorted(leaderboard.boards(table), key=lambda board: (board[0]["split"], board[0]["labelled"])):
        first = board[0]
        name = f"Folds of {first['labelled']} patients" if first["folds"] else first["split"].capitalize()
        found[f"{name} (labels {first['cohort'][:6]})" if name in found else name] = board
    return found


def with_details(rows: Sequence[Row], records: Sequence[Record]) -> tuple[list[Row], list[str]]:
    """Some rows of a `ranking` with their classes and intervals, and why any run's file of scores could not be read."""
    faults = []

    def scores(run_id: str) -> dict[str, Any] | None:
        try:
            return results.scores(run_id)
        except FewsegError as error:
            faults.append(str(error))
            return None

    by_id, scores_once = {record["id"]: record for record in records}, cache(scores)
    return [leaderboard.detailed(row, by_id, scores_once) for row in rows], faults


def resume_command(record: Record) -> str | None:
    return f"fewseg resume {record['id'][:8]}" if results.can_resume(record) else None


def stopped(records: Sequence[Record]) -> list[Record]:
    """The runs that can go on, and were cut short from outside rather than by a fault of their own."""
    outside = [record for record in records if record["status"] == "KILLED" or record["error"] == results.LOST]
    return list(filter(results.can_resume, outside))


def validation_metric(record: Record) -> str:
    """The key of a run's validation curve."""
    marked = f"{results.scores_key('validation', True)}/dice"
    return marked if marked in record["metrics"] else "validation/dice"


def scored_splits(record: Record) -> dict[str, bool]:
    """The splits that a run has closing scores of, and whether their labels are partial. Whole ones win."""
    options = ((split, partial) for split in ("validation", "test") for partial in (True, False))
    return dict(one for one in options if f"final/{results.scores_key(*one)}/dice" in record["metrics"])


def curve(run_id: str, metric: str) -> list[dict[str, float]]:
    """The `step`, `seconds` and `value` of each time that `metric` was logged."""
    logged = results.history(run_id, [metric, "seconds"])
    seconds = dict(logged["seconds"])
    return [{"step": s, "seconds": seconds[s], "value": value} for s, value in logged[metric] if s in seconds]


def progress(record: Record) -> tuple[int, float | None]:
    """The step that a run has reached, and the seconds that the rest will take at its pace so far."""
    logged = results.history(record["id"], ["seconds"])["seconds"]
    if not logged:
        return 0, None
    step, seconds = logged[-1]
    return step, record["steps"] and seconds * (record["steps"] - step) / max(step, 1)


def case_dice(run_id: str, split: str) -> dict[str, float]:
    """Each scored case's mean Dice, worst first."""
    cases = ((results.scores(run_id) or {}).get(split) or {}).get("cases", [])
    scored = [(case["case"], case["mean"]["dice"]) for case in cases if case["mean"]["dice"] is not None]
    return dict(sorted(scored, key=lambda pair: pair[1]))


def row_case_dice(row: Row) -> dict[str, float]:
    """The same for a row of the leaderboard, averaged over its seeds."""
    seeds = [case_dice(run_id, row["split"]) for run_id in row["runs"]]
    return {case: sum(seed[case] for seed in seeds) / len(seeds) for case in seeds[0] if all(case in s for s in seeds)}


def trainings(row: Row, records: Mapping[str, Record]) -> list[str]:
    """The runs that have a row's learning curves: one for each seed and fold."""
    return [run_id for seed in row["runs"] for run_id in folds.trainings(records[seed]) if run_id in records]


def differing_settings(records: Sequence[Record]) -> dict[str, list[Any]]:
    """Each setting on which the runs disagree, with every run's value; None where a run has no such setting."""
    keys = sorted({key for record in records for key in record["settings"]} - {"seed", "source"})
    columns = {key: [record["settings"].get(key) for record in records] for key in keys}
    return {key: values for key, values in columns.items() if any(value != values[0] for value in values)}


def dataset_of(record: Record) -> Dataset:
    """The data that a run was trained on, in that run's split."""
    settings = validated(DataSettings, (results.document(record["id"], "spec.json") or {}).get("data", {}))
    split = (results.document(record["id"], "facts.json") or {}).get("split")
    try:
        return open_dataset(s3.local(record["source"]), settings, split=split)
    except (FewsegError, OSError) as error:
        raise FewsegError(
            f"The scans of this run are read from where it was trained on them, {record['source']}. {error}"
        ) from None


def case_named(dataset: Dataset, name: str) -> Case:
    for case in (*dataset.test, *dataset.validation, *dataset.labelled, *dataset.unlabelled):
        if case.name == name:
            return case
    raise FewsegError(f"{name} is no longer in {dataset.path}, or cannot be read. `fewseg check` lists what is wrong.")
