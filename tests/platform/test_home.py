"""FEWSEG_HOME is private however it was made, and works wherever it is moved."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import fewseg
from fewseg import FewsegError, files
from fewseg.platform import results
from fewseg.platform.tracking import journal, store, tracker
from fewseg.platform.ui import overview
from tests.platform.test_faults import stopped_run
from tests.platform.tracking.test_formats import STORED, TRIAL


@pytest.fixture
def old(tmp_path, monkeypatch):
    """A home with a search of an earlier release, which anyone may read."""
    umask = os.umask(0o022)
    folder = tmp_path / "old 50%41"
    shutil.copytree(STORED / "artifacts", folder / "artifacts")
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        dump = (STORED / "mlflow.sql").read_text().replace("file:///HOME", folder.as_uri())
        database.executescript(f"PRAGMA synchronous = OFF; {dump}")
    monkeypatch.setenv("FEWSEG_HOME", str(folder))
    monkeypatch.setattr(journal, "ROUND_SECONDS", 0.02)
    yield folder
    os.umask(umask)


def open_to_others(path):
    if not path.stat().st_mode & 0o077:
        return []
    return [file for inner in path.iterdir() for file in open_to_others(inner)] if path.is_dir() else [path]


def test_a_home_is_private_and_works_after_a_move(old, phantoms, tiny, tmp_path, monkeypatch):
    (old / "notes.txt").write_text("the user's own")
    data, job = shutil.copytree(phantoms, old / "demo" / "synthetic-pelvis"), tiny | {"steps": 2, "labelled": 2}
    first = fewseg.train(data, **job)
    fewseg.register(first["run_id"], "pelvis")
    fewseg.predict(first["model"], next((data / "images").iterdir()), tmp_path / "labels")
    stopped = stopped_run(data, job | {"settings": job["settings"] | {"network.start_from": first["model"]}})
    assert open_to_others(old) == [old / "notes.txt"]

    new = old.rename(tmp_path / "new")
    monkeypatch.setenv("FEWSEG_HOME", str(new))
    assert fewseg.resume(stopped)["model"] == str(new / "runs" / stopped / "model")
    with tracker.start("train", "later") as later:
        later.log_json("result.json", {"steps": 1})
    shutil.rmtree(new / "runs")  # so that all comes from the artifacts
    assert [results.scores(run)["steps"] for run in (TRIAL, stopped, later.id)] == [50, 2, 1]
    assert fewseg.load_model("models:/pelvis/1").job["steps"] == 2
    assert store.client().get_model_version_download_uri("pelvis", 1).startswith(new.as_uri())
    assert overview.dataset_of(results.get_run(stopped)).labelled
    assert not old.exists()
    assert open_to_others(new) == [new / "notes.txt"]


def test_a_copy_writes_to_itself_and_a_place_that_the_user_chose_stays(old, tmp_path, monkeypatch):
    chosen = (tmp_path / "artifacts").as_uri()
    store.client().create_experiment("elsewhere", chosen)
    monkeypatch.setenv("FEWSEG_HOME", str(copy := shutil.copytree(old, tmp_path / "copy")))
    shutil.rmtree(copy / "artifacts" / TRIAL)  # as if an earlier release had written it after the move
    places = {found.name: found.artifact_location for found in store.client().search_experiments()}
    assert (places["fewseg"], places["elsewhere"]) == ((copy / "artifacts").as_uri(), chosen)
    shutil.rmtree(old)
    assert results.scores(TRIAL)["steps"] == 50


def test_a_store_outside_the_home_does_not_bring_the_old_path_back(old, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.sqlite_uri((old / "mlflow.db").rename(tmp_path / "team.db")))
    monkeypatch.setenv("FEWSEG_HOME", str(old.rename(tmp_path / "new")))
    with pytest.raises(FewsegError, match=r"is gone.*link"):
        tracker.start("train", "refused")
    assert not old.exists()


def test_every_folder_that_the_code_keeps_in_the_home_is_made_private():
    code = "".join(path.read_text() for path in Path(fewseg.__file__).parent.rglob("*.py"))
    kept = {name for name in re.findall(r'(?<!\.)home\(\) / "([^"]+)"', code) if not name.endswith(".lock")}
    assert kept == set(files.HOME_FOLDERS)
