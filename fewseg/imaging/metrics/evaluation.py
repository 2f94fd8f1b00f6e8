"""Scoring label maps on disk against the ground truth."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from rich.table import Table

from fewseg.console import table
from fewseg.errors import FewsegError
from fewseg.files import require_paths
from fewseg.imaging.classes import IGNORE, Choice, ClassTable, number_segments, segment_key
from fewseg.imaging.data.inspection import Facts, contents, in_parallel
from fewseg.imaging.data.label_checks import class_table, palette_clash
from fewseg.imaging.data.label_survey import survey
from fewseg.imaging.data.own_output import OwnOutput
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.geometry import covering
from fewseg.imaging.io.formats import MAX_VOXELS
from fewseg.imaging.io.labels import LabelMap, class_indices, read_label, renumbering
from fewseg.imaging.io.sources import Source, dicom_files
from fewseg.imaging.metrics.fairness import Verdict, fair_cases, judge
from fewseg.imaging.metrics.ground_truth import GroundTruth, Reference, find_ground_truth, label_maps, match
from fewseg.imaging.metrics.scores import METRICS, CaseScore, Scores, score_case, summarise
from fewseg.imaging.naming import counted
from fewseg.settings import validated

_KEPT_BYTES = 500e6  # label maps beyond this are read twice


class Evaluation(Scores):
    unscored: list[str]
    """Labelled cases that had no prediction."""
    learnt: list[str]
    """Cases whose patients' labels the model was trained on. They are scored only if there are no others."""
    model_labelled: list[str]
    """Cases whose truth is fewseg's own unedited prediction. They are never scored."""


def _read_pair(source: Source, truth: Reference) -> tuple[LabelMap, LabelMap]:
    """A prediction and its truth on one grid. Either may be cropped to its contents."""
    found, true = read_label(source, drawn=False), read_label(truth.source, truth.grid)
    if true.covers != "all" and true.grid.oriented and found.grid.oriented:
        # The prediction's slices are the finer guide if the truth does not say how far apart its own are.
        guide, other = (found.grid, true.grid) if true.covers == "slices" else (true.grid, found.grid)
        grid = found.grid if found.covers == "all" else covering(guide, other)
        true = true.onto(grid if math.prod(grid.shape) <= MAX_VOXELS else guide, truth.source)
    return found.onto(true.grid, source), true


def _classes(
    found: Sequence[Facts], true: Sequence[Facts], ground_truth: GroundTruth, settings: DataSettings
) -> ClassTable:
    """The truth numbers the classes. A predicted segment whose name it lacks keeps its value, unless others moved."""
    known = {segment_key(name): value for value, name in ground_truth.names.items()}
    known |= ground_truth.segments or number_segments((dict(facts["segments"]) for facts in true), ground_truth.names)
    taken = {*known.values(), *(value for facts in true for value in facts["values"])}
    numbers, free = dict(known), (value for value in count(1) if value not in taken)
    for segments in (dict(facts["segments"]) for facts in found):
        if renumbering(segments, known):
            numbers |= {name: next(free) for name in map(segment_key, segments.values()) if name not in numbers}
    return class_table(true, numbers, ground_truth.names, settings, [], found)


def _require_names(source: Source, own: Facts, other: Facts, ground_truth: GroundTruth) -> None:
    """The masks of a folder have names and no values, so something must tie the names to the other side's values."""
    names = {segment_key(name) for _, name in own["segments"]}
    stated = [*ground_truth.names.values(), *dict(other["segments"]).values()]
    known = {*ground_truth.segments, *map(segment_key, stated)}
    if len(names) > 1 and not names & known and source.paths[0].is_dir() and not dicom_files(source):
        raise FewsegError(
            f"{source} has a file for each class, and nothing says which label value each is. Give the data set as "
            'the truth, with a dataset.json such as {"labels": {"liver": 1}}.'
        )


