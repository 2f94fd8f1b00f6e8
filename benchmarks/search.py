"""`tune` and `compare` beside the script in `stock`, which runs its trainings side by side on Ray Tune.

The trainings are tiny, so this measures what surrounds them. With one validation each, neither side stops a trial.
"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import fewseg
from benchmarks import services
from benchmarks.measure import Row, call, command
from benchmarks.workload import SUBMITTER, small_job, stock, typed

PEERS = {"tune": "a script with Ray Tune, Optuna and MLflow", "compare": "a script with Ray Tune and MLflow"}
_SEEDS = itertools.count(100, 100)  # or a finished search or training would be reused


def _counts(feature: str, trainings: int) -> dict:
    return {"trials": trainings} if feature == "tune" else {"seeds": trainings // 2}


def _ours(feature: str, job: dict, trainings: int) -> dict:
    arguments = job | _counts(feature, trainings) | {"seed": next(_SEEDS)}
    return arguments if feature == "tune" else {"methods": arguments.pop("method"), **arguments}


def here(feature: str, job: dict, trainings: int, *, in_python: bool = True) -> Iterator[Row]:
    size, peer = f"{trainings} trainings of {job['steps']} steps", PEERS[feature]
    with services.private_ray():
        script, inner = stock(feature, job=job, **_counts(feature, trainings))
    yield Row(feature, "command", size, command(feature, *typed(_ours(feature, job, trainings))), peer, script)
    if in_python:
        ours = call(getattr(fewseg, feature), **_ours(feature, job, trainings))
        yield Row(feature, "Python", size, ours, peer, inner)


def on_a_cluster(feature: str, job: dict, trainings: int, address: str) -> Iterator[Row]:
    theirs, _ = stock("submit", address=address, function=feature, job=job, **_counts(feature, trainings))
    ours = command(feature, *typed(_ours(feature, job, trainings)), "--address", address, "--json")
    result = json.loads(ours.result)
    assert trainings == result.get("trained") or [t["state"] for t in result["trials"]] == ["COMPLETE"] * trainings
    size = f"{trainings} trainings of {job['steps']} steps"
    yield Row(feature, "cluster job", size, ours, PEERS[feature], theirs, SUBMITTER)


def run(scratch: Path) -> Iterator[Row]:
    job, _ = small_job(scratch)
    for feature in PEERS:
        yield from here(feature, job, 2)
        yield from here(feature, job, 20, in_python=False)  # a call differs only by the imports, as the rows above show
    with services.ray_head() as (address, _):
        for feature, trainings in (("tune", 20), ("compare", 2)):
            yield from on_a_cluster(feature, job, trainings, address)
