"""`predict`: any MODEL, scans and results on disk or in S3, here or over a cluster."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewseg.errors import FewsegError
from fewseg.files import home
from fewseg.imaging.io.reading import find_scans
from fewseg.platform import s3
from fewseg.platform.environment import cluster_address
from fewseg.platform.on_ray import jobs
from fewseg.platform.registry import models
from fewseg.platform.tracking import store
from fewseg.settings import validated
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.predict import PredictOptions, collect, predict_each

Place = str | Path


def predict(
    model: Place | Model,
    inputs: Place | Sequence[Place],
    out: Place,
    *,
    address: str | None = None,
    detach: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Label every scan in `inputs` (files, folders, s3:// prefixes) and write the label maps to `out`.

    `options` are those of `PredictOptions`. Returns `outputs`, `extras`, and `failed`: the scans that could not be
    done, which do not stop the others. With `address`, the scans are spread over that Ray cluster.
    """
    chosen = validated(PredictOptions, options)
    places = [_absolute(place) for place in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    out = _absolute(out)
    if address := jobs.destination(address, detach):
        if isinstance(model, Model):
            raise FewsegError("A cluster needs the model by name. Give its run id, URI or folder.")
        if not s3.is_s3(out):
            Path(out).mkdir(parents=True, exist_ok=True)  # the cluster must find it, or it is not a shared disk
        name = _portable(model)
        arguments = {"model": name, "inputs": places, "out": out, **options}
        return jobs.submit("predict", arguments, address=address, detach=detach, tracked=models.is_tracked(name))

    loaded = model if isinstance(model, Model) else models.load_model(model)
    with _writing_to(out) as folder:
        if cluster_address():
            from fewseg.platform.on_ray.prediction import spread

            records = spread(loaded, places, folder, chosen)
        else:
            items = find_scans(map(s3.local, places), loaded.plan.channels)
            records = predict_each(loaded, items, folder, chosen)
        result = collect(records, folder)
    if s3.is_s3(out):
        for key in ("outputs", "extras"):
            result[key] = [f"{out}/{Path(path).relative_to(folder).as_posix()}" for path in result[key]]
        for failure in result["failed"]:
            failure["error"] = failure["error"].replace(str(folder), out)
    return result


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
