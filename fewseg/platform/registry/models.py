"""What MODEL may name: a folder, a run, or a version in the MLflow registry. A folder needs no MLflow."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from fewseg.errors import FewsegError
from fewseg.files import home, require_paths
from fewseg.platform import results, s3
from fewseg.platform.registry import logged, names
from fewseg.platform.tracking import store

if TYPE_CHECKING:
    from fewseg.trainers.inference.model import Model
    from fewseg.trainers.runtime import Device

FORMS = "a model's folder, a run's name or id, runs:/RUN/model, models:/NAME/VERSION or models:/NAME@ALIAS"
_SCHEMES = "runs:", "models:"


class Registration(TypedDict):
    name: str
    version: int
    alias: str | None
    run_id: str
    model: str
    """The URI that names this version."""


def load_model(model: str | Path, device: Literal["auto", "cpu", "cuda"] = "auto") -> "Model":
    """Load a trained model. Only its weights and JSON are read; no code that came with it runs.

    Args:
        model: A model's folder or s3:// prefix, a run's name or the start of its id, runs:/RUN/model,
            models:/NAME/VERSION or models:/NAME@ALIAS.
        device: Where it predicts: "cuda", "cpu", or "auto" for a GPU if there is one.

    Returns:
        The model, whose `predict` labels arrays and images.

    Example:
        >>> fewseg.load_model("model").classes.names
        ('background', 'sacrum', 'left hip', 'right hip', 'bladder')
    """
    folder = model_folder(model)
    from fewseg.trainers.inference.model import Model

    return Model.load(folder, device)


def load_ensemble(model: str | Path, device: "Device" = "auto") -> "Model":
    """The model of `train --folds`, with its folds' models to label in its place."""
    run_id = folded_run(model)
    folds = results.finished_scores(run_id)["cross_validation"]["folds"]
    return replace(load_model(run_id, device), folds=tuple(load_model(fold, device) for fold in folds))


def folded_run(model: str | Path) -> str:
    """The run of `model`, which `train --folds` must have made."""
    folder = model_folder(model).resolve()
    run_id = tracked_run(model) or (folder.parent.name if folder.parent.parent == home() / "runs" else None)
    if not (run_id and (results.scores(run_id) or {}).get("cross_validation")):
        raise FewsegError(f"--ensemble needs the run of a finished `train --folds`, and {model} is not one.")
    return run_id


def model_folder(model: str | Path) -> Path:
    """The model's folder on this machine, fetched from the store once if need be."""
    require_paths(f"Give {FORMS}.", model=model)
    if run_id := tracked_run(model):
        folder = results.model_folder(run_id)
        with suppress(FewsegError):  # a model that is here already needs no store
            results.artifact(run_id, "facts.json")  # whom a model of format 1 was trained on
        return folder
    folder = s3.local(model).expanduser()
    if not folder.is_dir():
        raise FewsegError(f"There is no model at {model}. Give {FORMS}. `fewseg runs list` shows the runs.")
    return _model_in(folder) or folder


def _model_in(folder: Path) -> Path | None:
    """A run's folder and a downloaded MLflow model hold ours further down."""
    inner = folder / logged.INNER_FOLDER
    return next((path for path in (folder, folder / "model", inner) if (path / "model.json").exists()), None)


def is_tracked(model: str | Path) -> bool:
    """Whether `model` names something in the tracking store, rather than a folder."""
    return str(model).startswith(_SCHEMES) or tracked_run(model) is not None


def tracked_run(model: str | Path) -> str | None:
    """The run that `model` names, if any. A folder comes first only if it holds a model: data may have its name."""
    text = str(model)
    if text.startswith(_SCHEMES):
        return run_id_of(text)
    return None if not names.could_be_one(text) or _model_in(Path(text).expanduser()) else names.find_run(text)


def run_id_of(run: str) -> str:
    """The run behind a name, an id or its start, a run's folder, or a runs:/ or models:/ URI."""
    text = str(run).strip()
    if text.startswith("models:"):
        return _registered_run(text)
    if inner := re.fullmatch(r"(?:runs:/*([^/]+)|(?:.*[/\\])?([0-9a-f]{32}))(?:[/\\]+model)?[/\\]*", text):
        text = inner[1] or inner[2]
    if not (run_id := names.find_run(text)):
        raise FewsegError(f"No run is named {text!r}, and no run's id starts so. `fewseg runs list` shows the runs.")
    return run_id


def register(run: str, name: str, *, alias: str | None = None) -> Registration:
    """Add a finished run's model to the MLflow registry, as the next version of `name`.

    Args:
        run: The training's name, or the start of its id.
        name: The model's name in the registry.
        alias: An alias, such as "champion", to point at the new version.

    Returns:
        The version, and the URI under which other functions take it.

    Example:
        >>> run = fewseg.train("scans", method="supervised", preset="quick", steps=2)
        >>> fewseg.register(run["run_id"], "pelvis", alias="champion")["model"]
        'models:/pelvis@champion'
    """
    run_id = run_id_of(run)
    if not re.fullmatch(r"\w[\w .-]*", name):
        raise FewsegError(f"{name!r} cannot name a model. Use letters, digits, spaces, '_', '.' and '-'.")
    if alias is not None and (not re.fullmatch(r"[\w-]+", alias) or re.fullmatch(r"(?i)latest|v\d+", alias)):
        raise FewsegError(f"{alias!r} cannot be an alias. Use letters, digits, '_' and '-', but not 'latest' or 'v1'.")
    record = results.get_run(run_id)
    if (record["kind"], record["status"]) != ("train", "FINISHED"):
        raise FewsegError(f"Run {run_id} is not a finished training, so it has no model to register.")
    with store.asking(f"run {run_id}") as client:
        from mlflow.exceptions import MlflowException

        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        stored = client.get_run(run_id)
        model = logged.ready_model(client, stored)
        # Its place, and not models:/ID, which MLflow would look up in a default store of its own.
        source = model.artifact_location if model else f"{stored.info.artifact_uri}/model"
        model_id = model.model_id if model else None
        version = int(client.create_model_version(name, source, run_id, model_id=model_id).version)
        if alias:
            client.set_registered_model_alias(name, alias, str(version))
    uri = f"models:/{name}@{alias}" if alias else f"models:/{name}/{version}"
    return {"name": name, "version": version, "alias": alias, "run_id": run_id, "model": uri}


def _registered_run(uri: str) -> str:
    if model_id := re.fullmatch(r"models:/+(m-[0-9a-f]{32})/?", uri):
        with store.asking(f"model {uri}") as client:
            return run_id_of(client.get_logged_model(model_id[1]).source_run_id or "")
    match = re.fullmatch(r"models:/+([^/@]+)(?:@([\w-]+)|/(\d+|latest))/?", uri)
    if not match:
        raise FewsegError(
            f"{uri} names no version. Write models:/NAME/VERSION, models:/NAME/latest or models:/NAME@ALIAS."
        )
    name, alias, number = match.groups()
    version: Any
    with store.asking(f"model {uri}") as client:
        if alias:
            version = client.get_model_version_by_alias(name, alias)
        elif number == "latest":
            versions = client.get_registered_model(name).latest_versions
            version = max(versions, key=lambda candidate: int(candidate.version), default=None)
        else:
            version = client.get_model_version(name, number)
    if not (version and version.run_id):
        raise FewsegError(f"{uri} does not come from a fewseg run. Register one with `fewseg register RUN {name}`.")
    return version.run_id
