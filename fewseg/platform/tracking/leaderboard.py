"""From run records to a table: one row for each recipe, over its seeds, beside its supervised baseline."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from statistics import fmean, stdev
from typing import Any, Literal, TypedDict

import numpy as np

from fewseg.imaging.metrics import intervals

BASELINE = "supervised"

Record = Mapping[str, Any]
Row = dict[str, Any]
Report = Mapping[str, Any]

# These leave the recipe as it is. The data settings count through the fingerprint.
_INCIDENTAL = ("seed", "source", "checkpoint_minutes", "data")
# A gain over a baseline that differs in one of these would say nothing about the unlabelled scans.
_LIKE_FOR_LIKE = ("network.name", "preset", "steps", "scoring.enhanced")


class ClassMeans(TypedDict):
    """One class, as the mean over seeds."""

    name: str
    dice: float | None
    hd95: float | None


class ComparisonRow(TypedDict):
    """One recipe on one set of labels, over its seeds. What cannot be given is None."""

    method: str
    variant: str
    """The method, with the settings that tell it from the other rows."""
    network: str
    preset: str
    steps: int
    labelled: int
    """Patients."""
    data: str
    cohort: str
    """Equal for rows that were scored on the same cases."""
    split: Literal["test", "validation"]
    """The cases that were scored."""
    seeds: list[int]
    runs: list[str]
    dice_by_seed: list[float]
    dice: float
    dice_spread: float | None
    """The standard deviation over seeds."""
    hd95: float | None
    hd95_spread: float | None
    unit: str | None
    """Of `hd95`."""
    missed: float | None
    classes: dict[str, ClassMeans]
    """By label value."""
    patients: int | None
    """How many were scored."""
    basis: str | None
    """Which cases validation scores rest on, in a sentence."""
    seconds: float
    gain: float | None
    """Dice minus that of the baseline."""
    gain_interval: list[float] | None
    """95%, resampling patients."""
    baseline: list[str] | None
    """The supervised runs that the gain is over."""


def rows(
    records: Iterable[Record], scores: Callable[[str], Report | None], labels: Mapping[str, str] | None = None
) -> list[Row]:
    """A `ComparisonRow` for each recipe among the finished trainings in `records`, in the order of `boards`.

    `scores` gives a run's full scores, as `results.scores` does; `labels` may name the variant of a run id.
    """
    scores, groups = cache(scores), _groups(records)
    kin = defaultdict(list)
    for runs in groups:
        kin[runs[0]["cohort"], _split(runs[0]), runs[0]["labelled"]].append(runs)
    table = []
    for family in kin.values():
        firsts = [runs[0] for runs in family]
        variants, varying = _variants(firsts), _varying(firsts)
        supervised = [runs for runs in family if runs[0]["method"] == BASELINE]
        for runs in family:
            first, baseline = runs[0], _baseline(runs[0], supervised, varying)
            variant = (labels or {}).get(first["id"]) or variants[first["id"]]
            gain = _gain(runs, baseline, scores) if baseline else dict.fromkeys(("gain", "gain_interval", "baseline"))
            table.append({"method": first["method"], "variant": variant, **_summary(runs, scores), **gain})
    return [row for board in boards(table) for row in board]


def boards(table: Iterable[Row]) -> list[list[Row]]:
    """The rows that were scored on the same cases, and so may be ranked together: by label count, then best first."""
    found = defaultdict(list)
    for row in table:
        found[row["cohort"], row["split"]].append(row)
    return [sorted(board, key=lambda row: (row["labelled"], -row["dice"])) for board in found.values()]


def gain_interval(ours: Sequence[Report], theirs: Sequence[Report]) -> list[float] | None:
    """The 95% interval of the difference in mean Dice between two sets of seeds, resampling whole patients."""
    cohorts = [{case["patient"] for case in report["cases"]} for report in (*ours, *theirs)]
    if any(cohort != cohorts[0] for cohort in cohorts):
        return None
    draws = intervals.draws(len(cohorts[0]))
    first, second = (np.mean([_resampled(one, draws) for one in side], axis=0) for side in (ours, theirs))
    return intervals.interval(first - second, len(cohorts[0]))


def _resampled(report: Report, draws: np.ndarray) -> np.ndarray:
    """Mean Dice as `summarise` takes it, for each row of `draws`, which says how often each patient counts."""
    cases = report["cases"]
    dice = np.array([[case["classes"][value]["dice"] for value in report["classes"]] for case in cases], float)
    return intervals.mean_of_classes(intervals.class_means(dice, [case["patient"] for case in cases], draws))


def _split(record: Record) -> str:
    return "test" if "final/test/dice" in record["metrics"] else "validation"


def _recipe(record: Record) -> dict[str, Any]:
    return {key: value for key, value in record["settings"].items() if key.partition(".")[0] not in _INCIDENTAL}


def _code(record: Record) -> str:
    """Its `training_code`. A run from before that was kept has only the hash of the whole package."""
    return record["tags"].get("training_code") or record["tags"].get("code", "")


def _groups(records: Iterable[Record]) -> list[list[Record]]:
    """The runs of each recipe and code on each data set, by seed. Of a seed that was run twice, the newer."""
    found: dict[tuple, dict[int, Record]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record["started"]):
        if record["status"] == "FINISHED" and f"final/{_split(record)}/dice" in record["metrics"]:
            recipe = json.dumps(_recipe(record), sort_keys=True)
            found[record["fingerprint"], record["tags"].get("version"), _code(record), recipe][record["seed"]] = record
    return [[runs[seed] for seed in sorted(runs)] for runs in reversed(found.values())]


def _varying(records: Sequence[Record]) -> set[str]:
    """The settings on which the recipes do not all agree."""
    recipes = [_recipe(record) for record in records]
    return {key for key in set().union(*recipes) if any(one.get(key) != recipes[0].get(key) for one in recipes)}


def _variants(family: Sequence[Record]) -> dict[str, str]:
    """Each run's method, with the settings or code that tell it from the others which the table would show alike."""
    alike = defaultdict(list)
    for run in family:
        alike[run["method"], run["network"], run["preset"]].append(run)
    preset = ["preset"] if len({run["preset"] for run in family}) > 1 else []
    names = {}
    for runs in alike.values():
        keys = preset + sorted(_varying(runs))
        codes = len({_code(run) for run in runs}) > 1
        for run in runs:
            values = {key: run["settings"][key] for key in keys if key in run["settings"]}
            shown = [f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items()]
            shown += [f"code={_code(run)[-6:]}"] * codes
            names[run["id"]] = f"{run['method']}[{','.join(shown)}]" if shown else run["method"]
    return names


