"""The report as plain data, with all that a reader must know to quote it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from fewseg.imaging.data.stacks import find_stacks
from fewseg.imaging.metrics.intervals import FEWEST_PATIENTS
from fewseg.imaging.metrics.report.measures import Measures, VolumeUnit
from fewseg.imaging.metrics.report.paired import Difference, differences
from fewseg.imaging.metrics.report.statistics import Columns, SetReport, case_rows, set_report
from fewseg.imaging.metrics.scores import MARKED_DICE, ROUNDING, CaseSummary, Scores, Unit, undrawn_note
from fewseg.imaging.naming import counted, some

TOLERANCE = 2.0
_VOLUME_UNITS: tuple[VolumeUnit, ...] = ("ml", "mm²", "voxels")


class Report(TypedDict):
    """What `out`, `against` or `tolerance` adds to the scores."""

    cases: int
    patients: int
    split: str | None
    """Such as "test", if the cases are a data set's held-out ones; "training" if a model was trained on them."""
    partial: bool
    """Whether the truths are partial. Then there are only overlaps, and those count only marked voxels."""
    left_out: dict[str, list[str]]
    """The cases that were not scored, by the reason; without those of a data set's other splits."""
    notes: list[str]
    """What to know before quoting the figures, in sentences."""
    unit: Unit
    tolerance: float
    """Of surface Dice, in `unit`."""
    volume_unit: VolumeUnit
    sets: list[SetReport]
    """The predictions and, with `against`, the other set."""
    paired: list[Difference]
    """Empty without `against`."""
    files: list[str]
    """Empty without `out`. The page comes first."""


@dataclass(frozen=True)
class Scored:
    """One set of predictions."""

    path: Path
    scores: Scores
    measures: list[Measures]
    """For each of its cases."""


def _set_names(paths: Sequence[Path]) -> list[str]:
    """As much of the end of each path as tells them apart: a report travels, and the rest is nobody's business."""
    parts = [path.resolve().parts for path in paths]
    depth = next((n for n in range(1, max(map(len, parts))) if len({one[-n:] for one in parts}) == len(parts)), 1)
    return ["/".join(one[-depth:]) for one in parts]


def _join_slices(sets: Sequence[Scored]) -> list[list[int]]:
    """Give the slices of one scan one patient, as a data set would, and return those groups of cases."""
    cases, measures = sets[0].scores["cases"], sets[0].measures
    sizes = Counter(case["patient"] for case in cases)
    loose = [at for at, case in enumerate(cases) if measures[at].thumbnail and sizes[case["patient"]] == 1]
    stacks = find_stacks([cases[at]["case"] for at in loose], [measures[at].thumbnail or "" for at in loose])
    groups = [[loose[member] for member in stack] for stack in stacks]
    for one in sets:
        for first, *others in groups:
            for at in others:
                one.scores["cases"][at]["patient"] = cases[first]["patient"]
    return groups


def _on_patients(cases: Sequence[CaseSummary], stacks: list[list[int]]) -> Iterator[str]:
    patients = len({case["patient"] for case in cases})
    if stacks:
        yield (
            f"{sum(map(len, stacks))} pictures are taken for the slices of {counted(len(stacks), 'scan')}, and each "
            "scan for one patient. If that is wrong, give a manifest with a patient column as the truth."
        )
    elif len(cases) > 1 and all(case["patient"] == case["case"] for case in cases):
        yield (
            "Each case counts as a patient of its own. If some share a patient, the intervals are too narrow: give a "
            "manifest with a patient column as the truth."
        )
    if len(cases) == 1:
        yield "A single case has no spread and no interval, and says little about other scans."
    elif patients < FEWEST_PATIENTS:
        yield (
            f"There are no intervals, limits of agreement or tests: they need {FEWEST_PATIENTS} patients, and these "
            f"cases are of {patients}."
        )


