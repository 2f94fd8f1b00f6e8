"""Are suggested scans better to label than random ones?    python -m benchmarks.suggestion DATA

DATA must be labelled throughout; labels are hidden until a scan is picked. Each repeat trains on a few random scans,
adds as many again by `suggest` or at random, and trains anew. Every model is scored on the same validation cases.
"""

import argparse
import random
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scipy import stats

from fewseg.files import csv_text
from fewseg.imaging.data.dataset import Case, open_dataset
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.inference.model import Model
from fewseg.trainers.job import run_job
from fewseg.trainers.spec import resolve_spec
from fewseg.trainers.suggestion.doubts import rank_cases


def manifest(path: Path, pool: list[Case], labelled: list[Case], **held_out: Sequence[Case]) -> Path:
    """Of the `pool`, only the `labelled` cases keep their labels."""
    rows = [
        {
            "image": case.image.paths[0],
            "label": case.label.paths[0] if split != "train" or case in labelled else "",
            "patient": case.patient,
            "split": split,
        }
        for split, cases in {"train": pool, **held_out}.items()
        for case in cases
    ]
    path.write_text(csv_text(rows))
    return path


def report_gain(gains: list[float], basis: str) -> None:
    print(f"suggested - random, on {basis}: {100 * statistics.mean(gains):+.2f}")
    if len(gains) > 1:
        low, high = stats.ttest_1samp(gains, 0).confidence_interval()
        print(f"95% t interval over the repeats: {100 * low:+.2f} to {100 * high:+.2f}")


def repeat(pool: list[Case], validation: list[Case], count: int, steps: int, seed: int, folder: Path) -> dict:
    def train(name: str, labelled: list[Case]) -> dict:
        data = manifest(folder / f"{name}.csv", pool, labelled, validation=validation)
        settings = {"scoring": {"validations": 1, "keep": "last", "enhanced": False, "test": False}}
        spec = resolve_spec(data, method="supervised", preset="quick", steps=steps, seed=seed, settings=settings)
        return run_job(spec, folder / name, Reporter())

    first, outcomes = pool[:count], {}
    outcomes["start"] = train("start", first)
    ranked = rank_cases(Model.load(outcomes["start"]["model"]), open_dataset(folder / "start.csv"), count)
    names = {case.name for case, _, _ in ranked}
    outcomes["suggested"] = train("suggested", first + [case for case in pool if case.name in names])
    outcomes["random"] = train("random", pool[: 2 * count])
    return {name: outcome["validation"]["mean"]["dice"] for name, outcome in outcomes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=3, help="scans to start from, and scans to add")
    parser.add_argument("--pool", type=int, default=60, help="scans to choose among")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    dataset, gains = open_dataset(given.data), []
    for seed in range(given.repeats):
        pool = random.Random(seed).sample(dataset.labelled, given.pool)
        with tempfile.TemporaryDirectory() as folder:
            dice = repeat(pool, list(dataset.validation), given.count, given.steps, seed, Path(folder))
        gains.append(dice["suggested"] - dice["random"])
        print(f"seed {seed}:", ", ".join(f"{name} {100 * value:.2f}" for name, value in dice.items()), flush=True)
    report_gain(gains, f"{len(dataset.validation)} validation cases")


if __name__ == "__main__":
    main()
