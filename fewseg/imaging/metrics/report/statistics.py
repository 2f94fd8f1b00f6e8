"""Means, spreads and intervals of one set of predictions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

import numpy as np

from fewseg.imaging.metrics import intervals
from fewseg.imaging.metrics.report.measures import ClassMeasures, Measures, VolumeUnit
from fewseg.imaging.metrics.scores import ClassScores, Scores, Unit

SCORES = ("dice", "surface_dice", "hd95", "asd", "iou", "recall")
_BY_DISTANCE = ("surface_dice", "hd95", "asd")
_Z = 1.96


class Spread(TypedDict):
    """One figure over the cases in which it is defined. What they are too few for is None."""

    cases: int
    patients: int
    mean: float | None
    sd: float | None
    """The standard deviation over cases."""
    median: float | None
    quartiles: list[float] | None
    interval: list[float] | None
    """95%, of the mean, resampling patients."""


class ScoreSpreads(TypedDict):
    dice: Spread
    surface_dice: Spread
    hd95: Spread
    asd: Spread
    iou: Spread
    recall: Spread


class Detection(TypedDict):
    """The lesions of all cases together."""

    lesions: int
    found: int
    false: int
    sensitivity: float | None
    sensitivity_interval: list[float] | None
    precision: float | None
    precision_interval: list[float] | None
    f1: float | None


class ClassReport(ScoreSpreads):
    """One class over the cases."""

    name: str
    detection: Detection
    true_volume: Spread
    volume_error: Spread
    """Predicted minus true. Its mean is the bias."""
    limits_of_agreement: list[float] | None
    """The bias, less and plus 1.96 standard deviations."""
    relative_volume_error: Spread
    """The size of the error as a share of the true volume, in the cases that have the class."""


class CaseRow(ClassScores, ClassMeasures):
    """One class in one case: a row of scores.csv."""

    case: str
    patient: str
    value: int
    name: str
    unit: Unit
    """Of the distances and the tolerance."""
    volume_unit: VolumeUnit


class SetReport(TypedDict):
    """One set of predictions."""

    name: str
    """Of its file or folder."""
    mean: ScoreSpreads
    """`mean` and `interval` are of the mean of the class means; the rest describes each case's mean over classes."""
    classes: dict[str, ClassReport]
    """By label value."""
    rows: list[CaseRow]
    """Case by case, and in each, class by class."""


def case_rows(scores: Scores, measures: Sequence[Measures]) -> list[CaseRow]:
    rows = []
    for case, measured in zip(scores["cases"], measures, strict=True):
        for (value, scored), more in zip(case["classes"].items(), measured.classes, strict=True):
            which = {"case": case["case"], "patient": case["patient"], "value": int(value)}
            units = {"unit": case["unit"], "volume_unit": measured.unit}
            rows.append(cast(CaseRow, {**which, "name": scores["classes"][value]["name"], **scored, **more, **units}))
    return rows


class Columns:
    """The rows of a set as (cases, classes) arrays, with NaN for what must stay out of the means."""

    def __init__(self, rows: Sequence[Mapping[str, Any]], scores: Scores, volume_unit: VolumeUnit) -> None:
        self._rows, self._unit, self._volume_unit = rows, scores["unit"], volume_unit
        self._shape = len(scores["cases"]), len(scores["classes"])
        self.patients = np.array([case["patient"] for case in scores["cases"]])

    def __getitem__(self, key: str) -> np.ndarray:
        def counts(row: Mapping[str, Any]) -> bool:
            if key.endswith("_volume"):
                return row["volume_unit"] == self._volume_unit and row["dice"] is not None
            return key not in _BY_DISTANCE or row["unit"] == self._unit

        return np.array([row[key] if counts(row) else None for row in self._rows], float).reshape(self._shape)

    def relative_volume_error(self) -> np.ndarray:
        """A share has no unit, so every case that has the class counts."""
        shares = [row["predicted_volume"] / row["true_volume"] if row["true_volume"] else None for row in self._rows]
        return np.abs(np.array(shares, float) - 1).reshape(self._shape)