def _on_units(one: Scored, volume_unit: VolumeUnit, voxels: bool, tolerance: float) -> Iterator[str]:
    cases, unit = one.scores["cases"], one.scores["unit"]
    if unit == "voxels":
        cause = "as was asked" if voxels else "as the spacing is unknown"
        yield f"Distances and the tolerance are in voxels, {cause}. They do not compare with figures in mm."
    if others := [case["case"] for case in cases if case["unit"] != unit]:
        yield f"Left out of surface Dice, HD95 and ASD, as their spacing is unknown: {_listed(others)}."
    steps = [more.finest_mm if unit == "mm" else 1 for more in one.measures]
    if coarse := sum(step > tolerance * ROUNDING for step in steps if step):
        yield (
            f"The tolerance of {tolerance:g} {unit} is less than a voxel in {counted(coarse, 'case')}, where surface "
            "Dice thus counts only surfaces that coincide."
        )
    if volume_unit == "mm²":
        yield "These pictures have no thickness, so sizes are areas, by the pixel spacing that the files state."
    elif volume_unit == "voxels":
        yield "Sizes are counts of voxels, as the spacing is unknown. They compare only between scans on like grids."
    if others := [case["case"] for case, more in zip(cases, one.measures, strict=True) if more.unit != volume_unit]:
        yield f"Left out of the sizes and errors in {volume_unit}, as theirs are not known in it: {_listed(others)}."


def _on_classes(scores: Scores, report: SetReport, who: str) -> Iterator[str]:
    classes = scores["classes"].values()
    if not classes:
        yield "Neither the truth nor the predictions hold any class, so there is nothing to score."
    if empty := [row["name"] for row in classes if row["dice"] is None]:
        yield f"In neither the truth nor {who}, and so in no mean: {some(empty)}."
    for count, what in (("missed", f"In the truth but not in {who}"), ("spurious", f"In {who} but not in the truth")):
        rows: list[Mapping] = list(classes)
        if faults := [f"{row['name']} in {counted(row[count], 'case')}" for row in rows if row[count]]:
            cost = "0" if scores["partial"] else "Dice 0, and the image's diagonal as its distances"
            yield f"{what}: {some(faults)}. Each counts with {cost}."
    rare = [row["name"] for row in report["classes"].values() if 0 < row["dice"]["patients"] < FEWEST_PATIENTS]
    if rare and report["mean"]["dice"]["interval"]:
        yield f"No interval, as fewer than {FEWEST_PATIENTS} patients have it in the truth or {who}: {some(rare)}."


def _listed(cases: Sequence[str]) -> str:
    return f"{counted(len(cases), 'case')} ({some(cases)})"


def build_report(
    sets: Sequence[Scored],
    left_out: Mapping[str, list[str]],
    *,
    split: str | None,
    tolerance: float,
    voxels: bool,
    from_data_set: bool,
) -> Report:
    """Of one or two `sets` that were scored on the same cases. `left_out` has the other cases by reason."""
    first = sets[0]
    stacks = [] if from_data_set else _join_slices(sets)
    volume_unit = min((more.unit for more in first.measures), key=_VOLUME_UNITS.index)
    rows = [case_rows(one.scores, one.measures) for one in sets]
    columns = [Columns(own, one.scores, volume_unit) for one, own in zip(sets, rows, strict=True)]
    reports = list(map(set_report, _set_names([one.path for one in sets]), (one.scores for one in sets), rows, columns))
    names = {value: about["name"] for value, about in first.scores["classes"].items()}
    cases = first.scores["cases"]
    patients = len({case["patient"] for case in cases})
    left_out = {reason: absent for reason, absent in left_out.items() if absent}

    notes = ["These are training cases, so the scores overstate the accuracy on other scans."] * (split == "training")
    notes += [f"Not scored, as {reason}: {_listed(absent)}." for reason, absent in left_out.items()]
    notes += [*undrawn_note(first.scores), *_on_patients(cases, stacks)]
    notes += [MARKED_DICE] if first.scores["partial"] else _on_units(first, volume_unit, voxels, tolerance)
    for one, report, who in zip(sets, reports, "AB" if sets[1:] else ["the predictions"], strict=True):
        notes += _on_classes(one.scores, report, who)
    if sets[1:] and patients == FEWEST_PATIENTS:
        notes.append(f"With {patients} patients, no p can be below {2 / 2**patients}, however large the difference.")
    return {
        "cases": len(cases),
        "patients": patients,
        "split": split,
        "partial": first.scores["partial"],
        "left_out": left_out,
        "notes": list(dict.fromkeys(notes)),
        "unit": first.scores["unit"],
        "tolerance": tolerance,
        "volume_unit": volume_unit,
        "sets": reports,
        "paired": differences(columns[0], columns[1], names) if sets[1:] else [],
        "files": [],
    }
