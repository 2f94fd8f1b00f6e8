import io
import json
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fewseg
from fewseg import FewsegError, runs
from fewseg.cli import app
from fewseg.platform import results
from fewseg.platform.environment import variables
from fewseg.platform.registry import logged, models
from fewseg.platform.tracking import journal, store, tracker
from tests.platform.tracking.test_formats import SEARCH, STORED, TRIAL

DOCS = Path(__file__).parents[3] / "docs" / "tracking.md"


@pytest.fixture
def home(trained, tmp_path, monkeypatch):
    """It starts with a search of release 0.1.0."""
    folder = tmp_path / "home"
    shutil.copytree(STORED / "artifacts", folder / "artifacts")
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        dump = (STORED / "mlflow.sql").read_text().replace("file:///HOME", folder.as_uri())
        database.executescript(f"PRAGMA synchronous = OFF; {dump}")
    monkeypatch.setenv("FEWSEG_HOME", str(folder))
    monkeypatch.setattr(journal, "ROUND_SECONDS", 0.02)
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def make(home, trained):
    """A finished run, with a model if asked."""

    def finished(name, kind="train", model=False, **about):
        with tracker.start(kind, name, **about) as run:
            run.log_json("notes.json", {})
            if model:
                shutil.copytree(trained["model"], run.folder / "model")
                run.log_model()
        return run.id

    return finished


def listed():
    return [run["run_id"] for run in runs.list(children=True)["runs"]]


def typed(monkeypatch, answer):
    """A terminal, at which `answer` gives what is typed."""

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def readline(self):
            return answer()

    monkeypatch.setattr(sys, "stdin", Terminal())


def test_a_run_is_found_by_its_name_or_the_start_of_its_id(make):
    first, twins = make("pelvis", model=True), [make("twin"), make("twin")]
    folder = store.run_folder(first) / "model"
    Path("pelvis").mkdir()  # the data, say
    names = "pelvis", first[:7], first[:7].upper(), "runs:/pelvis", f"runs:/{first[:7]}/model"
    assert {models.model_folder(name) for name in (*names, runs.show("pelvis")["logged_model"])} == {folder}
    assert fewseg.register("pelvis", "named")["run_id"] == models.run_id_of(folder) == first
    shutil.copytree(folder, "pelvis", dirs_exist_ok=True)
    assert models.model_folder("pelvis") == Path("pelvis")
    for use in (runs.show, fewseg.load_model, fewseg.resume, lambda name: runs.delete(name, yes=True)):
        with pytest.raises(FewsegError, match=rf"(?s)fits 2 runs.*{twins[1]}.*{twins[0]}"):
            use("twin")
    lookalike = make(first[:7])
    with pytest.raises(FewsegError, match=rf"(?s){lookalike}.*{first}"):
        runs.show(first[:7])
    for nothing in ("", " ", "%", "runs:/", "pelv"):
        with pytest.raises(FewsegError, match="No run is named"):
            runs.delete(nothing, yes=True)


def test_a_named_run_may_start_from_its_namesake(make, phantoms, tiny):
    first = make("pelvis", model=True)
    shutil.copytree(phantoms, "pelvis")  # its data has that name too
    job = tiny | {"steps": 1, "settings": tiny["settings"] | {"network.start_from": "pelvis"}}
    for name in ("", " x", "a/b", "two\nlines", "--yes", "x" * 201, first, 5):
        with pytest.raises(FewsegError, match="--name"):
            fewseg.train("pelvis", name=name, **job)
    shown = runs.show(fewseg.train("pelvis", name="pelvis", **job)["run_id"])
    assert (shown["name"], shown["settings"]["network.start_from"]) == ("pelvis", f"runs:/{first}/model")


