"""Are the cold start's scans better to label than random ones?    python -m benchmarks.cold_start DATA --count N

DATA must be labelled throughout, with test cases. The cold start has no randomness of its own, so each draw takes a
random 80% of the training cases as its pool. Both choices are made from that pool with its labels hidden, trained on
with the draw's seed, and scored on the same test cases.
"""

import argparse
import random
import tempfile
from pathlib import Path

import fewseg
from benchmarks.suggestion import manifest, report_gain
from fewseg.imaging.data.dataset import Dataset, open_dataset
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.job import run_job
from fewseg.trainers.spec import resolve_spec

_POOL = 0.8


def draw(dataset: Dataset, count: int, steps: int, seed: int, folder: Path) -> dict[str, float]:
    pool = random.Random(seed).sample(dataset.labelled, round(_POOL * len(dataset.labelled)))
    names = {row["name"] for row in fewseg.suggest(manifest(folder / "pool.csv", pool, []), count)["cases"]}
    dice = {}
    for name, picked in {"suggested": [case for case in pool if case.name in names], "random": pool[:count]}.items():
        data = manifest(folder / f"{name}.csv", pool, picked, validation=dataset.validation, test=dataset.test)
        settings = {"scoring": {"validations": 1, "keep": "last"}}
        spec = resolve_spec(data, method="supervised", preset="quick", steps=steps, seed=seed, settings=settings)
        dice[name] = run_job(spec, folder / name, Reporter())["test"]["mean"]["dice"]
    return dice


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, required=True, help="scans to label")
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5), help="one for each draw")
    given = parser.parse_args()
    dataset, gains = open_dataset(given.data), []
    for seed in given.seeds:
        with tempfile.TemporaryDirectory() as folder:
            dice = draw(dataset, given.count, given.steps, seed, Path(folder))
        gains.append(dice["suggested"] - dice["random"])
        print(f"seed {seed}:", ", ".join(f"{name} {100 * value:.2f}" for name, value in dice.items()), flush=True)
    report_gain(gains, f"{len(dataset.test)} test cases")


if __name__ == "__main__":
    main()
