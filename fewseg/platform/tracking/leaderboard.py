"""From run records to a table: one row for each recipe, over its seeds, beside its supervised baseline."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from statistics import fmean, stdev
from typing import Any, Literal, TypedDict

from fewseg.imaging.naming import some
from fewseg.platform.results import scores_key
from fewseg.platform.tracking import folds
from fewseg.platform.tracking.intervals import Report, dice_interval, gain_interval
from fewseg.platform.tracking.recipes import BASELINE, Recipe, names, varying

Record = Mapping[str, Any]
Row = dict[str, Any]
Seeds = dict[int, Record]
"""The runs of one recipe."""

CROSS_VALIDATION = "cross_validation"
# In the warning of a run whose unlabelled terms never started, which is all that every release has kept of that.
_LABELLED_ONLY = "trained on the labelled cases alone"


class ClassMeans(TypedDict):
    """One class, as the mean over seeds."""

    name: str
    dice: float | None
    hd95: float | None


class ComparisonRow(TypedDict):
    """One recipe on one set of labels, over its seeds. What cannot be given is None."""

    method: str
    variant: str
    """The method, with whatever tells it from the other rows."""
    network: str
    preset: str
    steps: int
    labelled: int
    """Patients."""
    data: str
    cohort: str
    """Equal for rows that were scored on the same cases."""
    split: Literal["test", "validation", "cross_validation"]
    """The cases that were scored."""
    partial: bool
    """Whether their labels are partial. Every Dice of the row then counts only marked voxels, and is no scan's."""
    folds: int | None
    seeds: list[int]
    runs: list[str]
    """One for each seed. With folds, it pools them."""
    dice_by_seed: list[float]
    dice: float
    dice_spread: float | None
    """The standard deviation over seeds."""
    dice_interval: list[float] | None
    """With folds: 95%, over patients."""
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
    """What the scores rest on, in a sentence, unless it is test cases."""
    seconds: float
    gain: float | None
    """Dice minus that of the baseline, over the seeds that both have."""
    gain_interval: list[float] | None
    """95%, resampling patients."""
    baseline: list[str] | None
    """The supervised runs that the gain is over."""
    gain_note: str | None
    """Why a method has no gain, or one over fewer seeds than its own."""
    labelled_only: bool
    """Whether any of its runs never started the method's unlabelled terms."""
    warnings: list[str]


def rows(
    records: Iterable[Record], scores: Callable[[str], Report | None], labels: Mapping[str, str] | None = None
) -> list[Row]:
    """A `ComparisonRow` for each recipe among the finished runs in `records`, in the order of `boards`.

    `scores` gives a run's full scores, as `results.scores` does; `labels` may name the variant of a run id.
    """
    by_id, scores = {record["id"]: record for record in records}, cache(scores)
    return [detailed(row, by_id, scores) for row in ranked(by_id.values(), labels)]


def ranked(records: Iterable[Record], labels: Mapping[str, str] | None = None) -> list[Row]:
    """`rows` without what needs the runs' files (classes and intervals), and so quick for any number."""
    table = []
    for board in _recipes(records):
        variants, keys = names(list(board)), varying(list(board))
        supervised = {recipe: seeds for recipe, seeds in board.items() if recipe.method == BASELINE}
        for recipe, seeds in reversed(board.items()):
            row = _summary([seeds[seed] for seed in sorted(seeds)])
            variant = (labels or {}).get(row["runs"][0]) or variants[recipe]
            gain = dict.fromkeys(("gain", "gain_interval", "baseline", "gain_note"))
            gain |= {} if recipe in supervised else _gain(recipe, seeds, supervised, keys)
            table.append({"method": recipe.method, "variant": variant, **row, **gain})
    return [row for board in boards(table) for row in board]


def detailed(row: Row, records: Mapping[str, Record], scores: Callable[[str], Report | None]) -> Row:
    """A row of `ranked` with its classes and intervals, as far as its runs' files give them."""

    def reports(run_ids: Iterable[str]) -> list[Report]:
        return [(scores(run_id) or {}).get(row["split"]) or {} for run_id in run_ids]

    runs, ours = [records[run_id] for run_id in row["runs"]], reports(row["runs"])
    details = {
        "unit": ours[0].get("unit"),
        "classes": {
            value: {"name": about["name"], **{key: _mean(_final(runs, f"{key}/{value}")) for key in ("dice", "hd95")}}
            for value, about in ours[0].get("classes", {}).items()
        },
        "patients": len({case["patient"] for case in ours[0]["cases"]}) if ours[0] else None,
        "dice_interval": dice_interval(ours) if row["folds"] and all(ours) else None,
    }
    if row["baseline"]:
        by_seed, theirs = dict(zip(row["seeds"], ours, strict=True)), reports(row["baseline"])
        paired = [by_seed[records[run_id]["seed"]] for run_id in row["baseline"]]
        details["gain_interval"] = gain_interval(paired, theirs) if all(paired + theirs) else None
    return row | details


