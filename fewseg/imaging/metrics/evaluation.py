"""Scoring label maps on disk against the ground truth."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired

from rich.console import RenderableType
from rich.table import Table

from fewseg.console import table
from fewseg.errors import FewsegError
from fewseg.files import local_output, require_paths
from fewseg.imaging.classes import Choice
from fewseg.imaging.data.layouts.structure_sets import wanted_rois
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.io.sources import Source
from fewseg.imaging.metrics.fairness import fair_cases
from fewseg.imaging.metrics.ground_truth import GroundTruth, Matched, find_ground_truth, label_maps, match
from fewseg.imaging.metrics.pairs import Pairs
from fewseg.imaging.metrics.report.contents import TOLERANCE, Report, Scored, build_report
from fewseg.imaging.metrics.scores import MARKED_DICE, METRICS, Scores, undrawn_note
from fewseg.imaging.naming import counted
from fewseg.settings import validated


class Evaluation(Scores):
    unscored: list[str]
    """Labelled cases that had no prediction."""
    learnt: list[str]
    """Cases whose patients' labels the model was trained on. They are scored only if there are no others."""
    model_labelled: list[str]
    """Cases whose truth is fewseg's own unedited prediction. They are never scored."""
    report: NotRequired[Report]
    """With `out`, `against` or `tolerance`."""


def _match(path: Path, predicted: Mapping[str, Source], truth: Path, known: GroundTruth, partial: bool) -> Matched:
    if path.is_file() and truth.is_file() and len(known.cases) == 1:
        return Matched(dict(zip(known.cases, predicted.values(), strict=True)), [])
    return match(predicted, known.cases, partial or path.is_file())


def _match_other(path: Path, first: Matched, truth: Path, known: GroundTruth, partial: bool) -> Matched:
    try:
        other = _match(path, label_maps(path), truth, known, partial)
    except FewsegError as error:
        raise FewsegError(f"--against {path}: {error}") from None
    if first.pairs.keys().isdisjoint(other.pairs):
        raise FewsegError(f"--against {path} has none of the predicted cases. Predict the same scans with both models.")
    return other


def evaluate(
    predictions: Path | str,
    truth: Path | str,
    *,
    voxels: bool = False,
    partial: bool = False,
    classes: Choice | None = None,
    not_labelled: int | None = None,
    sparse: bool | None = None,
    undrawn: Sequence[int | str] | None = None,
    out: Path | str | None = None,
    against: Path | str | None = None,
    tolerance: float | None = None,
) -> Evaluation:
    """Score label maps against the ground truth, for each class and case.

    Args:
        predictions: A label map, or a folder of them.
        truth: A label map, a folder of them, or a data set. Cases are paired by name.
        voxels: Give distances in voxels. By default they are in mm, where the spacing is known.
        partial: Allow cases that have no prediction.
        classes: The classes to score, by value or name: `[1, [2, 3]]` picks class 1, and merges 2 and 3.
        not_labelled: A value of the ground truth whose voxels count in no score.
        sparse: Whether to leave out the slices that are empty in the ground truth. By default its shape decides.
        undrawn: The classes that were not drawn wherever the ground truth lacks them. `[]` says that they are absent.
        out: A folder for the report: a page, each case's scores as CSV, and the tables and figures for a paper.
        against: Other predictions, to compare with in a paired test. Only cases that both have are scored.
        tolerance: Of surface Dice, in the unit of the distances. By default 2.

    Returns:
        The scores of the set, of each class and of each case. Any of the last three arguments adds the `report`.

    Example:
        >>> scores = fewseg.evaluate("scans/labels", "scans")
        >>> scores["mean"]["dice"], scores["classes"]["1"]["name"]
        (1.0, 'sacrum')
        >>> report = fewseg.evaluate("scans/labels", "scans", out="results")["report"]
        >>> report["sets"][0]["mean"]["surface_dice"]["mean"], report["files"][0]
        (1.0, '.../results/report.html')
    """
    mend = "Save the label maps as files, such as NIfTI, and give those."
    require_paths(mend, predictions=predictions, truth=truth, against=against)
    paths = [Path(path).expanduser() for path in (predictions, against) if path is not None]
    truth = Path(truth).expanduser()
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise FewsegError(f"--tolerance {tolerance}: give a distance of 0 or more, such as 2.")
    if tolerance is None and (out is not None or paths[1:]):
        tolerance = TOLERANCE
    if out is not None:
        from fewseg.imaging.metrics.report import folder  # it loads matplotlib

        folder.require_room(out := local_output(out))
    given = {"classes": classes, "not_labelled": not_labelled, "sparse": sparse, "undrawn": undrawn}
    settings = validated(DataSettings, given)
    predicted = label_maps(paths[0])
    known = find_ground_truth(truth, settings, predicted)
    known = replace(known, rois=wanted_rois(settings.classes, known.names))
    if not_labelled is None:
        settings = settings.model_copy(update={"not_labelled": known.not_labelled})
    matches = [_match(paths[0], predicted, truth, known, partial)]
    matches += [_match_other(path, matches[0], truth, known, partial) for path in paths[1:]]
    names = dict.fromkeys(name for name in matches[0].pairs if name in matches[-1].pairs)
    pairs = Pairs([one.pairs for one in matches], list(names), known)
    verdicts = {name: pairs.verdict(name) for name in names}
    scored = fair_cases(verdicts)
    sets = pairs.score(scored, settings, voxels, tolerance)
    result: Evaluation = {
        **sets[0][0],
        "unscored": [name for name in known.cases if name not in names],
        "learnt": [name for name in names if verdicts[name].learnt],
        "model_labelled": [*known.model_labelled, *(name for name in names if verdicts[name].model_labelled)],
    }
    if tolerance is None:
        return result
    splits = {known.cases[case["case"]].split for case in result["cases"]}
    held_out = " and ".join(sorted(splits, reverse=True)) if splits <= {"validation", "test"} else None
    unpredicted = [name for name in result["unscored"] if not held_out or known.cases[name].split in splits]
    result["report"] = report = build_report(
        [Scored(path, *one) for path, one in zip(paths, sets, strict=True)],
        _left_out(result, unpredicted, matches),
        split="training" if verdicts[scored[0]].learnt else held_out,
        tolerance=float(tolerance),
        voxels=voxels,
        from_data_set=any(splits),
    )
    if out is not None:
        report["files"] = folder.write_report(report, out)
    return result


