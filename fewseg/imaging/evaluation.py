"""Scoring label maps on disk against the truth."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.table import Table

from fewseg.console import say, table, warn
from fewseg.errors import FewsegError
from fewseg.imaging.classes import IGNORE, Choice
from fewseg.imaging.dataset import DataSettings, class_table, open_dataset
from fewseg.imaging.formats import stem_of
from fewseg.imaging.geometry import Grid
from fewseg.imaging.inspection import Facts, in_parallel
from fewseg.imaging.labels import LabelMap, class_indices, read_label
from fewseg.imaging.layouts import by_name, find_layout
from fewseg.imaging.metrics import METRICS, CaseScore, score_case, summarise
from fewseg.imaging.naming import counted, pair, patient_of, some
from fewseg.imaging.reading import Input, Source, list_scans, natural, with_spacings
from fewseg.settings import validated

_MAPS = ("_probabilities", "_uncertainty")


@dataclass(frozen=True)
class _Truth:
    source: Source
    patient: str
    grid: Grid | None = None
    split: str = ""


@dataclass
class _Truths:
    cases: dict[str, _Truth]
    names: dict[int, str] = field(default_factory=dict)
    not_labelled: int | None = None
    segments: dict[str, int] = field(default_factory=dict)


def _label_maps(path: Path) -> dict[str, Source]:
    if not path.exists():
        raise FewsegError(f"{path} does not exist. Give two label maps, or two folders of them.")
    scans = list_scans(path) if path.is_dir() else [Input(stem_of(path), Source((path,)))]
    problems: list[str] = []
    # Probabilities and uncertainty may lie beside the label maps that `predict` wrote.
    maps = [item for item in scans if path.is_file() or not item.name.endswith(_MAPS)]
    sources = by_name(with_spacings(maps), problems)
    if problems or not sources:
        raise FewsegError("\n".join(problems) or f"{path} holds no label maps. Check the path.")
    return sources


def _truths(path: Path, settings: DataSettings) -> _Truths:
    if not (path.exists() and (listing := find_layout(path))):
        return _Truths({name: _Truth(source, patient_of(name)) for name, source in _label_maps(path).items()})
    dataset = open_dataset(path, settings)
    parts = {"validation": dataset.validation, "labelled": dataset.labelled, "test": dataset.test}
    cases = {c.name: _Truth(c.label, c.patient, c.grid, part) for part in parts for c in parts[part] if c.label}
    kept = {case.name for case in dataset.unlabelled} | cases.keys()
    if listing.problems or any(entry.label and entry.name not in kept for entry in listing.cases):
        dataset.require_sound()  # a case was lost to a missing or unreadable file
    return _Truths(cases, listing.names, listing.not_labelled, dataset.classes.segments)


def _match(predicted: Mapping[str, Source], truths: Mapping[str, _Truth], partial: bool) -> dict[str, str]:
    """The prediction for each case. A data set may be scored on its held-out splits alone, each of them whole."""
    pairs = pair(truths, predicted)
    if not pairs:
        raise FewsegError(f"No prediction ({some(predicted, 3)}) is named like a true label map ({some(truths, 3)}).")
    splits = {truths[name].split for name in pairs}
    absent = [name for name in truths if name not in pairs]
    missing = [name for name in absent if splits & {"labelled", truths[name].split}]
    if missing and not partial:
        raise FewsegError(
            f"There is no prediction for {counted(len(missing), 'case')}: {some(missing)}. "
            "Predict them, or score only the others with --partial."
        )
    if extra := sorted(set(predicted) - set(pairs.values()), key=natural):
        warn(f"Not scored, having no truth: {some(extra)}.")
    if absent:
        say(f"Scoring {len(pairs)} of {len(truths)} labelled cases; there is no prediction for {some(absent, 3)}.")
    return dict(sorted(pairs.items(), key=lambda item: natural(item[0])))


def evaluate(
    predictions: Path | str,
    truth: Path | str,
    *,
    voxels: bool = False,
    partial: bool = False,
    classes: Choice | None = None,
    not_labelled: int | None = None,
    sparse: bool = False,
) -> dict[str, Any]:
    """Score two label maps, or a folder of them against a folder or data set, paired by name.

    Distances are in mm unless `voxels` is set or the spacing is unknown. `partial` allows cases with no prediction,
    which are listed under "unscored". The last three arguments are those of `DataSettings`.
    """
    predictions, truth = Path(predictions).expanduser(), Path(truth).expanduser()
    settings = validated(DataSettings, {"classes": classes, "not_labelled": not_labelled, "sparse": sparse})
    predicted, truths = _label_maps(predictions), _truths(truth, settings)
    if not_labelled is None:
        settings = settings.model_copy(update={"not_labelled": truths.not_labelled})
    if predictions.is_file() and truth.is_file() and len(truths.cases) == 1:
        pairs = dict(zip(truths.cases, predicted, strict=True))
    else:
        pairs = _match(predicted, truths.cases, partial or predictions.is_file())
    kept: dict[str, tuple[LabelMap, LabelMap]] = {}

    def read(name: str) -> tuple[LabelMap, LabelMap]:
        case, source = truths.cases[name], predicted[pairs[name]]
        true = read_label(case.source, case.grid)
        found = read_label(source, drawn=False)
        if true.segments and true.array.size < found.array.size:  # Slicer may crop a segmentation to its contents
            return found, read_label(case.source, found.grid)
        return found.onto(true.grid, source), true

    def look(name: str) -> list[Facts]:
        found, true = maps = read(name)
        if len(pairs) == 1:
            kept[name] = maps
        return [{"values": true.values, "segments": true.segments.items()}, {"values": found.values, "segments": []}]

    # The classes must be known before any case is scored, and a folder of volumes does not fit in memory.
    looked = [facts for both in in_parallel(look, list(pairs), "Reading") for facts in both]
    numbered: Facts = {"values": [], "segments": [(value, name) for name, value in truths.segments.items()]}
    table, _ = class_table([numbered, *looked], truths.names, settings, [])
    plain = table.model_copy(update={"sparse": False})

    def score(name: str) -> tuple[str, str, CaseScore]:
        found, true = kept.get(name) or read(name)
        indices = class_indices(found, plain)
        if table.not_labelled in found.values:
            indices[indices == IGNORE] = 0
        spacing = None if voxels else true.grid.spacing
        return name, truths.cases[name].patient, score_case(indices, class_indices(true, table), spacing, len(table))

    scores = summarise(in_parallel(score, list(pairs), "Scoring"), table)
    return scores | {"unscored": [name for name in truths.cases if name not in pairs]}


def scores_table(scores: Mapping[str, Any], title: str | None = None) -> Table:
    """A row for each class of what `evaluate` returns, and their mean."""

    def cells(name: str, row: Mapping[str, Any]) -> list[object]:
        numbers = [None if row[m] is None else f"{row[m]:.{2 if m in ('hd95', 'asd') else 4}f}" for m in METRICS]
        return [name, *numbers, row["missed"], row["spurious"]]

    unit = scores["unit"]
    columns = ["Class", "Dice", f"HD95\n({unit})", f"ASD\n({unit})", "IoU", "Recall", "Accuracy", "Missed", "Spurious"]
    rows = [
        cells(row["name"] if row["name"] == f"class {value}" else f"{value} {row['name']}", row)
        for value, row in scores["classes"].items()
    ]
    result = table(
        columns, [*rows, cells("mean", {**scores, **scores["mean"]})], title or counted(len(scores["cases"]), "case")
    )
    result.collapse_padding, result.pad_edge = True, False
    return result