def boards(table: Iterable[Row]) -> list[list[Row]]:
    """The rows that were scored on the same cases, and so may be ranked together: by label count, then best first."""
    found = defaultdict(list)
    for row in table:
        found[row["cohort"], row["split"], row["partial"]].append(row)
    return [
        sorted(board, key=lambda row: (row["labelled"], -row["dice"], row["labelled_only"])) for board in found.values()
    ]


def best(board: Sequence[Row]) -> list[Row]:
    """The top row of each label count that has several. A method cannot win with runs that never used it."""
    counts = defaultdict(list)
    for row in board:
        counts[row["labelled"]].append(row)
    tops = (next((row for row in rivals if not row["labelled_only"]), None) for rivals in counts.values() if rivals[1:])
    return [row for row in tops if row]


def _scored(record: Record) -> tuple[str, bool]:
    """The split that a run is ranked on, and whether its labels are partial. Whole ones come first."""
    splits = [CROSS_VALIDATION] if record["kind"] == folds.KIND else ["test", "validation"]
    options = ((split, partial) for partial in (False, True) for split in splits)
    return next((one for one in options if f"final/{scores_key(*one)}/dice" in record["metrics"]), (splits[-1], False))


def _cohort(record: Record) -> str:
    return record["tags"].get("scored", record["cohort"])


def _is_ranked(record: Record) -> bool:
    """A cross-validation stands for its folds, and for its final model unless that has test cases."""
    split, _ = _scored(record)
    if folds.fold_of(record) or (record["settings"].get("data.folds") and split == "validation"):
        return False
    return record["status"] == "FINISHED" and bool(_final([record], "dice"))


def _recipes(records: Iterable[Record]) -> list[dict[Recipe, Seeds]]:
    """For each board, newest first, the runs of its recipes, oldest first. Of a seed that was run twice, the newer."""
    found: dict[tuple, dict[Recipe, Seeds]] = defaultdict(lambda: defaultdict(dict))
    known: dict[tuple, Recipe] = {}
    for record in sorted(filter(_is_ranked, records), key=lambda record: record["started"]):
        recipe = Recipe.of(record)
        found[_cohort(record), _scored(record)][known.setdefault(recipe.key, recipe)][record["seed"]] = record
    return list(reversed(found.values()))


def _final(runs: Sequence[Record], name: str) -> list[float]:
    key = f"final/{scores_key(*_scored(runs[0]))}/{name}"
    return [run["metrics"][key] for run in runs if key in run["metrics"]]


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _summary(runs: Sequence[Record]) -> Row:
    first, (split, partial) = runs[0], _scored(runs[0])
    warnings = folds.gathered("seed", {run["seed"]: run["tags"].get("warnings", "").splitlines() for run in runs})
    row = {key: first[key] for key in ("network", "preset", "steps", "labelled", "data")}
    row |= {"cohort": _cohort(first), "split": split, "partial": partial}
    row |= {"folds": first["settings"]["data.folds"] if split == CROSS_VALIDATION else None}
    row |= {"seeds": [run["seed"] for run in runs], "runs": [run["id"] for run in runs]}
    for name in ("dice", "hd95"):
        values = _final(runs, name)
        row |= {name: _mean(values), f"{name}_spread": stdev(values) if len(values) > 1 else None}
    return row | {
        "dice_by_seed": _final(runs, "dice"),
        "dice_interval": None,
        "unit": None,
        "missed": _mean(_final(runs, "missed")),
        "classes": {},
        "patients": None,
        "basis": None if split == "test" else first["tags"].get("basis"),
        "seconds": fmean(run["seconds"] for run in runs),
        "labelled_only": any(_LABELLED_ONLY in warning for warning in warnings),
        "warnings": warnings,
    }


def _gain(recipe: Recipe, seeds: Seeds, supervised: Mapping[Recipe, Seeds], keys: Sequence[str]) -> Row:
    """Over the supervised runs that differ in nothing but the method, seed for seed."""
    obstacles = {
        other: recipe.beyond(other, keys) + ["the seeds"] * seeds.keys().isdisjoint(theirs)
        for other, theirs in supervised.items()
        if other.labelled == recipe.labelled
    }
    if not obstacles:
        return {"gain_note": "No gain is given, as no supervised run has these labels."}
    baseline = min(obstacles, key=lambda other: len(obstacles[other]))
    if causes := obstacles[baseline]:
        return {"gain_note": f"No gain is given, as the nearest supervised run differs in {some(causes)}."}
    shared = sorted(seeds.keys() & supervised[baseline].keys())
    ours, theirs = ([side[seed] for seed in shared] for side in (seeds, supervised[baseline]))
    unpaired = seeds.keys() != supervised[baseline].keys()
    listed = f"seed{'s' * (len(shared) > 1)} {', '.join(map(str, shared))}"
    return {
        "gain": fmean(_final(ours, "dice")) - fmean(_final(theirs, "dice")),
        "baseline": [run["id"] for run in theirs],
        "gain_note": f"The gain is over {listed} alone, which both rows have." if unpaired else None,
    }
