"""What a release stored must open in every later one. Never regenerate a folder of `stored/`; add another."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fewseg.imaging.io.reading import read_scan
from fewseg.settings import validated
from fewseg.trainers.inference.model import Model
from fewseg.trainers.spec import JobSpec
from tests.trainers.jobs import Recorder, train

STORED = sorted((Path(__file__).parent / "stored").iterdir())


def write_squares(folder):
    """The data of the stored runs: four pictures of a bright square, two of them labelled."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for number in range(4):
        square = np.zeros((16, 16), np.uint8)
        square[2 + number : 9 + number, 4:11] = 5
        np.save(folder / "images" / f"{number}.npy", 30 * square + np.arange(16, dtype=np.uint8))
        if number < 2:
            np.save(folder / "labels" / f"{number}.npy", square)
    return folder


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_a_stored_model_still_segments(stored, tmp_path):
    data, model = write_squares(tmp_path), Model.load(stored / "model")
    labels = model.classes.decode(model.segment(read_scan(data / "images" / "0.npy")).labels)
    assert (labels[0] == np.load(data / "labels" / "0.npy")).mean() > 0.95


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_a_stored_checkpoint_still_resumes(stored, tmp_path):
    spec = validated(JobSpec, json.loads((stored / "spec.json").read_text()))
    checkpoint = Path(shutil.copy(stored / "checkpoint.safetensors", tmp_path))
    outcome, _ = train(
        spec, tmp_path, recorder := Recorder(), data=write_squares(tmp_path / "data"), checkpoint=checkpoint
    )
    assert (recorder.facts["step"], outcome["steps"]) == (70, 80)
    assert outcome["validation"]["mean"]["dice"] > 0.9
