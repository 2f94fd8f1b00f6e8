"""The MLflow model's code. A copy is stored with each model, so it only passes on to the installed fewseg."""

from typing import Any

import mlflow.models
import mlflow.pyfunc
import numpy as np


class Segmenter(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        from fewseg import load_model

        self.model = load_model(context.artifacts["model"])

    # MLflow enforces most hints for `model_input` as a schema, and warns if there is none; this one it leaves alone.
    def predict(self, context: Any, model_input: np.ndarray, params: dict[str, Any] | None = None) -> Any:
        from fewseg.platform.answering import answer

        return answer(self.model, model_input)


mlflow.models.set_model(Segmenter())
