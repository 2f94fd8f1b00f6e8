"""Does cross-validation foretell the test Dice, and does the folds' ensemble win? `python -m benchmarks.folds DATA`.

The tasks are those of `benchmarks.accuracy`. Finished trainings are kept in the tracking store, so repeating the
command goes on.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import fewseg
from benchmarks.accuracy import TASKS
from fewseg.imaging.cleaning import remove_stray_pieces
from fewseg.imaging.data.dataset import Case, read_case
from fewseg.imaging.geometry import Scan
from fewseg.imaging.metrics.scores import score_case, summarise
from fewseg.platform import results
from fewseg.platform.ui.overview import dataset_of
from fewseg.trainers.inference.model import Model

HEADER = "Task", "Cross-validated", "95% interval", "Final model, test", "Folds' ensemble, test", "One fold, test"


def cleaned(probabilities: np.ndarray, model: Model, scan: Scan) -> np.ndarray:
    """The likeliest classes, without stray pieces, as `Model.segment` gives them."""
    labels = probabilities.argmax(0).astype(np.uint8)
    view = model.plan.view(labels, scan.grid)
    part = np.ascontiguousarray(view)
    certainty = np.ascontiguousarray(model.plan.view(probabilities.max(0), scan.grid), np.float16)
    remove_stray_pieces(part, certainty, model.plan.one_piece)
    view[...] = part
    return labels


def fold_dice(folds: Sequence[Model], final: Model, cases: Sequence[Case]) -> tuple[float, float]:
    """The Dice of the folds' mean probabilities, cleaned by the final model's plan, and the mean of their own."""
    scores: list[list] = [[] for _ in range(len(folds) + 1)]
    for case in cases:
        scan, truth = read_case(case, final.classes)
        found = [model.segment(scan, probabilities=True) for model in folds]
        mean = np.mean([one.probabilities for one in found], axis=0, dtype=np.float32)
        for rows, labels in zip(scores, [cleaned(mean, final, scan), *(one.labels for one in found)], strict=True):
            rows.append((case.name, case.patient, score_case(labels, truth, scan.grid.spacing, len(final.classes))))
    together, *alone = (summarise(rows, final.classes)["mean"]["dice"] for rows in scores)
    return together, float(np.mean(alone))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the tasks' data sets")
    parser.add_argument("--tasks", nargs="+", default=["Hippocampus, 5", "Head and neck CT, 5"], choices=TASKS)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help="by default those of the quick preset")
    parser.add_argument("--parallel", type=int, help="by default, what fits")
    given = parser.parse_args()

    print(f"| {' | '.join(HEADER)} |\n|---|" + "--:|" * (len(HEADER) - 1), flush=True)
    for task in given.tasks:
        path, labelled, _ = TASKS[task]
        options = {key: getattr(given, key) for key in ("folds", "seed", "steps", "parallel")}
        run = fewseg.train(given.data / path, preset="quick", labelled=labelled, **options)
        scores = run["cross_validation"]
        folds = [fewseg.load_model(run_id) for run_id in scores["folds"]]
        cases = dataset_of(results.get_run(run["run_id"])).test
        tested = run["test"]["mean"]["dice"], *fold_dice(folds, fewseg.load_model(run["model"]), cases)
        dice, low, high, *rest = (f"{100 * one:.1f}" for one in (scores["mean"]["dice"], *scores["interval"], *tested))
        print(f"| {' | '.join([task, dice, f'{low} to {high}', *rest])} |", flush=True)


if __name__ == "__main__":
    main()
