import json
import os
import shutil
import signal
from statistics import fmean

import numpy as np
import pytest
from typer.testing import CliRunner

import fewseg
from fewseg import FewsegError
from fewseg.cli import app
from fewseg.cli.train import closing_view
from fewseg.imaging.data.dataset import DataSettings, open_dataset
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.phantom import write_phantom
from fewseg.platform import results, sizing
from fewseg.platform.commands import training
from fewseg.platform.on_ray import jobs
from fewseg.platform.registry.models import load_ensemble
from fewseg.platform.signals import Interrupted
from fewseg.platform.tracking import leaderboard, reports
from fewseg.platform.ui import overview


@pytest.fixture
def three(tmp_path):
    return write_phantom(tmp_path / "three", cases=4, labelled=3, shape=(6, 32, 32), seed=5)


@pytest.fixture
def brief(tiny):
    return {"preset": "quick", "steps": 2, "folds": 2, "settings": tiny["settings"] | {"scoring.test": False}}


def check_ensemble(result, path, out):
    """It labels by the mean of the folds' probabilities, also once it was saved for a cluster's workers."""
    scan, folds = read_scan(path), result["cross_validation"]["folds"]
    mean = np.mean([fewseg.load_model(one).segment(scan, probabilities=True).probabilities for one in folds], 0, "f4")
    (written,) = fewseg.predict(result["model"], path, out, ensemble=True, clean=False, uncertainty=True)["outputs"]
    assert np.array_equal(read_scan(written).array[0], mean.argmax(0))
    assert not np.array_equal(fewseg.load_model(result["model"]).segment(scan, clean=False).labels, mean.argmax(0))
    assert fewseg.predict(result["model"], path, out, clean=False)["failed"], "it does not pass for the final model's"

    load_ensemble(result["cross_validation"]["run_id"]).save(out / "saved")
    assert np.allclose(
        fewseg.load_model(out / "saved").segment(scan, probabilities=True).probabilities, mean, atol=1e-3
    )
    for other in (folds[0], out / "saved" / "fold-0"):
        with pytest.raises(FewsegError, match="needs the run of a finished `train --folds`"):
            fewseg.predict(other, path, out, ensemble=True)


