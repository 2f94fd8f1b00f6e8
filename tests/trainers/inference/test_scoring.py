"""A run's own scores, where some validation labels are partial."""

import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from fewseg.cli.train import closing_view
from fewseg.imaging.data.dataset import DataSettings, open_dataset
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers.engine.checkpoint import fingerprints
from fewseg.trainers.inference import scoring
from fewseg.trainers.inference.calibration import Pair
from fewseg.trainers.job import inspect_job
from tests.trainers.jobs import tiny_spec, train


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two training scans; and for validation a whole label, one with unmarked voxels, and one that lacks class 1."""
    root = write_phantom(tmp_path_factory.mktemp("scoring") / "data", cases=5, shape=(8, 32, 32))
    lines = ["image,label,split,undrawn"]
    for number, path in enumerate(sorted((root / "labels").iterdir())):
        file = nibabel.load(path)
        label = np.asarray(file.dataobj).copy()
        if number == 3:
            label[..., ::2] = 9
        if number == 4:
            label[label == 1] = 0
        nibabel.save(nibabel.Nifti1Image(label, file.affine), path)
        lines.append(f"images/{path.name},labels/{path.name},{'val' if number > 1 else 'train'},{'1' * (number == 4)}")
    (root / "manifest.csv").write_text("\n".join(lines))
    return root


def test_partial_labels_neither_mix_with_whole_ones_nor_calibrate(data, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_pairs", lambda *given: [Pair(given[-1], 0, 0.5, 0.5)])  # whatever it has learnt
    spec = tiny_spec(data, "supervised", steps=2)
    outcome, _ = train(spec, tmp_path)
    (whole, lacking), (marked,) = outcome["validation"]["cases"], outcome["validation"]["partly_labelled"]["cases"]
    assert (lacking["undrawn"], lacking["classes"]["1"]["dice"], marked["mean"]["hd95"]) == (["1"], None, None)
    assert [one.name for one in inspect_job(spec).validation] == [whole["case"], lacking["case"]]
    pairs = json.loads((tmp_path / "model/model.json").read_text())["calibration"]["pairs"]
    assert [pair[0] for pair in pairs] == [whole["patient"]]
    texts = [part for part in closing_view(outcome | {"run_id": "x", "cross_validation": None}) if type(part) is str]
    assert "not a scan's Dice" in " ".join(texts) and "not drawn: sacrum in 1 case" in " ".join(texts)


def test_a_run_that_began_with_sparse_labels_before_cases_told_of_gaps_may_go_on(data):
    plan = inspect_job(tiny_spec(data, "supervised")).plan
    dataset = open_dataset(data, DataSettings(sparse=True))
    now = replace(dataset, labelled=tuple(replace(case, gaps=True) for case in dataset.labelled))
    then = replace(dataset, **{part: tuple(replace(c, gaps=False) for c in own) for part, own in now.parts().items()})
    assert then.fingerprint in fingerprints(now, plan) - {now.fingerprint}