def evaluate(
    predictions: Path | str,
    truth: Path | str,
    *,
    voxels: bool = False,
    partial: bool = False,
    classes: Choice | None = None,
    not_labelled: int | None = None,
    sparse: bool = False,
) -> Evaluation:
    """Score label maps against the ground truth, for each class and case.

    Args:
        predictions: A label map, or a folder of them.
        truth: A label map, a folder of them, or a data set. Cases are paired by name.
        voxels: Give distances in voxels. By default they are in mm, where the spacing is known.
        partial: Allow cases that have no prediction.
        classes: The classes to score, by value or name: `[1, [2, 3]]` picks class 1, and merges 2 and 3.
        not_labelled: A value of the ground truth whose voxels count in no score.
        sparse: Leave out the slices that are empty in the ground truth.

    Returns:
        The scores of the set, of each class and of each case.

    Example:
        >>> scores = fewseg.evaluate("scans/labels", "scans")
        >>> scores["mean"]["dice"], scores["classes"]["1"]["name"]
        (1.0, 'sacrum')
    """
    require_paths("Save the label maps as files, such as NIfTI, and give those.", predictions=predictions, truth=truth)
    predictions, truth = Path(predictions).expanduser(), Path(truth).expanduser()
    settings = validated(DataSettings, {"classes": classes, "not_labelled": not_labelled, "sparse": sparse})
    predicted = label_maps(predictions)
    ground_truth = find_ground_truth(truth, settings, predicted)
    if not_labelled is None:
        settings = settings.model_copy(update={"not_labelled": ground_truth.not_labelled})
    if predictions.is_file() and truth.is_file() and len(ground_truth.cases) == 1:
        pairs = dict(zip(ground_truth.cases, predicted.values(), strict=True))
    else:
        pairs = match(predicted, ground_truth.cases, partial or predictions.is_file())
    kept: dict[str, tuple[LabelMap, LabelMap]] = {}
    verdicts: dict[str, Verdict] = {}
    own = OwnOutput()

    def look(name: str) -> tuple[Facts, Facts]:
        found, true = maps = _read_pair(pairs[name], ground_truth.cases[name])
        if len(pairs) == 1 or (found.array.nbytes + true.array.nbytes) * (len(kept) + 1) < _KEPT_BYTES:
            kept[name] = maps
        ours, theirs = contents(found), contents(true) | survey(true)
        _require_names(pairs[name], ours, theirs, ground_truth)
        _require_names(ground_truth.cases[name].source, theirs, ours, ground_truth)
        verdicts[name] = judge(own, name, pairs[name], ground_truth.cases[name], found, true)
        return ours, theirs

    # The classes must be known before any case is scored, and a folder of volumes does not fit in memory.
    looks = dict(zip(pairs, in_parallel(look, list(pairs), "Reading"), strict=True))
    scored = fair_cases({name: verdicts[name] for name in pairs})
    ours, theirs = zip(*(looks[name] for name in scored), strict=True)
    if clash := palette_clash(dict(zip(scored, theirs, strict=True))):
        raise FewsegError(clash)
    as_true = _classes(ours, theirs, ground_truth, settings)
    as_predicted = as_true.model_copy(update={"sparse": False})

    def score(name: str) -> tuple[str, str, CaseScore]:
        found, true = kept.pop(name) if name in kept else _read_pair(pairs[name], ground_truth.cases[name])
        indices = class_indices(found, as_predicted)
        if as_true.not_labelled in found.values:
            indices[indices == IGNORE] = 0
        spacing = None if voxels else true.grid.spacing
        result = score_case(indices, class_indices(true, as_true), spacing, len(as_true))
        return name, ground_truth.cases[name].patient, result

    scores = summarise(in_parallel(score, scored, "Scoring"), as_true)
    return {
        **scores,
        "unscored": [name for name in ground_truth.cases if name not in pairs],
        "learnt": [name for name in pairs if verdicts[name].learnt],
        "model_labelled": [*ground_truth.model_labelled, *(name for name in pairs if verdicts[name].model_labelled)],
    }


def scores_table(scores: Mapping[str, Any], title: str | None = None) -> Table:
    """A row for each class of what `evaluate` returns, and their mean."""

    def cells(name: str, row: Mapping[str, Any]) -> list[object]:
        numbers = [None if row[m] is None else f"{row[m]:.{2 if m in ('hd95', 'asd') else 4}f}" for m in METRICS]
        return [name, *numbers, row["missed"], row["spurious"]]

    unit = scores["unit"][:3]  # "voxels" would not fit in 80 columns
    columns = ["Class", "Dice", f"HD95\n({unit})", f"ASD\n({unit})", "IoU", "Recall", "Accuracy", "Missed", "Spurious"]
    rows = [
        cells(row["name"] if row["name"] == f"class {value}" else f"{value} {row['name']}", row)
        for value, row in scores["classes"].items()
    ]
    noun = "training case" if scores["cases"][0]["case"] in scores.get("learnt", ()) else "case"
    title = title or counted(len(scores["cases"]), noun)
    result = table(columns, [*rows, cells("mean", {**scores, **scores["mean"]})], title)
    result.collapse_padding, result.pad_edge = True, False
    return result
