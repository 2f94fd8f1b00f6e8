"""Does cross-validation foretell the test Dice, and does the folds' ensemble win? `python -m benchmarks.folds DATA`.

The tasks are those of `benchmarks.accuracy`. Finished trainings are kept in the tracking store, so repeating the
command goes on.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import fewseg
from benchmarks.accuracy import TASKS
from fewseg.imaging.data.dataset import Case
from fewseg.platform import results
from fewseg.platform.registry.models import load_ensemble
from fewseg.platform.ui.overview import dataset_of
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.scoring import score_cases

HEADER = "Task", "Cross-validated", "95% interval", "Final model, test", "Folds' ensemble, test", "One fold, test"


def dice_on(cases: Sequence[Case], model: Model) -> float:
    return score_cases(model, cases, [True])[0][True]["mean"]["dice"]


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
        ensemble, cases = load_ensemble(run["run_id"]), dataset_of(results.get_run(run["run_id"])).test
        alone = fmean(dice_on(cases, fold) for fold in ensemble.folds)
        tested = run["test"]["mean"]["dice"], dice_on(cases, ensemble), alone
        dice, low, high, *rest = (f"{100 * one:.1f}" for one in (scores["mean"]["dice"], *scores["interval"], *tested))
        print(f"| {' | '.join([task, dice, f'{low} to {high}', *rest])} |", flush=True)


if __name__ == "__main__":
    main()
