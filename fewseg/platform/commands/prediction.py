"""`predict`: any MODEL, scans and results on disk or in S3, here or over a cluster."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, cast, overload

from fewseg.errors import FewsegError
from fewseg.files import home, require_paths
from fewseg.imaging.io.reading import find_scans
from fewseg.platform import s3
from fewseg.platform.environment import cluster_address
from fewseg.platform.on_ray import jobs
from fewseg.platform.registry import models
from fewseg.platform.tracking import store
from fewseg.settings import validated
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.predict import (
    Predictions,
    PredictKeywords,
    PredictOptions,
    collect,
    out_folder,
    predict_each,
)
from fewseg.trainers.lineage import learnt_of
from fewseg.trainers.runtime import Device, check_device

Place = str | Path


class DetachedPrediction(TypedDict):
    job_id: str
    scans: int
    """How many scans the job found."""


@overload
def predict(
    model: Place | Model,
    inputs: Place | Iterable[Place],
    out: Place,
    *,
    ensemble: bool = False,
    device: Device = "auto",
    address: str | None = None,
    detach: Literal[False] = False,
    **options: Unpack[PredictKeywords],
) -> Predictions: ...
@overload
def predict(
    model: Place | Model,
    inputs: Place | Iterable[Place],
    out: Place,
    *,
    ensemble: bool = False,
    device: Device = "auto",
    address: str | None = None,
    detach: Literal[True],
    **options: Unpack[PredictKeywords],
) -> DetachedPrediction: ...
@overload
def predict(
    model: Place | Model,
    inputs: Place | Iterable[Place],
    out: Place,
    *,
    ensemble: bool = False,
    device: Device = "auto",
    address: str | None = None,
    detach: bool,
    **options: Unpack[PredictKeywords],
) -> Predictions | DetachedPrediction: ...
def predict(
    model: Place | Model,
    inputs: Place | Iterable[Place],
    out: Place,
    *,
    ensemble: bool = False,
    device: Device = "auto",
    address: str | None = None,
    detach: bool = False,
    **options: Unpack[PredictKeywords],
) -> Predictions | DetachedPrediction:
    """Label scans with a trained model, and write each label map with its scan's name, format and grid.

    A scan that cannot be done, or cannot be of the training scans' kind, is listed under "failed", and does not stop
    the others. Repeating a call that was stopped finishes it.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        inputs: Scans, folders of them, or s3:// prefixes. For a scan in memory, see `Model.predict`.
        out: A folder or an s3:// prefix. Nothing in it is overwritten.
        ensemble: For a model of `train(folds=...)`: label with the mean of its folds' models, which takes longer.
        device: "cuda", "cpu", or "auto" for a GPU if there is one.
        address: A Ray cluster to spread the scans over, as http://HOST:8265. By default `RAY_ADDRESS`.
        detach: With a cluster, return as soon as it has accepted the job.
        **options: How to label, and what else to write: the keys of `PredictKeywords`.

    Returns:
        The files that were written or, with `detach`, the job.

    Example:
        >>> result = fewseg.predict("model", "scans/images/synthetic_008.nii.gz", "labels", volumes=True)
        >>> result["outputs"], result["extras"]
        (['.../labels/synthetic_008.nii.gz'], ['.../labels/volumes.csv'])
    """
    chosen = validated(PredictOptions, options)
    places = _places(inputs)
    require_paths(out=out)
    out = _absolute(out)
    if ensemble and isinstance(model, Model):
        raise FewsegError("An ensemble needs the model by name. Give its run id, URI or folder.")
    check_device(device)
    if device != "auto" and isinstance(model, Model):
        raise FewsegError("A loaded model has its device already. Give `device` to fewseg.load_model instead.")
    if address := jobs.destination(address, detach):
        if isinstance(model, Model):
            raise FewsegError("A cluster needs the model by name. Give its run id, URI or folder.")
        if not s3.is_s3(out):
            Path(out).mkdir(parents=True, exist_ok=True)  # the cluster must find it, or it is not a shared disk
        name = models.folded_run(model) if ensemble else _portable(model)
        arguments = {"model": name, "inputs": places, "out": out, "ensemble": ensemble, "device": device, **options}
        job = jobs.submit("predict", arguments, address=address, detach=detach, tracked=models.is_tracked(name))
        return cast(Predictions | DetachedPrediction, job)

    here: Device = "auto" if device == "cuda" and cluster_address() else device  # a cluster's head may have no GPU
    loaded = model if isinstance(model, Model) else (models.load_ensemble if ensemble else _load)(model, here)
    with _writing_to(out) as path:
        remote = (out, lambda name: s3.local(f"{out}/{name}")) if s3.is_s3(out) else (None, None)
        folder = out_folder(path, loaded, chosen, *remote)
        if cluster_address():
            from fewseg.platform.on_ray.prediction import spread

            records = spread(loaded, places, folder, chosen, device)
        else:
            items = find_scans(map(s3.local, places), loaded.plan.channels)
            records = predict_each(loaded, items, folder, chosen)
        result = collect(records, folder, chosen)
    return _renamed(result, str(path), out) if s3.is_s3(out) else result


def _load(name: Place, device: Device) -> Model:
    """With whom it has learnt from, so that `evaluate` can tell; for a model of format 1, its run says."""
    folder = models.model_folder(name)
    model = Model.load(folder, device)
    return replace(model, learnt=learnt_of(folder, unlabelled=False) or model.learnt)


def _renamed(value: Any, stand_in: str, url: str) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(inner, stand_in, url) for key, inner in value.items()}
    if isinstance(value, list):
        return [_renamed(inner, stand_in, url) for inner in value]
    return value.replace(stand_in, url) if isinstance(value, str) else value


def _places(inputs: Place | Iterable[Place]) -> list[str]:
    places = []
    # One at a time, as an array or an image can be iterated over too.
    for place in [inputs] if isinstance(inputs, str) or not isinstance(inputs, Iterable) else inputs:
        require_paths("To label a scan in memory, use fewseg.load_model(model).predict(image).", inputs=place)
        places.append(_absolute(place))
    return places


def _absolute(place: Place) -> str:
    if s3.is_s3(place):
        return "s3://{}/{}".format(*s3.parse(str(place))).rstrip("/")
    return str(Path(place).expanduser().absolute())


def _portable(model: Place) -> str:
    """A name under which a cluster can find the model: for the folder of a run, the run."""
    if models.is_tracked(model):
        return str(model)
    if s3.is_s3(model):
        return _absolute(model)
    folder = models.model_folder(model).resolve()
    ours = folder.parent.parent == home() / "runs" and store.is_server()
    return folder.parent.name if ours else str(folder)


@contextmanager
def _writing_to(out: str) -> Iterator[Path]:
    """The folder to write to. For S3, a stand-in that holds an empty file for each object that must be kept."""
    if not s3.is_s3(out):
        if jobs.was_submitted() and not Path(out).is_dir():
            raise FewsegError(f"The cluster cannot see {out}. Give --out a shared disk or an s3:// prefix.")
        yield Path(out)
        return
    s3.require_writable(out)
    with tempfile.TemporaryDirectory(dir=home()) as name:
        folder = Path(name)
        standing_in = [folder / name for name in s3.names(out)]
        for path in standing_in:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        try:
            yield folder
        finally:  # what was done before an interruption is worth keeping
            for path in standing_in:
                path.unlink()
            if any(path.is_file() for path in folder.rglob("*")):
                s3.push(folder, out)
