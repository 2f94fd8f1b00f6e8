"""A run that starts from a model has that model's architecture, and sees scans as it did."""

import json
from pathlib import Path

import pytest
import torch

from fewseg.trainers.engine.assembly import build_step, inspect_job
from fewseg.trainers.inference.model import Model
from fewseg.trainers.runtime import Runtime
from fewseg.trainers.spec import resolve_spec
from tests.trainers.jobs import train
from tests.trainers.test_formats import STORED, write_squares


def assert_goes_on_from(folder: Path, data: Path, preset: str, **settings):
    settings |= {"network.start_from": str(folder), "device": "cpu", "precision": "fp32"}
    spec = resolve_spec(data, method="supervised", preset=preset, settings=settings)
    prepared, earlier = inspect_job(spec), Model.load(folder)
    student = build_step(spec, prepared, Runtime.choose("cpu", "fp32")).method.student.eval()
    images = torch.rand(2, 1, *prepared.plan.patch)
    torch.testing.assert_close(student(images), earlier.network(images))
    return prepared.plan, earlier.plan


@pytest.mark.parametrize("preset", ["quick", "default", "paper"])
def test_a_model_of_an_earlier_release_arrives_whole_under_any_preset(preset, tmp_path):
    plan, earlier = assert_goes_on_from(STORED[0] / "model", write_squares(tmp_path), preset)
    assert (plan.patch, plan.scaling, plan.resize) == (earlier.patch, earlier.scaling, earlier.resize)


def test_a_stride_stays_as_it_was_built_and_what_the_user_states_wins(tmp_path):
    data, model = write_squares(tmp_path / "data"), str(tmp_path / "run" / "model")
    settings = {"steps": 1, "network": {"width": 2, "stride_from": 40}, "plan.patch": [32, 32], "device": "cpu"}
    train(resolve_spec(data, method="supervised", preset="quick", settings=settings), tmp_path / "run")
    assert json.loads(Path(model, "model.json").read_text())["network"]["stride"] == 2
    assert resolve_spec(data, settings={"network.start_from": model, "plan.patch": [64, 64]}).network.stride == 1

    stated = resolve_spec(data, preset="paper", settings={"network": {"start_from": model, "width": 6}})
    assert (stated.network.width, stated.network.slim, stated.network.dropout) == (6, True, 0.5)
    assert (
        resolve_spec(data, network="vnet", preset="quick", settings={"network.start_from": model}).network.width == 16
    )
