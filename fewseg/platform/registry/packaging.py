"""Wrapping a model folder as an MLflow model: code and safetensors, with no pickle and no example scan."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import Model


@contextmanager
def packaged(folder: Path, run_id: str, model_id: str | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        package = Path(scratch, "model")
        mlflow.pyfunc.save_model(
            package,
            python_model=str(Path(__file__).with_name("serving.py")),
            artifacts={"model": folder.as_uri()},  # MLflow would read a path with % or ? as a URL
            pip_requirements=[*_requirements()],
            mlflow_model=Model(artifact_path="model", run_id=run_id, model_id=model_id),
        )
        yield package


@cache
def _requirements() -> list[str]:
    """The versions it was made with. fewseg itself is left out: on PyPI, that name is not ours."""
    pins = []
    with suppress(metadata.PackageNotFoundError):
        for requirement in metadata.requires("fewseg") or ():
            name = re.split(r"[^\w.-]", requirement)[0]
            if "extra ==" not in requirement:
                with suppress(metadata.PackageNotFoundError):
                    pins.append(f"{name}=={metadata.version(name).partition('+')[0]}")
    return pins
