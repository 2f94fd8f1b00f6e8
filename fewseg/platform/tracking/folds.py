"""A cross-validation in the store: one run with the pooled scores, which names the trainings of its folds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from fewseg.imaging.classes import ClassTable
from fewseg.imaging.metrics.scores import Scores, case_scores, summarise
from fewseg.platform.tracking.intervals import dice_interval

KIND = "folds"

Record = Mapping[str, Any]


class CrossValidation(Scores):
    """Every labelled patient, scored once by a model that never saw them."""

    interval: list[float] | None
    """Of the mean Dice: 95%, over patients."""
    patients: int
    run_id: str
    folds: list[str]
    """The run of each fold, whose test cases are the ones that it scored."""
    basis: str
    """What the scores rest on, in a sentence."""
    warnings: list[str]


def pooled(run_id: str, outcomes: Mapping[str, Mapping[str, Any]], classes: ClassTable) -> CrossValidation:
    """The test scores of each fold's run, as if one model had labelled all those cases."""
    rows = sorted((row for one in outcomes.values() for row in case_scores(one["test"])), key=lambda row: row[0])
    scores = summarise(rows, classes)
    patients = len({case["patient"] for case in scores["cases"]})
    kind = "partly labelled" if scores["partial"] else "wholly labelled" if scores["partly_labelled"] else "labelled"
    return {
        **scores,
        "interval": dice_interval([scores]),
        "patients": patients,
        "run_id": run_id,
        "folds": list(outcomes),
        "basis": f"Each of the {patients} {kind} patients is scored once, by a model that never saw them.",
        "warnings": gathered("fold", dict(enumerate((outcome["warnings"] for outcome in outcomes.values()), 1))),
    }


def gathered(noun: str, warnings: Mapping[int, Sequence[str]]) -> list[str]:
    """The warnings of numbered runs, such as seeds: each once, with the runs that gave it if there are several."""
    givers = defaultdict(list)
    for number, texts in warnings.items():
        for text in texts:
            givers[text].append(str(number))
    return [
        f"{noun.capitalize()}{'s' * (len(numbers) > 1)} {', '.join(numbers)}: {text}" if len(warnings) > 1 else text
        for text, numbers in givers.items()
    ]


def trainings(record: Record) -> list[str]:
    """The runs that trained for a record: a cross-validation's folds, or else itself."""
    return record["tags"].get("folds", record["id"]).split()


def fold_of(record: Record) -> str | None:
    """Such as "fold 2 of 5"; None for any other run."""
    settings = record["settings"]
    return f"fold {settings['data.fold']} of {settings['data.folds']}" if settings.get("data.fold") else None
