"""Reading each prediction with its truth, and scoring the pairs under one table of classes."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.imaging.classes import IGNORE, ClassTable, number_segments, segment_key
from fewseg.imaging.data.inspection import Facts, contents, in_parallel
from fewseg.imaging.data.label_checks import class_table, palette_clash
from fewseg.imaging.data.label_survey import survey
from fewseg.imaging.data.own_output import OwnOutput
from fewseg.imaging.data.partial.marks import Doubt, Marks, marked_indices
from fewseg.imaging.data.partial.recognition import Recognition, only_marked
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.geometry import covering
from fewseg.imaging.io.formats import MAX_VOXELS
from fewseg.imaging.io.labels import LabelMap, class_indices, read_label, renumbering
from fewseg.imaging.io.rtstruct.files import drawn_as_contours
from fewseg.imaging.io.sources import Source, dicom_files
from fewseg.imaging.metrics.fairness import Verdict, judge
from fewseg.imaging.metrics.ground_truth import GroundTruth, Reference
from fewseg.imaging.metrics.report.measures import Measures, measure_case
from fewseg.imaging.metrics.scores import CaseScore, Scores, score_case, summarise

_KEPT_BYTES = 500e6  # label maps beyond this are read twice

Key = tuple[int, str]
"""A set of predictions, by its place, and a case."""


def _read_pair(source: Source, truth: Reference, rois: tuple[str, ...] | None) -> tuple[LabelMap, LabelMap]:
    """A prediction and its truth on one grid. Either may be cropped to its contents."""
    if drawn_as_contours(source) or drawn_as_contours(truth.source):
        from fewseg.imaging.metrics.contours import read_with_contours  # it loads pydicom

        return read_with_contours(source, truth, rois)
    found, true = read_label(source, drawn=False), read_label(truth.source, truth.grid)
    if true.covers != "all" and true.grid.oriented and found.grid.oriented:
        # The prediction's slices are the finer guide if the truth does not say how far apart its own are.
        guide, other = (found.grid, true.grid) if true.covers == "slices" else (true.grid, found.grid)
        grid = found.grid if found.covers == "all" else covering(guide, other)
        true = true.onto(grid if math.prod(grid.shape) <= MAX_VOXELS else guide, truth.source)
    return found.onto(true.grid, source), true


def _titles(
    true: Sequence[Facts], known: dict[str, int], names: Mapping[int, str], settings: DataSettings
) -> dict[str, int]:
    """The names that `settings` give to merged or renamed segments, and that a model's labels then carry."""
    if known and settings.classes:
        with suppress(FewsegError):  # a class that only the predictions hold
            table = class_table(true, known, names, settings, [])
            titles = zip(map(segment_key, table.names[1:]), table.values[1:], strict=True)
            return {title: value for title, value in titles if title not in known}
    return {}


def _classes(
    found: Sequence[Facts], true: Sequence[Facts], ground_truth: GroundTruth, settings: DataSettings
) -> ClassTable:
    """The truth numbers the classes. A predicted segment whose name it lacks keeps its value, unless others moved."""
    known = {segment_key(name): value for value, name in ground_truth.names.items()}
    known |= ground_truth.segments or number_segments((dict(facts["segments"]) for facts in true), ground_truth.names)
    known |= (titles := _titles(true, known, ground_truth.names, settings))
    taken = {*known.values(), *(value for facts in true for value in facts["values"])}
    numbers, free = dict(known), (value for value in count(1) if value not in taken)
    for segments in (dict(facts["segments"]) for facts in found):
        if renumbering(segments, known) or titles.keys() & map(segment_key, segments.values()):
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


def _require_sure(doubts: Sequence[Doubt], names: Collection[str]) -> None:
    if messages := [doubt.message for doubt in doubts if not set(doubt.cases).isdisjoint(names)]:
        raise FewsegError("\n".join(messages))


