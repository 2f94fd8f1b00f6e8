"""Fitting a job to where it will run: the preset to a cluster's devices, and the steps to `--minutes`."""

import math
from collections.abc import Mapping
from typing import Any

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.files import cache_path
from fewseg.imaging.cache import read_cached, write_cached
from fewseg.platform import s3
from fewseg.platform.environment import cluster_address, in_worker
from fewseg.trainers.job import steps_within
from fewseg.trainers.methods import method_class, register_method
from fewseg.trainers.presets import preset_of
from fewseg.trainers.spec import JobSpec
from fewseg.trust import trust_modules, trusted_modules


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


def fitted_steps(spec: JobSpec, minutes: float) -> int:
    """The steps with which a training takes about `minutes`, timed on a device like those that will train."""
    arguments = spec, minutes, method_class(spec.method.name), trusted_modules()
    if _on_a_cluster():
        import ray

        from fewseg.platform.on_ray import cluster

        with cluster.connected():
            each = cluster.worker_resources(1, spec.device)
            cluster.check_data(spec.source)
            task = ray.remote(num_cpus=each["CPU"], num_gpus=each.get("GPU", 0), max_calls=1)(_timed)
            steps = ray.get(task.remote(*arguments))
    else:
        steps = _timed(*arguments)
    if isinstance(steps, FewsegError):
        raise steps
    say(f"{minutes:g} minutes allow {steps} steps here. To repeat this, give --steps {steps} instead.")
    return steps


def sweep_steps(spec: JobSpec, minutes: float) -> int:
    """The same, but timed only once: with other steps, a repeated sweep would begin anew rather than go on."""
    path = cache_path("steps", ".json", spec.model_dump_json(), minutes)
    if not (steps := read_cached(path)):
        write_cached(path, steps := fitted_steps(spec, minutes))
    return steps


def _on_a_cluster() -> bool:
    return bool(cluster_address()) and not in_worker()


def _timed(spec: JobSpec, minutes: float, method: Any, trusted: set[str]) -> int | FewsegError:
    """A refusal is returned, as Ray would wrap it in a traceback."""
    trust_modules(trusted)
    register_method(spec.method.name, method)  # it may be the user's own
    # Earlier weights change no timing, and may be out of this node's reach.
    spec = spec.model_copy(update={"network": spec.network.model_copy(update={"start_from": None})})
    try:
        return steps_within(spec, minutes, s3.local(spec.source))
    except FewsegError as error:
        return error
