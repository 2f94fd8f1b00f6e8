"""A finished model's scores on the held-out cases, on their own grids, exactly as `predict` would label them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fewseg.console import track
from fewseg.imaging.data.dataset import Case, Dataset, read_case
from fewseg.imaging.data.learnt import pseudonyms
from fewseg.imaging.metrics.scores import CaseScore, Scores, score_case, summarise
from fewseg.imaging.render.pictures import natural, save_sheet
from fewseg.settings import Settings
from fewseg.trainers import workers
from fewseg.trainers.inference.calibration import Pair
from fewseg.trainers.inference.estimate import signals_of
from fewseg.trainers.inference.model import Model, Segmentation


class ScoringSettings(Settings):
    validations: int = Field(20, ge=1)
    """How often the validation cases are scored during the run."""
    keep: Literal["auto", "best", "last"] = "auto"
    """Which weights to save. `auto`: the best on validation if it has three patients or more, else the last."""
    enhanced: bool = True
    """Whether the closing scores use test-time augmentation and component cleaning."""
    plain: bool = True
    """Whether to give the closing scores without those two as well."""
    test: bool = True
    """Whether to score the test cases. Turn it off while you are still choosing settings."""


def score_cases(model: Model, cases: Sequence[Case], modes: Sequence[bool]) -> tuple[dict[bool, Scores], list[Pair]]:
    """For each of `modes`, the scores with (True) or without test-time augmentation and cleaning.

    With them come the pairs on which the model's estimates could be calibrated: of the first mode, and of whole labels.
    """
    scores: dict[bool, list] = {enhanced: [] for enhanced in modes if cases}
    patients, pairs = pseudonyms(cases), []  # the scores go to MLflow
    for case in track(workers.share(cases), "Scoring"):
        scan, truth = read_case(case, model.classes)
        assert truth is not None
        for enhanced, rows in scores.items():
            result = model.segment(scan, tta=enhanced, clean=enhanced)
            score = score_case(result.labels, truth, scan.grid.spacing, len(model.classes), undrawn=case.undrawn)
            rows.append((case.name, patients[case.patient], score))
            if enhanced == modes[0] and not case.partial:
                pairs.append(_pairs(model, result, score, patients[case.patient]))
    summaries = {enhanced: summarise(workers.gather(rows), model.classes) for enhanced, rows in scores.items()}
    return summaries, [pair for found in workers.gather(pairs) for pair in found]


def _pairs(model: Model, result: Segmentation, score: CaseScore, patient: str) -> list[Pair]:
    signals = signals_of(result.study, model.references)
    return [
        Pair(patient, column, round(float(signals[column]), 4), round(row["dice"] or 0, 4))
        for column, row in enumerate(score.classes)
        if result.voxels[column]
    ]


def closing_scores(
    model: Model, dataset: Dataset, settings: ScoringSettings, picture: Path, is_fold: bool = False
) -> tuple[dict[str, Any], list[Pair]]:
    """The keys "validation", "test" and "plain", and the pairs on which to calibrate.

    Those are of held-out validation cases or, for a fold, of the patients that it scores.
    Also draws the worst, the median and the best validation case.
    """
    modes = [settings.enhanced, False] if settings.plain else [settings.enhanced]
    validation, pairs = score_cases(model, dataset.validation, modes)
    test, test_pairs = score_cases(model, dataset.test if settings.test else (), modes)
    found = {"validation": validation, "test": test}
    scores: dict[str, Any] = {name: split.get(settings.enhanced) for name, split in found.items()}
    plain = {name: split.get(False) for name, split in found.items()}
    if workers.rank() == 0:
        dice = {row["case"]: row["mean"]["dice"] or 0 for row in scores["validation"]["cases"]}
        ranked = sorted((case for case in dataset.validation if case.name in dice), key=lambda case: dice[case.name])
        cases = list(dict.fromkeys([ranked[0], ranked[len(ranked) // 2], ranked[-1]]))
        draw_cases(picture, {"prediction": model}, cases, "Validation cases, worst to best", settings.enhanced)
    return scores | {"plain": plain}, test_pairs if is_fold else pairs if dataset.held_out else []


def draw_cases(path: Path, models: dict[str, Model], cases: Sequence[Case], title: str, enhanced: bool = True) -> None:
    """A sheet with a row for each case: its truth, then each model's prediction."""
    first, rows = next(iter(models.values())), []
    for case in cases:
        scan, truth = read_case(case, first.classes)
        assert truth is not None
        maps = {"truth": truth} | {
            name: model.segment(scan, tta=enhanced, clean=enhanced).labels for name, model in models.items()
        }
        views = {name: first.plan.view(labels, scan.grid) for name, labels in maps.items()}
        image = first.plan.view(natural(scan.array), scan.grid)
        rows.append((case.name, image, views, first.plan.extent(scan.grid)[1]))
    save_sheet(path, rows, first.classes, title)
