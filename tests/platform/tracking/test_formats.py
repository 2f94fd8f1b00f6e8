"""Runs that a release stored must open in every later one. Never regenerate a folder of `stored/`; add another.

Each holds a search with one trial: a dump of `mlflow.db`, and the JSON artifacts. `/HOME` stands for `FEWSEG_HOME`.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import fewseg
from fewseg import FewsegError
from fewseg.platform import results
from fewseg.platform.sweeps import tuning
from fewseg.platform.tracking import leaderboard, store, studies
from tests.trainers.test_formats import write_squares

STORED = Path(__file__).parent / "stored" / "format-1"
SEARCH, TRIAL = "99d4d36e8e3746a7bfd9647a16f6c3b5", "151e19207aa748b09c8ea25c74eac331"


def execute(script):
    with closing(sqlite3.connect(store.database())) as database:
        database.executescript(script)


@pytest.fixture(autouse=True)
def _stored_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSEG_HOME", str(shutil.copytree(STORED, tmp_path / "home")))
    execute((STORED / "mlflow.sql").read_text().replace("/HOME", str(tmp_path / "home")))


def test_a_stored_run_is_listed_with_its_scores_and_curves():
    trial, search = results.list_runs()
    assert (search["id"], search["kind"], trial["id"], trial["parent"]) == (SEARCH, "tune", TRIAL, SEARCH)
    assert [trial[key] for key in ("status", "method", "steps", "labelled")] == ["FINISHED", "pict", 50, 1]
    curve = results.history(TRIAL)["validation/dice"]
    assert curve == [(25, pytest.approx(0.72727275)), (50, pytest.approx(0.98969072))]
    assert results.scores(TRIAL)["validation"]["classes"]["5"]["dice"] == 1
    (row,) = leaderboard.rows([trial], results.scores)
    assert (row["method"], row["dice"], row["unit"], row["patients"]) == ("pict", 1, "voxels", 1)
    assert studies.get_study(SEARCH)["best"]["run_id"] == TRIAL


def test_a_stored_search_goes_on_if_the_code_is_the_same(tmp_path, monkeypatch, without_ray):
    monkeypatch.setattr(tuning, "study_key", lambda *_: results.get_run(SEARCH)["tags"]["study"])
    settings = {"network.width": 4, "scoring.validations": 2, "data.validation": 1, "device": "cpu"}
    job = {"method": "pict", "preset": "quick", "steps": 50, "settings": settings | {"precision": "fp32"}}
    (first,) = studies.get_study(SEARCH)["trials"]
    study = fewseg.tune(write_squares(tmp_path / "squares"), trials=2, space={"method.alpha": [0.2, 1]}, **job)
    assert (study["run_id"], study["trials"][0], first["run_id"]) == (SEARCH, first, TRIAL)
    assert {trial["params"]["method.alpha"] for trial in study["trials"]} == {0.2, 1}


def test_a_run_of_a_later_format_is_refused_and_hides_no_other(capsys):
    execute(f"UPDATE tags SET value = '2' WHERE key = 'fewseg.format' AND run_uuid = '{TRIAL}'")
    for use in (results.get_run, results.history, fewseg.resume):
        with pytest.raises(FewsegError, match=rf"{TRIAL}.*later fewseg.*Upgrade"):
            use(TRIAL)
    assert [run["id"] for run in results.list_runs()] == [SEARCH]
    assert "later fewseg" in capsys.readouterr().err


def test_a_study_of_a_later_format_is_refused(tmp_path):
    study = tmp_path / "home" / "artifacts" / SEARCH / "artifacts" / "study.json"
    study.write_text(study.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(FewsegError, match=r"later fewseg.*Upgrade"):
        studies.get_study(SEARCH)
