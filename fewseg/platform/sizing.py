"""Fitting a job to where it will run: the preset to a cluster's devices, and the steps to `--minutes`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.files import cache_path
from fewseg.imaging.cache import read_cached, write_cached
from fewseg.platform import s3
from fewseg.platform.environment import cluster_address, in_worker
from fewseg.platform.registry.models import model_folder
from fewseg.trainers.job import steps_within
from fewseg.trainers.presets import preset_of
from fewseg.trainers.spec import JobSpec


def check_minutes(minutes: float | None, steps: int | None) -> None:
    if minutes is not None and not (math.isfinite(minutes) and minutes > 0):
        raise FewsegError(f"--minutes {minutes}: give a number above 0.")
    if minutes is not None and steps is not None:
        raise FewsegError("--minutes chooses the steps. Give it or --steps, not both.")


def for_the_cluster(given: Mapping[str, Any]) -> dict[str, Any]:
    """The `device` to add to `stated` settings. A cluster's head may have no GPU although its workers do."""
    if not (_on_a_cluster() and preset_of(given).on_gpu and given.get("device", "auto") == "auto"):
        return {}
    from fewseg.platform.on_ray import cluster

    with cluster.connected():
        return {"device": "cuda" if cluster.capacity()["GPU"] else "cpu"}


def starting_from(spec: JobSpec, model: str | Path) -> JobSpec:
    return spec.model_copy(update={"network": spec.network.model_copy(update={"start_from": str(model)})})


def with_local_weights(spec: JobSpec) -> JobSpec:
    earlier = spec.network.start_from
    return starting_from(spec, model_folder(earlier).resolve()) if earlier else spec


def fitted_steps(spec: JobSpec, minutes: float) -> int:
    """The steps with which a training takes about `minutes`, timed on workers like those that will train."""
    spec = with_local_weights(spec)
    if spec.workers > 1 or _on_a_cluster():
        from fewseg.platform.on_ray.driver import steps_on_ray

        steps = steps_on_ray(spec, minutes)
    else:
        steps = steps_within(spec, minutes, s3.local(spec.source))
    say(f"--minutes {minutes:g} allows {steps} steps here. To repeat this, give --steps {steps} instead.")
    return steps


def sweep_steps(spec: JobSpec, minutes: float) -> int:
    """The same, but timed only once: with other steps, a repeated sweep would begin anew rather than go on."""
    path = cache_path("steps", ".json", spec.model_dump_json(), minutes)
    if not (steps := read_cached(path)):
        write_cached(path, steps := fitted_steps(spec, minutes))
    return steps


def _on_a_cluster() -> bool:
    return bool(cluster_address()) and not in_worker()