def test_a_search_of_an_earlier_release_is_listed_shown_and_deleted_whole(home, monkeypatch):
    def command(*arguments):
        done = CliRunner().invoke(app, ["runs", *arguments], catch_exceptions=False)
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    assert [(run["run_id"], run["children"]) for run in command("list", "--json")["runs"]] == [(SEARCH, 1)]
    assert TRIAL[:8] in command("list", "--all") and TRIAL[:8] in command("show", SEARCH[:4])
    assert command("show", TRIAL[:4], "--json")["validation"]["mean"]["dice"] == 1
    with pytest.raises(FewsegError, match=f"is part of run {SEARCH}"):
        runs.delete(TRIAL, yes=True)
    with pytest.raises(FewsegError, match=rf"(?s)2 runs.*{TRIAL}.*no terminal.*--yes"):
        command("delete", SEARCH)
    assert command("delete", SEARCH[:4], "--yes", "--json")["deleted"] == [SEARCH, TRIAL]
    assert (listed(), [*home.glob("runs/*"), *home.glob("artifacts/*")]) == ([], [])
    with pytest.raises(FewsegError, match=r"is deleted\.$"):
        runs.delete(SEARCH, yes=True)
    monkeypatch.setenv("FEWSEG_HOME", str(moved := home.rename("moved").resolve()))
    assert store.client().get_experiment_by_name("fewseg").artifact_location == (moved / "artifacts").as_uri()
    store.client().restore_run(TRIAL)
    assert listed() == []  # or `compare` would reuse a run that has no files


def test_deleting_asks_first_and_spares_what_is_running(make, monkeypatch):
    run_id, reopened = make("asked"), []
    typed(monkeypatch, lambda: "\n")
    assert runs.delete("asked")["deleted"] == []
    typed(monkeypatch, lambda: reopened.append(tracker.reopen(run_id)) or "y\n")  # resumed while the question stands
    with pytest.raises(FewsegError, match="still running"):
        runs.delete("asked")
    reopened[0].close("KILLED")
    with tracker.start("compare", "busy") as parent:
        child = make("done", parent=parent.id)
        for name in ("busy", child):
            with pytest.raises(FewsegError, match=f"{parent.id} is still running"):
                runs.delete([run_id, name], yes=True)
    assert (store.run_folder(run_id) / "notes.json").exists()
    typed(monkeypatch, lambda: "y\n")
    assert runs.delete("asked")["deleted"] == [run_id]


def test_a_registered_model_goes_only_if_asked_and_what_stays_is_told(make, home):
    with tracker.start("compare", "table") as comparison:
        run_id = make("best", model=True, parent=comparison.id)
        comparison.log_json("comparison.json", {"rows": [{"runs": [run_id]}]})
    heir = tracker.start("train", "heir", params={"network.start_from": f"runs:/{run_id}/model"})
    heir.close("KILLED")
    fewseg.register("best", "pelvis", alias="live")
    assert runs.show("best")["registered"] == ["models:/pelvis/1", "models:/pelvis@live"]
    with pytest.raises(FewsegError, match=r"models:/pelvis/1.*--unregister"):
        runs.delete("table", yes=True)
    done = runs.delete("models:/pelvis@live", yes=True, unregister=True)
    assert (done["deleted"], done["unregistered"]) == ([run_id], ["models:/pelvis/1"])
    assert [note.split()[1] for note in done["notes"]] == [heir.id, comparison.id]
    client = store.client()
    assert not [*home.rglob("*.safetensors"), *client.search_model_versions(), *client.search_logged_models(["1"])]


def test_a_cross_validation_goes_as_a_whole(make):
    with tracker.start("compare", "table") as comparison:
        fold = make("fold", parent=comparison.id)
        with tracker.start("folds", "pooled", parent=comparison.id, tags={"folds": fold}) as pooled:
            model = make("final", model=True, parent=pooled.id, params={"data.folds": 2})
            pooled.log_tags(model=model)
            pooled.log_metrics(1, {"final/cross_validation/dice": 0.5})
    newest = runs.list()["runs"][0]
    assert (newest["run_id"], newest["cross_validation_dice"]) == (model, 0.5)
    assert models.model_folder("pooled") == models.model_folder("final")
    for name, message in (("fold", f"is part of run {pooled.id}"), ("table", f"{model} would go too")):
        with pytest.raises(FewsegError, match=message):
            runs.delete(name, yes=True)
    assert runs.delete("final", yes=True)["deleted"] == [pooled.id, model]