def test_folds_survive_a_stop_and_a_failure_and_end_with_one_model_and_one_row(three, brief, monkeypatch, without_ray):
    run_job, begun, brief = training.run_job, [], brief | {"steps": 50}

    def unlucky(spec, folder, reporter, **options):
        begun.append((spec.data.fold, options["checkpoint"] is not None))
        if len(begun) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        if len(begun) == 4:
            raise RuntimeError("a fault")
        return run_job(spec, folder, reporter, **options)

    monkeypatch.setattr(training, "run_job", unlucky)
    with pytest.raises(Interrupted, match="Repeat the command"):
        fewseg.train(three, name="three folded", method="pict", **brief)
    (stopped,) = results.list_runs(kind="folds", data="three")
    with pytest.raises(FewsegError, match=r"(?s)a fault.*repeat the command"):
        fewseg.resume("three folded")
    result = fewseg.train(three, name="three folded", method="pict", **brief)
    shown = fewseg.runs.show("three folded")
    assert (shown["run_id"], shown["validation_dice"], shown["validation"]) == (result["run_id"], None, None)
    assert shown["cross_validation_dice"] == shown["cross_validation"]["mean"]["dice"]
    assert begun == [(1, False), (2, False), (2, True), (None, False), (None, False)]
    assert fewseg.resume(stopped["id"]) == fewseg.resume(result["run_id"]) == json.loads(json.dumps(result))

    scores, cases = result["cross_validation"], open_dataset(three, DataSettings(folds=2)).labelled
    assert (scores["run_id"], scores["patients"]) == (stopped["id"], 3)
    assert [case["case"] for case in scores["cases"]] == [case.name for case in cases]
    assert set(fewseg.load_model(result["model"]).learnt.labelled) == {case.voxels for case in cases}
    scans, unseen = {case.name: case.voxels for case in cases}, []
    for run_id in scores["folds"]:
        own = results.scores(run_id)["test"]["cases"]
        assert fewseg.load_model(run_id).learnt.scans.isdisjoint(scans[case["case"]] for case in own)
        unseen += own
    assert sorted(unseen, key=lambda case: case["case"]) == scores["cases"]
    pairs = {pair for run_id in scores["folds"] for pair in fewseg.load_model(run_id).calibration.pairs}
    shutil.rmtree(result["model"])  # so that it comes from the store
    assert set(fewseg.load_model(result["run_id"]).calibration.pairs) == pairs
    assert len({pair.patient for pair in pairs}) == 3
    check_ensemble(result, cases[0].image.paths[0], three.parent / "out")
    dice = fmean(fmean(case["classes"][value]["dice"] for case in unseen) for value in scores["classes"])
    assert scores["interval"][0] < scores["mean"]["dice"] == pytest.approx(dice)
    assert dice < scores["interval"][1]
    assert any(text.startswith("Folds 1, 2: pict trained on the labelled") for text in result["warnings"])

    records = results.list_runs(data="three")
    (row,) = leaderboard.rows(records, results.scores)
    assert (row["dice"], row["dice_interval"], row["labelled_only"]) == (pytest.approx(dice), scores["interval"], True)
    assert overview.trainings(row, {record["id"]: record for record in records}) == scores["folds"]
    names = overview.cohort_names(overview.cohorts(records))
    assert sorted(names.values()) == ["three", "three, fold 1 of 2", "three, fold 2 of 2"]

    options = ["--method=pict", "--preset=quick", "--steps=50", "--folds=2"]
    options += [f"--set={key}={value}" for key, value in brief["settings"].items()]
    shown = CliRunner().invoke(app, ["train", str(three), *options], catch_exceptions=False).stdout
    assert "Cross-validation" in shown and "95%" in shown and result["model"] in shown.replace("\n", "")
    assert "Validation" not in shown and "--folds" not in shown, "scores on the training cases are left out"

    monkeypatch.setattr(sizing, "sweep_steps", lambda _, minutes: round(minutes))
    monkeypatch.setattr(jobs, "submit", lambda _, arguments, **__: fewseg.train(**json.loads(json.dumps(arguments))))
    assert (
        fewseg.train(three, method="pict", address="http://cluster", **brief | {"steps": None, "minutes": 150})
        == result
    )
    assert len(begun) == 5

    compared = fewseg.compare(three, methods="pict", seeds=1, **brief)
    assert (compared["trained"], compared["reused"], begun[5:]) == (2, 2, [(1, False), (2, False)])
    rows = {row["method"]: row for row in compared["rows"]}
    assert (rows["pict"]["runs"], rows["pict"]["split"]) == ([stopped["id"]], "cross_validation")
    assert rows["pict"]["gain"] == pytest.approx(dice - rows["supervised"]["dice"])
    assert "three: cross-validation of 3 patients" in reports.markdown(compared["rows"])
    assert len(overview.ranking(results.list_runs(data="three"))) == 2

    with pytest.raises(FewsegError, match="has learnt from"):
        fewseg.train(three, **brief | {"settings": brief["settings"] | {"network.start_from": result["model"]}})


def test_folds_that_saw_other_labels_are_not_pooled(three, brief, monkeypatch, without_ray):
    run_job = training.run_job

    def corrected(spec, *arguments, **options):
        if spec.data.fold == 2:
            first, second, _ = sorted((three / "labels").iterdir())
            shutil.copy(first, second)
        return run_job(spec, *arguments, **options)

    monkeypatch.setattr(training, "run_job", corrected)
    with pytest.raises(FewsegError, match="cannot be pooled"):
        fewseg.compare(three, methods="supervised", seeds=1, seed=1, **brief)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [({"folds": 1}, "2 or more"), ({"folds": 7}, "Give --folds 6"), ({"parallel": 2}, "--folds")],
)
def test_a_mistake_is_refused_before_any_run(phantoms, mistake, message):
    before = len(results.list_runs())
    with pytest.raises(FewsegError, match=message):
        fewseg.train(phantoms, **mistake)
    assert len(results.list_runs()) == before


def test_with_few_labels_the_closing_table_names_the_command(trained):
    assert trained["cross_validation"] is None
    assert any("fewseg train 'my scans' --folds 5" in str(line) for line in closing_view(trained, "my scans"))
