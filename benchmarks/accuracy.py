"""Dice on seven public tasks, beside the labelled-only baseline: `python -m benchmarks.accuracy DATA`.

Each training has one thread, and as many run at once as there are cores. Finished ones are kept, so repeating the
command goes on; after a change of the code, give another `--runs`.
"""

import argparse
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from fewseg.files import atomic, home
from fewseg.trainers.presets import PRESETS

BASELINE = "supervised"
# The data under DATA, the labelled patients if its manifest does not fix them, and the best published test Dice.
TASKS = {
    "ACDC, 1": ("acdc", 1, 85.4),
    "ACDC, 3": ("acdc", 3, 89.7),
    "ACDC, 7": ("acdc", 7, 90.5),
    "Prostate, 4": ("prostate/labelled-4.csv", None, 83.7),
    "Breast ultrasound, 10": ("breast/labelled-10.csv", None, None),
    "Head and neck CT, 5": ("headneck/labelled-5.csv", None, None),
    "Hippocampus, 5": ("hippocampus", 5, None),
}


@dataclass(frozen=True)
class Run:
    task: str
    preset: str
    method: str
    seed: int
    split: str

    def folder(self, runs: Path) -> Path:
        return runs / "-".join(map(str, vars(self).values())).replace(",", "").replace(" ", "-")


def train_into(folder: Path, source: Path, split: str, **options: Any) -> None:
    """One run on one thread, which leaves its outcome in result.json."""
    import torch

    from fewseg.trainers.job import Reporter, run_job
    from fewseg.trainers.spec import resolve_spec

    torch.set_num_threads(1)
    spec = resolve_spec(source, settings={"scoring.plain": True, "scoring.test": split == "test"}, **options)
    outcome = run_job(spec, folder, Reporter())
    with atomic(folder / "result.json") as draft:
        draft.write_text(json.dumps(outcome | {"cpu_seconds": time.process_time()}))


def train(run: Run, data: Path, runs: Path) -> None:
    path, labelled, _ = TASKS[run.task]
    options = {"preset": run.preset, "method": run.method, "labelled": labelled, "seed": run.seed}
    train_into(run.folder(runs), data / path, run.split, **options)


def _cell(values: list[float]) -> str:
    return f"{fmean(values):.1f} ± {stdev(values):.1f}" if len(values) > 1 else f"{values[0]:.1f}" if values else ""


def table(runs: Path, preset: str, method: str, seeds: int, split: str, tasks: list[str]) -> str:
    def results(task: str, name: str) -> list[dict[str, Any]]:
        files = (Run(task, preset, name, seed, split).folder(runs) / "result.json" for seed in range(seeds))
        return [json.loads(file.read_bytes()) for file in files if file.exists()]

    def dice(outcomes: list[dict[str, Any]], part: str) -> str:
        return _cell([100 * outcome[part]["mean"]["dice"] for outcome in outcomes])

    lines = [
        f"| `{preset}`, `{method}` | Seeds | Validation | Test | Plain | Labelled only | Published | CPU seconds |",
        "|---|" + "--:|" * 7,
    ]
    for task in tasks:
        if found := results(task, method):
            cells = [task, str(len(found)), dice(found, "validation"), dice(found, "test") if split == "test" else ""]
            cells += [dice([one["plain"] for one in found], split), dice(results(task, BASELINE), split)]
            cells += [str(TASKS[task][2] or ""), f"{fmean(one['cpu_seconds'] for one in found):.0f}"]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the folder that holds acdc, prostate, breast, headneck and hippocampus"
    )
    parser.add_argument("--presets", nargs="+", default=["quick", "default"], choices=PRESETS)
    parser.add_argument("--methods", nargs="+", help="by default each preset's own")
    parser.add_argument("--seeds", type=int, help="by default 3 for quick, else 1")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--split", default="test", choices=["test", "validation"], help="validation leaves test unseen")
    parser.add_argument("--runs", type=Path, default=home() / "accuracy", help="where the runs are kept")
    parser.add_argument("--parallel", type=int, default=os.cpu_count(), help="0 only prints what has finished")
    given = parser.parse_args()

    groups = [
        (preset, method, given.seeds or (3 if preset == "quick" else 1))
        for preset in given.presets
        for method in given.methods or [PRESETS[preset].method]
    ]
    wanted = dict.fromkeys(
        Run(task, preset, name, seed, given.split)
        for preset, method, seeds in groups
        for seed in range(seeds)
        for name in (method, BASELINE)
        for task in given.tasks
    )
    if given.parallel:
        with ProcessPoolExecutor(given.parallel, get_context("spawn"), max_tasks_per_child=1) as pool:
            missing = [run for run in wanted if not (run.folder(given.runs) / "result.json").exists()]
            for future in [pool.submit(train, run, given.data, given.runs) for run in missing]:
                future.result()
    for preset, method, seeds in groups:
        print(table(given.runs, preset, method, seeds, given.split, given.tasks), end="\n\n")


if __name__ == "__main__":
    main()