def spread(values: np.ndarray, patients: np.ndarray) -> Spread:
    """Of the mean of the columns of `values`, which is (cases, classes)."""
    used = ~np.isnan(values).all(axis=1)
    values, patients = values[used], patients[used]
    if not len(values):
        return Spread(cases=0, patients=0, mean=None, sd=None, median=None, quartiles=None, interval=None)
    each, count = intervals.mean_of_classes(values), len(set(patients))
    resampled = intervals.mean_of_classes(intervals.class_means(values, patients, intervals.draws(count)))
    return {
        "cases": len(each),
        "patients": count,
        "mean": float(intervals.mean_of_classes(intervals.mean_of_classes(values.T))),
        "sd": float(each.std(ddof=1)) if len(each) > 1 else None,
        "median": float(np.median(each)),
        "quartiles": np.quantile(each, [0.25, 0.75]).tolist() if len(each) > 1 else None,
        "interval": intervals.interval(resampled, count),
    }


def _share(hits: np.ndarray, tries: np.ndarray, patients: np.ndarray) -> tuple[float | None, list[float] | None]:
    """The sum of each case's `hits` over that of its `tries`, and its interval."""
    used, total = tries > 0, float(tries.sum())
    if not total:
        return None, None
    share, count = float(hits.sum()) / total, len(set(patients[used]))
    means = intervals.class_means(np.column_stack([hits, tries])[used], patients[used], intervals.draws(count))
    if not (ends := intervals.interval(means[:, 0] / means[:, 1], count)):
        return share, None
    # Resampling ten hits of ten would claim certainty, so the interval is never narrower than Wilson's.
    centre = (share * total + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(total * share * (1 - share) + _Z**2 / 4) / (total + _Z**2)
    return share, [max(0.0, min(ends[0], centre - reach)), min(1.0, max(ends[1], centre + reach))]


def _detection(lesions: np.ndarray, found: np.ndarray, false: np.ndarray, patients: np.ndarray) -> Detection:
    sensitivity, precision = _share(found, lesions, patients), _share(found, found + false, patients)
    pieces = float((lesions + found + false).sum())
    return {
        "lesions": int(lesions.sum()),
        "found": int(found.sum()),
        "false": int(false.sum()),
        "sensitivity": sensitivity[0],
        "sensitivity_interval": sensitivity[1],
        "precision": precision[0],
        "precision_interval": precision[1],
        "f1": 2 * float(found.sum()) / pieces if pieces else None,
    }


def _limits(error: Spread) -> list[float] | None:
    bias, sd = error["mean"], error["sd"]
    if bias is None or sd is None or error["patients"] < intervals.FEWEST_PATIENTS:
        return None
    return [bias - _Z * sd, bias + _Z * sd]


def set_report(name: str, scores: Scores, rows: list[CaseRow], columns: Columns) -> SetReport:
    figures = {key: columns[key] for key in (*SCORES, "true_volume")}
    figures["volume_error"] = columns["predicted_volume"] - figures["true_volume"]
    figures["relative_volume_error"] = columns.relative_volume_error()
    lesions, found, false = (np.nan_to_num(columns[key]) for key in ("lesions", "found", "false"))
    classes, patients = {}, columns.patients
    for index, (value, about) in enumerate(scores["classes"].items()):
        spreads = {key: spread(values[:, [index]], patients) for key, values in figures.items()}
        detection = _detection(lesions[:, index], found[:, index], false[:, index], patients)
        limits = _limits(spreads["volume_error"])
        report = {"name": about["name"], **spreads, "limits_of_agreement": limits, "detection": detection}
        classes[value] = cast(ClassReport, report)
    mean = cast(ScoreSpreads, {key: spread(figures[key], patients) for key in SCORES})
    return {"name": name, "mean": mean, "classes": classes, "rows": rows}