def _interpret(
    found: Sequence[Facts], true: Mapping[str, Facts], ground_truth: GroundTruth, settings: DataSettings
) -> tuple[ClassTable, dict[str, Marks]]:
    """The classes, and what each truth leaves open. A data set has judged that already, from all of its labels."""
    if known := {name: marks for name in true if (marks := ground_truth.cases[name].marks)}:
        _require_sure(ground_truth.doubts, true)
        labels = [only_marked(true[name], marks.unmarked) for name, marks in known.items()]
        classes = _classes(found, labels, ground_truth, settings)
        for name, marks in known.items():
            known[name] = replace(marks, undrawn=tuple(filter(None, map(classes.index, marks.undrawn))))
        return classes, known
    recognition = Recognition(true, ground_truth.names, settings)
    _require_sure(recognition.doubts, true)
    classes = _classes(found, list(recognition.labels.values()), ground_truth, settings)
    known = recognition.marks(classes)
    _require_sure(recognition.doubts, true)
    for note in recognition.notes:
        say(note)
    return classes, known


class Pairs:
    """Reads the cases `names` of each set of `predictions`. A truth may be cropped, so each pair has its own grid."""

    def __init__(self, predictions: Sequence[Mapping[str, Source]], names: list[str], truth: GroundTruth) -> None:
        self._predictions, self._truth, self._own = predictions, truth, OwnOutput()
        self._sides = range(len(predictions))
        self._kept: dict[Key, tuple[LabelMap, LabelMap]] = {}
        keys = [(side, name) for side in self._sides for name in names]
        self._alone = len(keys) == 1
        # The classes must be known before any case is scored, and a folder of volumes does not fit in memory.
        self._looks = dict(zip(keys, in_parallel(self._look, keys, "Reading"), strict=True))

    def verdict(self, name: str) -> Verdict:
        """What would flatter one set is left out of all, so that they stay paired."""
        verdicts = [self._looks[side, name][2] for side in self._sides]
        return Verdict(any(one.model_labelled for one in verdicts), any(one.learnt for one in verdicts))

    def score(
        self, names: list[str], settings: DataSettings, voxels: bool, tolerance: float | None
    ) -> list[tuple[Scores, list[Measures]]]:
        """The scores of each set and, given a `tolerance`, the report's measures of each of its `cases`."""
        theirs = {name: self._looks[0, name][1] for name in names}
        if clash := palette_clash(theirs):
            raise FewsegError(clash)
        ours = [self._looks[side, name][0] for side in self._sides for name in names]
        classes, marks = _interpret(ours, theirs, self._truth, settings)

        def score(key: Key) -> tuple[CaseScore, Measures | None]:
            found, true = self._kept.pop(key) if key in self._kept else self._read(key)
            indices, true_indices = class_indices(found, classes), marked_indices(true, classes, marks[key[1]])
            if classes.not_labelled in found.values:
                indices[indices == IGNORE] = 0
            spacing = None if voxels else true.grid.spacing
            result = score_case(indices, true_indices, spacing, len(classes), tolerance, marks[key[1]].undrawn)
            return result, None if tolerance is None else measure_case(indices, true_indices, true.grid, result)

        patients, sets = [self._truth.cases[name].patient for name in names], []
        for side in self._sides:
            scores, measures = zip(*in_parallel(score, [(side, name) for name in names], "Scoring"), strict=True)
            summary = summarise(zip(names, patients, scores, strict=True), classes)
            pairs = zip(measures, scores, strict=True)
            sets.append((summary, [more for more, one in pairs if more and one.partial == summary["partial"]]))
        return sets

    def _read(self, key: Key) -> tuple[LabelMap, LabelMap]:
        return _read_pair(self._predictions[key[0]][key[1]], self._truth.cases[key[1]], self._truth.rois)

    def _look(self, key: Key) -> tuple[Facts, Facts, Verdict]:
        side, name = key
        source, reference = self._predictions[side][name], self._truth.cases[name]
        found, true = maps = self._read(key)
        if self._alone or (found.array.nbytes + true.array.nbytes) * (len(self._kept) + 1) < _KEPT_BYTES:
            self._kept[key] = maps
        ours, theirs = contents(found), contents(true) | survey(true)
        _require_names(source, ours, theirs, self._truth)
        _require_names(reference.source, theirs, ours, self._truth)
        return ours, theirs, judge(self._own, name, source, reference, found, true)