def _baseline(run: Record, supervised: Sequence[list[Record]], varying: set[str]) -> list[Record] | None:
    """The supervised recipe on the same labels that is nearest to this one, in fewseg's code and then in settings."""
    if run["method"] == BASELINE:
        return None
    candidates = []
    for runs in supervised:
        differences = {key for key in varying if run["settings"].get(key) != runs[0]["settings"].get(key)}
        if runs[0]["fingerprint"] == run["fingerprint"] and differences.isdisjoint(_LIKE_FOR_LIKE):
            other_code = _code(runs[0]).partition("+")[0] != _code(run).partition("+")[0]
            candidates.append(((other_code, len(differences)), runs))
    return min(candidates, key=lambda pair: pair[0])[1] if candidates else None


def _final(runs: Sequence[Record], name: str) -> list[float]:
    key = f"final/{_split(runs[0])}/{name}"
    return [run["metrics"][key] for run in runs if key in run["metrics"]]


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _summary(runs: Sequence[Record], scores: Callable[[str], Report | None]) -> Row:
    first, split = runs[0], _split(runs[0])
    outcome = scores(first["id"]) or {}
    report = outcome.get(split) or {}
    row = {key: first[key] for key in ("network", "preset", "steps", "labelled", "data", "cohort")}
    row |= {"split": split, "seeds": [run["seed"] for run in runs], "runs": [run["id"] for run in runs]}
    for name in ("dice", "hd95"):
        values = _final(runs, name)
        row |= {name: _mean(values), f"{name}_spread": stdev(values) if len(values) > 1 else None}
    return row | {
        "dice_by_seed": _final(runs, "dice"),
        "unit": report.get("unit"),
        "missed": _mean(_final(runs, "missed")),
        "classes": {
            value: {
                "name": about["name"],
                **{name: _mean(_final(runs, f"{name}/{value}")) for name in ("dice", "hd95")},
            }
            for value, about in report.get("classes", {}).items()
        },
        "patients": len({case["patient"] for case in report["cases"]}) if report else None,
        "basis": outcome.get("basis") if split == "validation" else None,
        "seconds": fmean(run["seconds"] for run in runs),
    }


def _gain(runs: Sequence[Record], baseline: Sequence[Record], scores: Callable[[str], Report | None]) -> Row:
    split = _split(runs[0])
    ours, theirs = ([(scores(run["id"]) or {}).get(split, {}) for run in side] for side in (runs, baseline))
    return {
        "gain": fmean(_final(runs, "dice")) - fmean(_final(baseline, "dice")),
        "gain_interval": gain_interval(ours, theirs) if all(ours + theirs) else None,
        "baseline": [run["id"] for run in baseline],
    }
