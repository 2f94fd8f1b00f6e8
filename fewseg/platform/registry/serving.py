"""The MLflow model's code. A copy is stored with each model, so it only passes on to the installed fewseg."""

import warnings
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

# MLflow enforces a type hint on `model_input` as a schema, and warns of a missing one whatever the filters say.
with warnings.catch_warnings(record=True):

    class Segmenter(PythonModel):
        def load_context(self, context: Any) -> None:
            from fewseg import load_model

            self.model = load_model(context.artifacts["model"])

        def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
            from fewseg.platform.answering import answer

            return answer(self.model, model_input)


set_model(Segmenter())
