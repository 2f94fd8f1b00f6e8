"""No run scores a model on a patient whom it, or an ancestor, has learnt from."""

import json
import shutil

import numpy as np
import pytest

from fewseg.errors import FewsegError
from fewseg.trainers.job import inspect_job, run_job
from fewseg.trainers.spec import resolve_spec
from tests.trainers.jobs import TINY, Recorder


def spec_of(data, **settings):
    return resolve_spec(data, method="supervised", preset="quick", settings=TINY | {"steps": 2} | settings)


def add_cases(data, count):
    for part in ("images", "labels"):
        (data / part).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image = np.random.default_rng(number).random((2, 16, 16))
        np.save(data / f"images/c{number}.npy", image)
        np.save(data / f"labels/c{number}.npy", (image > 0.5).astype(np.uint8))
    return data


def train(data, folder, **settings):
    outcome = run_job(spec_of(data, **settings), folder, recorder := Recorder())
    (folder / "facts.json").write_text(json.dumps(recorder.facts))
    return outcome, recorder.facts


def held_out(split):
    return {*split["validation"], *split["test"]}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("lineage")
    return root / "data", root / "run", train(add_cases(root / "data", 9), root / "run")[1]["split"]


def test_no_ancestor_has_learnt_from_a_held_out_patient(first, tmp_path):
    _, run, split = first
    train(add_cases(tmp_path / "two", 2), tmp_path / "child", **{"network.start_from": str(run / "model")})
    spec = spec_of(add_cases(tmp_path / "all", 14), **{"network.start_from": str(tmp_path / "child/model")})
    later = inspect_job(spec).dataset.split()
    assert len(held_out(later)) == 5
    assert held_out(later).isdisjoint([*split["labelled"], "c0", "c1"])
    assert '"c0"' not in (tmp_path / "child/model/model.json").read_text()


def test_for_a_model_of_format_1_its_run_says_whom_it_learnt_from(first, tmp_path):
    data, run, split = first
    model = shutil.copytree(run, tmp_path / "run") / "model"
    record = json.loads((model / "model.json").read_text())
    del record["learnt"], record["profile"]
    (model / "model.json").write_text(json.dumps(record | {"format": 1}))
    spec = spec_of(data, **{"network.start_from": str(model), "data.split_seed": 1})
    assert held_out(inspect_job(spec).dataset.split()) == held_out(split)
    (tmp_path / "run/facts.json").unlink()
    with pytest.raises(FewsegError, match="does not record on whom"):
        inspect_job(spec)


def test_a_run_that_has_begun_keeps_its_split(first):
    data, run, _ = first
    split = {"labelled": ["c0", "c1"], "unlabelled": [], "validation": ["c2"], "test": ["c3", "c4"]}
    facts = json.loads((run / "facts.json").read_text()) | {"split": split}
    assert inspect_job(spec_of(data), facts=facts).dataset.split() == split


def test_scores_name_patients_by_pseudonyms_that_follow_from_their_scans(tmp_path):
    data, found = add_cases(tmp_path / "data", 4), []
    for start in (4711000, 9800):
        patients = zip((0, 1, 1, 2), ("train", "val", "val", "val"), strict=True)
        rows = [f"images/c{n}.npy,labels/c{n}.npy,{start + who},{part}" for n, (who, part) in enumerate(patients)]
        (data / "study.csv").write_text("\n".join(["image,label,patient,split", *rows]))
        outcome, facts = train(data / "study.csv", tmp_path / str(start))
        assert '"4711001"' not in json.dumps([outcome, facts])
        found.append([case["patient"] for case in outcome["validation"]["cases"]])
    assert found[0] == found[1]
    assert found[0][0] == found[0][1] != found[0][2]
