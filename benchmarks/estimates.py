"""Estimated against true Dice, and what is flagged: `python -m benchmarks.estimates DATA`.

It takes the models that `benchmarks.accuracy` has left in `--runs`, or those of `--models`. Each labels the held-out
cases of its own task, and those of all the other data sets. A scan that is held back counts as flagged.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
from scipy.stats import spearmanr

from benchmarks.accuracy import TASKS, Run
from fewseg.errors import FewsegError
from fewseg.files import home
from fewseg.imaging.data.dataset import Case, Dataset, open_dataset, read_case
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.metrics.scores import score_case, summarise
from fewseg.trainers.inference import predict
from fewseg.trainers.inference.calibration import Calibration
from fewseg.trainers.inference.estimate import estimate
from fewseg.trainers.inference.finishing import with_references
from fewseg.trainers.inference.flags import misfits
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.scoring import score_cases
from fewseg.trainers.inference.study import Study
from fewseg.trainers.presets import PRESETS
from fewseg.trainers.runtime import reuse_freed_memory

MEASURED = "ACDC, 1", "Prostate, 4", "Breast ultrasound, 10", "Head and neck CT, 5"
SETS = *MEASURED, "Hippocampus, 5"


@dataclass(frozen=True)
class Outcome:
    dice: float
    estimate: float
    uncalibrated: float
    entropy: float
    flagged: bool


def finished(model: Model, dataset: Dataset) -> Model:
    """With the references and the calibration that `train` gives, if it was saved without them."""
    if model.references.looks:
        return model
    model = with_references(model, dataset)
    pairs = score_cases(model, dataset.validation, [True])[1]
    return replace(model, calibration=Calibration.fit(pairs, len(model.classes) - 1))


def outcome(model: Model, case: Case) -> Outcome:
    scan, truth = read_case(case, model.classes)
    result = model.segment(scan, uncertainty=True)
    score = score_case(result.labels, truth, scan.grid.spacing, len(model.classes))
    estimated = estimate(model, result, scan.grid)
    return Outcome(
        summarise([(case.name, case.patient, score)], model.classes)["mean"]["dice"],
        estimated.dice,
        estimate(replace(model, calibration=Calibration()), result, scan.grid).dice,
        float(result.uncertainty.mean(dtype=float)),
        bool(estimated.flags or misfits(model, case.traits)),
    )


def is_flagged(model: Model, case: Case) -> bool | None:
    """None if the model cannot read it."""
    if case.channels == model.plan.channels and misfits(model, case.traits):
        return True
    try:
        scan = read_scan(replace(case.image, channels=model.plan.channels))
        return bool(estimate(model, model.segment(scan), scan.grid).flags)
    except FewsegError:
        return None


def added_time(model: Model, cases: Sequence[Case]) -> float:
    """The CPU time of studying and estimating, over that of the rest of `predict`, with its imports done."""
    spent, watch = [], Study.watch

    def timed(work, *arguments):
        began = time.process_time()
        result = work(*arguments)
        spent.append(time.process_time() - began)
        return result

    with (
        patch.object(Study, "watch", lambda study, slabs: (timed(next, watch(study, [slab])) for slab in slabs)),
        patch.object(predict, "estimate", lambda *arguments: timed(estimate, *arguments)),
        tempfile.TemporaryDirectory() as out,
    ):
        timed(predict.predict, model, [case.image.paths[0] for case in cases], out)
    *added, whole = spent
    return sum(added) / (whole - sum(added))


def figures(outcomes: Sequence[Outcome]) -> list[float]:
    dice, estimates, uncalibrated, entropy, _ = np.array([[*vars(one).values()] for one in outcomes]).T
    ranks = spearmanr(estimates, dice).statistic, spearmanr(-entropy, dice).statistic
    return [dice.mean(), dice.std(), *ranks, np.abs(estimates - dice).mean(), np.abs(uncalibrated - dice).mean()]


def _share(flags: Sequence[bool | None]) -> str:
    return f"{flags.count(True)} of {len(flags) - flags.count(None)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for benchmarks.accuracy")
    parser.add_argument("--runs", type=Path, default=home() / "accuracy", help="where benchmarks.accuracy kept them")
    parser.add_argument("--preset", default="quick", choices=PRESETS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tasks", nargs="+", default=MEASURED, choices=TASKS)
    parser.add_argument("--models", nargs="+", type=Path, help="a model's folder for each task, in place of --runs")
    parser.add_argument("--split", default="test", choices=["test", "validation"], help="validation leaves test unseen")
    given = parser.parse_args()

    runs = (Run(task, given.preset, PRESETS[given.preset].method, given.seed, given.split) for task in given.tasks)
    folders = given.models or [run.folder(given.runs) / "model" for run in runs]
    models = dict(zip(given.tasks, map(Model.load, folders), strict=True))
    datasets = {
        task: open_dataset(given.data / TASKS[task][0], DataSettings(labelled=TASKS[task][1]))
        for task in dict.fromkeys((*SETS, *models))
    }
    reuse_freed_memory()
    print(
        "| Task | Cases | Mean Dice | Its SD | Rank correlation | That of entropy | Mean error | Uncalibrated "
        f"| Flagged: better half | Worse half | Other sets | Added time |\n|---|{'--:|' * 11}"
    )
    rows = []
    for task, model in models.items():
        model = finished(model, datasets[task])
        cases = getattr(datasets[task], given.split)
        own = [outcome(model, case) for case in cases]
        rows.append(figures(own))
        middle = np.median([one.dice for one in own])
        halves = [[one.flagged for one in own if (one.dice > middle) == better] for better in (True, False)]
        others = [datasets[other] for other in SETS if TASKS[other][0] != TASKS[task][0]]
        foreign = [is_flagged(model, case) for other in others for case in getattr(other, given.split)]
        cells = task, str(len(own)), *(f"{value:.3f}" for value in rows[-1]), *map(_share, (*halves, foreign))
        print(f"| {' | '.join(cells)} | {added_time(model, cases[:10]):.1%} |", flush=True)
    print(f"| Mean | | {' | '.join(f'{fmean(column):.3f}' for column in zip(*rows, strict=True))} | | | | |")


if __name__ == "__main__":
    main()
