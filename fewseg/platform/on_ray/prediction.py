"""Prediction as one Ray task a scan. Results come back to the driver, and a lost node's scans are done again."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray

from fewseg.console import say, track
from fewseg.errors import FewsegError
from fewseg.files import home, staging
from fewseg.imaging.io.reading import Input, find_scans
from fewseg.imaging.io.writing import new_file
from fewseg.platform import s3
from fewseg.platform.on_ray import cluster, jobs
from fewseg.platform.on_ray.report_queue import pack, unpack
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.out_folder import OutFolder, Receipt, plain
from fewseg.trainers.inference.predict import Failure, PredictOptions, label_scan
from fewseg.trainers.runtime import Device, reuse_freed_memory
from fewseg.trust import trust_modules, trusted_modules

Record = Receipt | Failure


def spread(
    model: Model, places: Sequence[str], out: OutFolder, options: PredictOptions, device: Device
) -> list[Record]:
    """As `predict_each`, for the scans in `places`."""
    with cluster.connected(), tempfile.TemporaryDirectory(dir=home()) as scratch:
        gpus = int(device != "cpu" and cluster.capacity()["GPU"] > 0)
        if device == "cuda" and not gpus:
            raise FewsegError("The device is 'cuda', and the cluster can have no GPU. Leave out --device.")
        for place in places:
            cluster.check_data(place)
        items = find_scans(map(s3.local, places), model.plan.channels)
        jobs.accept(scans=len(items))
        say(f"Spreading {len(items)} scans over the cluster.")
        model.save(Path(scratch, "model"))
        packed = ray.put(pack(Path(scratch, "model")))
        job = _Job(tuple(places), packed, frozenset(trusted_modules()), "cuda" if gpus else "cpu")
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0, max_retries=10)(_predict)
        records: dict[int, Record] = {}
        pending: dict[Any, int] = {}
        for index, item in enumerate(items):
            try:
                if receipt := out.finished(item):
                    records[index] = receipt
                else:
                    pending[task.remote(job, index, item.name, options)] = index
            except (FewsegError, OSError) as error:
                records[index] = Failure(item, str(error))
        for _ in track(range(len(pending)), "Predicting"):
            (done,), _ = ray.wait(list(pending))
            index = pending.pop(done)
            try:
                record, files = ray.get(done)
                here = replace(record, source=plain(items[index].source))  # each node has its own copy of S3's scans
                records[index] = _keep(here, files, out)
            except (FewsegError, OSError, ray.exceptions.RayError) as error:
                records[index] = Failure(items[index], str(getattr(error, "cause", error)))
    return [records[index] for index in range(len(items))]


@dataclass(frozen=True)
class _Job:
    """What a worker loads once, however many scans it is given."""

    places: tuple[str, ...]
    model: ray.ObjectRef
    trusted: frozenset[str]
    device: Device


@lru_cache(maxsize=1)
def _opened(job: _Job) -> tuple[Model, list[Input]]:
    trust_modules(job.trusted)
    with tempfile.TemporaryDirectory(dir=home()) as scratch:
        model = Model.load(unpack(ray.get(job.model), Path(scratch), "model"), job.device)
    return model, find_scans(map(s3.local, job.places), model.plan.channels)


def _predict(job: _Job, index: int, name: str, options: PredictOptions) -> tuple[Receipt, dict[str, bytes]]:
    model, items = _opened(job)
    if index >= len(items) or items[index].name != name:
        raise FewsegError("The inputs changed while the job ran. Run it again; what is done is kept.")
    reuse_freed_memory()
    with tempfile.TemporaryDirectory(dir=home()) as scratch:
        receipt = label_scan(model, items[index], Path(scratch), options)
        return receipt, {name: Path(scratch, name).read_bytes() for name in receipt.files}


def _keep(receipt: Receipt, files: dict[str, bytes], out: OutFolder) -> Receipt:
    with staging(out.path) as stage:
        for name, content in files.items():
            with new_file(stage / name) as draft:
                draft.write_bytes(content)
        return out.keep(receipt, stage)
