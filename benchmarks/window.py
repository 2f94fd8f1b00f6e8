"""Training on a set ten times its memory budget, beside the same set held resident, each as a fresh process."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import python, seconds

BUDGET_GB = 0.03
STEPS = 100


def train(data: str, memory_gb: str, report: str) -> None:
    from fewseg.trainers.job import build_loop, inspect_job
    from fewseg.trainers.reporting import Reporter
    from fewseg.trainers.spec import resolve_spec

    settings = {"memory_gb": float(memory_gb), "plan.context": 0, "warmup": {"start": 0, "fit": 0}}
    spec = resolve_spec(data, method="pict", preset="quick", labelled=20, settings=settings)
    loop = build_loop(spec, inspect_job(spec), Path(data), Reporter())
    loop.take_step()
    time = seconds(lambda: [loop.take_step() for _ in range(STEPS)]) / STEPS
    pools = loop.sampler.labelled, loop.sampler.unlabelled
    held = sum(pool.image.nbytes + pool.labels.nbytes for pool in pools)
    Path(report).write_text(json.dumps([time, held / 1e6, psutil.Process().memory_info().rss / 1e6]))


def run() -> list[dict]:
    from fewseg.imaging.phantom import make_case

    with tempfile.TemporaryDirectory() as scratch:
        data, report = Path(scratch) / "data", Path(scratch) / "report.json"
        image, labels, _ = make_case((10, 256, 256), np.random.default_rng(0))
        for part, array in (("images", image), ("labels", labels)):
            (data / part).mkdir(parents=True)
            for number in range(160 if part == "images" else 30):
                np.save(data / part / f"{number}.npy", np.roll(array, divmod(number, 13), (1, 2)))
        results = []
        for budget in (10, BUDGET_GB):
            python("-m", __name__, data, budget, report)
            results.append(json.loads(report.read_text()))
    (theirs, whole, their_memory), (ours, held, memory) = results
    note = f"holds {held:.0f} of {whole:.0f} MB, budget {BUDGET_GB * 1e3:.0f}; "
    note += f"process {memory:.0f} against {their_memory:.0f} MB"
    return [{"task": "train step, rotating window", "ours": ours, "peer": "resident", "theirs": theirs, "note": note}]


if __name__ == "__main__":
    train(*sys.argv[1:])
