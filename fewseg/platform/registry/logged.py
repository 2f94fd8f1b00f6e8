"""A run's model as one of MLflow's logged models. The store's one copy of the weights is there.

Runs of 0.2.0 and before, and those on an MLflow 2 server, have it among their own artifacts instead.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel, Run

# By this name MLflow finds it as runs:/RUN/model.
NAME = "model"
# Where an MLflow model keeps our own model folder.
INNER_FOLDER = "artifacts/model"


def models_of(client: "MlflowClient", run: "Run") -> list["LoggedModel"]:
    """Those that are not deleted."""
    from mlflow.exceptions import MlflowException

    found = []
    for output in run.outputs.model_outputs if run.outputs else ():
        try:
            found.append(client.get_logged_model(output.model_id))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
    return [model for model in found if model.source_run_id == run.info.run_id]


def ready_model(client: "MlflowClient", run: "Run") -> "LoggedModel | None":
    return next((model for model in models_of(client, run) if model.name == NAME and model.status == "READY"), None)


def fetch(client: "MlflowClient", model: "LoggedModel", into: str) -> str:
    """Download our own folder of it, and return where that is."""
    from mlflow.artifacts import download_artifacts

    return download_artifacts(
        f"{model.artifact_location}/{INNER_FOLDER}", dst_path=into, tracking_uri=client.tracking_uri
    )


def publish(client: "MlflowClient", run_id: str, folder: Path) -> str | None:
    """Log the model in `folder`, and return its id. Repeating this uploads it again, under the same id."""
    from fewseg.platform.registry.packaging import packaged

    run = client.get_run(run_id)
    model = next((model for model in models_of(client, run) if model.name == NAME), None) or _created(client, run)
    if model is None:
        with packaged(folder, run_id, None) as package:
            client.log_artifacts(run_id, str(package), NAME)
        return None
    with packaged(folder, run_id, model.model_id) as package:
        client.log_model_artifacts(model.model_id, str(package))
    if model.status != "READY":
        client.finalize_logged_model(model.model_id, "READY")
    return model.model_id


def _created(client: "MlflowClient", run: "Run") -> "LoggedModel | None":
    """None on a server that knows no logged models."""
    from mlflow.entities import LoggedModelOutput
    from mlflow.exceptions import MlflowException

    info, params = run.info, run.data.params
    try:
        model = client.create_logged_model(info.experiment_id, NAME, info.run_id, params=params)
    except MlflowException as error:
        if error.error_code == "ENDPOINT_NOT_FOUND":
            return None
        raise
    client.log_outputs(info.run_id, [LoggedModelOutput(model.model_id, int(params.get("steps", 0)))])
    return model