def _left_out(result: Evaluation, unpredicted: list[str], matches: list[Matched]) -> dict[str, list[str]]:
    """The cases that were not scored, each under one reason."""
    apart = [case["case"] for case in result["partly_labelled"]["cases"]] if result["partly_labelled"] else []
    told = {*result["model_labelled"], *apart, *(case["case"] for case in result["cases"])}
    absent = "one of the sets has no prediction" if matches[1:] else "there is no prediction"
    extra = dict.fromkeys(name for one in matches for name in one.extra)
    return {
        absent: unpredicted,
        f"{'a' if matches[1:] else 'the'} model was trained on them": [n for n in result["learnt"] if n not in told],
        "the truth is a model's unedited prediction": result["model_labelled"],
        "the truth is only partly labelled": apart,
        "there is no truth": [name for name in extra if name not in told],
    }


def scores_view(scores: Mapping[str, Any], title: str | None = None) -> Iterator[RenderableType]:
    """The tables of what `evaluate` returns: of whole truths, and of partial ones."""
    for part in filter(None, (scores, scores.get("partly_labelled"))):
        noun = "training case" if part["cases"][0]["case"] in scores.get("learnt", ()) else "case"
        yield _table(part, title or counted(len(part["cases"]), noun))
        yield from [MARKED_DICE] * part.get("partial", False) + undrawn_note(part)


def _table(scores: Mapping[str, Any], title: str) -> Table:
    """A row for each class, and their mean."""
    unit = scores["unit"][:3]  # "voxels" would not fit in 80 columns
    headings = dict(
        zip(METRICS, ["Dice", f"HD95\n({unit})", f"ASD\n({unit})", "IoU", "Recall", "Accuracy"], strict=True)
    )
    if scores.get("partial"):
        title = f"{title}, on partial labels"
        headings = {"dice": "Marked\nDice", "iou": "Marked\nIoU", "recall": "Marked\nrecall"}

    def cells(name: str, row: Mapping[str, Any]) -> list[object]:
        numbers = [None if row[m] is None else f"{row[m]:.{2 if m in ('hd95', 'asd') else 4}f}" for m in headings]
        return [name, *numbers, row["missed"], row["spurious"]]

    rows = [
        cells(row["name"] if row["name"] == f"class {value}" else f"{value} {row['name']}", row)
        for value, row in scores["classes"].items()
    ]
    columns = ["Class", *headings.values(), "Missed", "Spurious"]
    result = table(columns, [*rows, cells("mean", {**scores, **scores["mean"]})], title)
    result.collapse_padding, result.pad_edge = True, False
    return result