def test_a_run_that_mlflow_has_hidden_loses_its_files_and_a_strangers_stays(make, home):
    client, run_id = store.client(), make("hidden")
    client.delete_run(run_id)
    assert runs.delete(run_id, yes=True)["deleted"] == [run_id] and not list(home.rglob("notes.json"))
    with pytest.raises(FewsegError, match="not one of fewseg's"):
        runs.delete(client.create_run(store.experiment_id(client)).info.run_id, yes=True)


def test_files_on_s3_are_deleted_or_the_run_stays(make, minio, monkeypatch):
    import boto3
    from mlflow.store.artifact.s3_artifact_repo import S3ArtifactRepository

    def keys():
        return boto3.client("s3").list_objects_v2(Bucket="artifacts", Prefix="deleting/")["KeyCount"]

    with variables(minio | {"MLFLOW_EXPERIMENT_NAME": "remote"}):
        store.client().create_experiment("remote", "s3://artifacts/deleting")
        kept, run_id = make("kept"), make("gone", model=True)
        shutil.rmtree(store.run_folder(run_id))
        assert fewseg.load_model("gone").classes.values
        with monkeypatch.context() as patch:  # S3 answers 200 for objects that a role may not delete
            patch.setattr(S3ArtifactRepository, "delete_artifacts", lambda _: None)
            with pytest.raises(FewsegError, match=r"Cannot delete the files.*still listed"):
                runs.delete("gone", yes=True)
            assert listed()[0] == run_id
        runs.delete("gone", yes=True)
        assert (keys(), listed()[0]) == (1, kept)


def test_the_model_is_a_logged_model_with_its_scores(trained):
    client = store.client()
    run = client.get_run(trained["run_id"])
    (model,) = logged.models_of(client, run)
    scores = {metric.key: metric.value for metric in model.metrics}
    assert (model.status, scores["final/validation/dice"]) == ("READY", trained["validation"]["mean"]["dice"])
    assert logged.publish(client, run.info.run_id, Path(trained["model"])) == model.model_id  # and no second one
    assert len(results.history(run.info.run_id, ["final/seconds"])["final/seconds"]) == 1


def test_a_model_among_the_runs_artifacts_still_serves(make, home, monkeypatch):
    """Where 0.2.0 kept it, and where it goes on an MLflow 2 server."""
    from mlflow import MlflowClient
    from mlflow.exceptions import RestException

    def unknown(*_, **__):
        raise RestException({"error_code": "ENDPOINT_NOT_FOUND"})

    monkeypatch.setattr(MlflowClient, "create_logged_model", unknown)
    run_id = make("earlier", model=True)
    shutil.rmtree(home / "runs")
    assert fewseg.load_model(fewseg.register("earlier", "old")["model"]).classes.values
    assert store.client().get_model_version("old", "1").source.endswith(f"{run_id}/artifacts/model")
    runs.delete(run_id, yes=True, unregister=True)
    assert not list(home.rglob("*.safetensors"))


def test_the_docs_snippet_works_as_it_stands_even_in_a_moved_home(make, home, phantoms, monkeypatch):
    import mlflow

    make("pelvis", model=True)
    assert len(list((home / "artifacts").rglob("*.safetensors"))) == 1
    monkeypatch.setenv("FEWSEG_HOME", str(home.rename("moved").resolve()))
    shutil.copy(min((phantoms / "images").iterdir()), "scan.nii.gz")
    section = DOCS.read_text().partition("## The model in MLflow")[2].partition("\n## ")[0]
    code, names = "\n".join(re.findall(r"(?s)```python\n(.*?)```", section)), {}
    try:
        exec(code, names)
    finally:
        mlflow.set_tracking_uri(None)
    assert (names["labels"].shape, names["labels"].max() > 0) == ((6, 32, 32), True)
    assert {path.name for path in Path().iterdir()} == {"moved", "scan.nii.gz"}
