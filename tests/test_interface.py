"""What `import fewseg` offers to programs, editors and type checkers."""

import ast
import inspect
import subprocess
import sys
import typing
from importlib import import_module

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import fewseg
from docs.write_python import arguments, public, sections
from fewseg import spectral
from fewseg.platform.spectral_runs import ComparisonKeywords
from fewseg.spectral.settings import SpectralKeywords
from fewseg.trainers.inference.predict import PredictKeywords, PredictOptions

FUNCTIONS = {name: thing for name, thing in public().items() if inspect.isfunction(thing)}


def test_the_names_are_listed_without_loading_a_large_library():
    code = "import sys, fewseg; print(*dir(fewseg), *dir(fewseg.spectral), *sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert words >= {*fewseg.__all__, *spectral.__all__}
    assert not words & {"torch", "ray", "mlflow", "sklearn", "numpy"}


@pytest.mark.parametrize("package", [fewseg, spectral], ids=lambda package: package.__name__)
def test_type_checkers_see_the_names_that_programs_get(package):
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(package))) if isinstance(node, ast.ImportFrom)]
    homes = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert sorted(homes) == sorted(package.__all__)
    for name, home in homes.items():
        assert getattr(package, name) is getattr(import_module(home), name)
    with pytest.raises(AttributeError, match="trian"):
        _ = package.trian


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_typed_and_explained(name):
    parts, signature = sections(FUNCTIONS[name]), inspect.signature(FUNCTIONS[name])
    parameters = {key: parameter for key, parameter in signature.parameters.items() if key != "self"}
    assert list(arguments(parts.get("Args", ""))) == list(parameters)
    assert ">>>" in parts["Example"]
    assert ("Returns" in parts) == (signature.return_annotation is not None)
    hints = [signature.return_annotation, *(parameter.annotation for parameter in parameters.values())]
    assert not {typing.Any, dict[str, typing.Any]} & set(hints)


def test_typed_keywords_are_the_settings_that_they_stand_for():
    assert PredictKeywords.__annotations__.keys() == PredictOptions.model_fields.keys()
    assert SpectralKeywords.__annotations__.keys() == spectral.SpectralSettings.model_fields.keys()
    own = {*inspect.signature(spectral.compare).parameters} - {"bins", "truth", "settings"}
    assert ComparisonKeywords.__annotations__.keys() - SpectralKeywords.__annotations__.keys() == own


CALLS = {
    "check": lambda held: fewseg.check(held),
    "compare": lambda held: fewseg.compare(held),
    "config": lambda held: fewseg.check("scans", config=held),
    "evaluate": lambda held: fewseg.evaluate("labels", held),
    "export": lambda held: fewseg.export(held, "onnx", "out.onnx"),
    "load_model": lambda held: fewseg.load_model(held),
    "predict": lambda held: fewseg.predict("model", held, "out"),
    "predict a list": lambda held: fewseg.predict("model", [held], "out"),
    "predict with": lambda held: fewseg.predict(held, "scan.nii", "out"),
    "predict into": lambda held: fewseg.predict("model", "scan.nii", held),
    "push": lambda held: fewseg.push(held, "s3://bucket/prefix"),
    "suggest": lambda held: fewseg.suggest("model", held, 1),
    "train": lambda held: fewseg.train(held),
    "tune": lambda held: fewseg.tune(held, trials=1),
    "spectral.load_bins": lambda held: spectral.load_bins(held),
    "spectral.segment": lambda held: spectral.segment([held, held], "out"),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_array_or_image_where_a_path_belongs_gets_a_message(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    array = np.zeros((4, 4, 4), np.float32)
    for held in (array, sitk.GetImageFromArray(array), nibabel.Nifti1Image(array, np.eye(4))):
        with pytest.raises(fewseg.FewsegError, match=r"takes a path, not an array.*\. \w"):
            CALLS[name](held)
    assert list(tmp_path.iterdir()) == []
