"""Every example in the public docstrings runs, and what the functions return there is what their types say."""

import doctest
import inspect
import shutil
import typing
from collections.abc import Mapping
from functools import wraps
from pkgutil import resolve_name
from types import UnionType
from typing import get_args, get_origin

import numpy as np
import pytest

import fewseg
from docs.write_python import public
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers import methods
from tests.trainers import jobs

PUBLIC = public()
WITH_EXAMPLES = [name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")]


def mismatches(value, hint, where):
    """Each place at which `value` is not of the type `hint`."""
    origin, parts = get_origin(hint), get_args(hint)
    if typing.is_typeddict(hint):
        hints = typing.get_type_hints(hint)
        if type(value) is not dict:
            return [f"{where} is no plain dict"]
        found = [f"{where} lacks {key}" for key in hint.__required_keys__ - value.keys()]
        found += [f"{hint.__name__} lacks {key}" for key in value.keys() - hints.keys()]
        shared = value.keys() & hints.keys()
        return found + [fault for key in shared for fault in mismatches(value[key], hints[key], f"{where}.{key}")]
    if origin in (typing.Union, UnionType):
        return min((mismatches(value, part, where) for part in parts), key=len)
    if origin is list and isinstance(value, list):
        return [fault for item in value for fault in mismatches(item, parts[0], f"{where}[]")]
    if origin in (dict, Mapping) and isinstance(value, dict):
        return mismatches([*value], list[parts[0]], where) + mismatches([*value.values()], list[parts[1]], where)
    if origin is typing.Literal:
        fits = value in parts
    elif hint is typing.Any or not isinstance(origin or hint, type):
        fits = True
    else:
        fits = isinstance(value, (int, float) if hint is float else origin or hint)
    return [] if fits else [f"{where} is {value!r}, not {hint}"]


def checked(function):
    @wraps(function)
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        assert mismatches(result, function.__annotations__["return"], function.__name__) == []
        return result

    return call


@pytest.fixture(scope="module")
def materials(tmp_path_factory):
    """The folder that docs/python.md describes."""
    folder, run = tmp_path_factory.mktemp("materials"), tmp_path_factory.mktemp("run")
    write_phantom(folder / "scans", cases=8, labelled=5, shape=(6, 32, 32))
    jobs.train(jobs.tiny_spec(folder / "scans", "supervised"), run)
    shutil.copytree(run / "model", folder / "model")
    phantom = fewseg.spectral.phantom()
    for part in ("counts", "air", "mask"):
        np.save(folder / part, getattr(phantom, part))
    return folder


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, materials, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(materials, tmp_path / "work"))
    monkeypatch.setattr(methods, "METHODS", dict(methods.METHODS))  # an example may register one
    for path, thing in PUBLIC.items():
        owner, _, attribute = path.rpartition(".")
        if inspect.isfunction(thing) and inspect.ismodule(module := resolve_name(owner)):
            monkeypatch.setitem(vars(module), attribute, checked(thing))
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"fewseg": fewseg}, name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example, out=report.append).failed, "".join(report)


def test_a_result_that_strays_from_its_type_is_noticed():
    class Row(typing.TypedDict):
        dice: float | None
        unit: typing.Literal["mm"]

    assert mismatches([{"dice": None, "unit": "mm"}], list[Row], "rows") == []
    assert mismatches([{"dice": "1", "iou": 1}], list[Row], "rows") == [
        "rows[] lacks unit",
        "Row lacks iou",
        "rows[].dice is '1', not <class 'float'>",
    ]
