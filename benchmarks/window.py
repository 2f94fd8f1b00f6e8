"""Training on a set ten times its memory budget, beside the same set held resident, each as a fresh process."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Row, Took, call, seconds
from benchmarks.scans import write_scans
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.job import build_loop, inspect_job
from fewseg.trainers.spec import resolve_spec

BUDGET_GB = 0.03
STEPS = 100


def _pace(data: Path, memory_gb: float) -> tuple[float, float]:
    """Seconds a step, and the megabytes of data held."""
    settings = {"memory_gb": memory_gb, "plan.context": 0, "warmup": {"start": 0, "fit": 0}}
    spec = resolve_spec(data, method="pict", preset="quick", labelled=20, settings=settings)
    loop = build_loop(spec, inspect_job(spec), data, Reporter())
    loop.take_step()
    time = seconds(lambda: [loop.take_step() for _ in range(STEPS)]) / STEPS
    pools = loop.sampler.labelled, loop.sampler.unlabelled
    return time, sum(pool.image.nbytes + pool.labels.nbytes for pool in pools) / 1e6


def run(scratch: Path) -> Iterator[Row]:
    data = write_scans(scratch / "data", 160, 30, (10, 256, 256))
    resident, rotating = (call(_pace, data, budget) for budget in (10, BUDGET_GB))
    theirs, ours = (Took(took.result[0], took.peak_gb) for took in (resident, rotating))
    name = f"{resident.result[1]:.0f} MB in a budget of {BUDGET_GB * 1e3:.0f}"
    note = f"Holds {rotating.result[1]:.0f} MB"
    yield Row("A step from the rotating window", "Python", name, ours, "All resident", theirs, note)
