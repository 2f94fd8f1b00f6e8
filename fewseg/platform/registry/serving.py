"""The MLflow model's code. A copy is stored with each model, so it only passes on to the installed fewseg."""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Segmenter(PythonModel):
    # MLflow enforces a type hint on `model_input` as a schema, and without this nags for one.
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        from fewseg import load_model

        self.model = load_model(context.artifacts["model"])

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        from fewseg.platform.answering import answer

        return answer(self.model, model_input)


set_model(Segmenter())
