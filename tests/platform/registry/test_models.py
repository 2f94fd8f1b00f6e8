import base64
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import fewseg
from fewseg import FewsegError
from fewseg.imaging.io.reading import read_scan
from fewseg.platform.environment import variables
from fewseg.platform.registry import models
from fewseg.platform.tracking import store


@pytest.fixture(scope="module")
def scan(phantoms):
    return min((phantoms / "images").iterdir())


@pytest.fixture(scope="module")
def expected(trained, scan, tmp_path_factory):
    (path,) = fewseg.predict(trained["model"], scan, tmp_path_factory.mktemp("expected"))["outputs"]
    labels = read_scan(path).array[0]
    assert len(np.unique(labels)) > 1  # or any model would agree
    return labels


def test_every_form_of_name_leads_to_the_model(trained):
    run = trained["run_id"]
    assert fewseg.register(run, "forms")["model"] == "models:/forms/1"
    assert fewseg.register(f"runs:/{run}/model", "forms", alias="best")["version"] == 2
    folder = Path(trained["model"])
    names = run, f"runs:/{run}/model", "models:/forms/1", "models:/forms/latest", "models:/forms@best", folder.parent
    assert {models.model_folder(name) for name in names} == {folder}


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no model at"), ("models:/absent", "names no version"), ("models:/absent@best", "has no model")],
)
def test_a_wrong_name_is_one_message(name, message):
    with pytest.raises(FewsegError, match=message):
        fewseg.load_model(name)


def test_mlflow_loads_the_model_and_it_holds_no_pickle(trained, scan, expected, tmp_path):
    import mlflow

    with variables({"MLFLOW_TRACKING_URI": store.tracking_uri()}):
        model = mlflow.pyfunc.load_model(f"runs:/{trained['run_id']}/model", dst_path=tmp_path)
    assert {path.suffix for path in tmp_path.rglob("*")} <= {
        "",
        ".py",
        ".pyc",
        ".json",
        ".safetensors",
        ".yaml",
        ".txt",
    }
    assert models.model_folder(tmp_path / "model").name == "model"
    image = read_scan(scan)
    assert model.predict({"image": image.array[0], "spacing": image.grid.spacing}).shape == expected.shape
    assert model.predict(image.array[0, 0]).shape == expected.shape[1:]
    for request in (str(scan), {"name": "header.mhd", "content": ""}, {"image": image.array[0], "spacing": [1]}):
        with pytest.raises(FewsegError):
            model.predict(request)


def test_a_registered_model_is_served(trained, scan, expected, tools, tmp_path):
    uri, port = fewseg.register(trained["run_id"], "served", alias="live")["model"], tools.free_port()
    command = sys.executable, "-m", "mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "-p", port
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    server = tools.Service(tmp_path / "log", *command, env={"MLFLOW_TRACKING_URI": store.tracking_uri(), "PATH": path})
    try:
        server.await_answer(f"http://127.0.0.1:{port}/ping")
        body = json.dumps({"inputs": {"name": scan.name, "content": base64.b64encode(scan.read_bytes()).decode()}})
        url, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)) as response:
            answer = json.load(response)["predictions"]
    finally:
        server.kill()
    (tmp_path / answer["name"]).write_bytes(base64.b64decode(answer["content"]))
    assert np.array_equal(read_scan(tmp_path / answer["name"]).array[0], expected)


def test_predicting_with_a_folder_needs_neither_mlflow_nor_ray_and_goes_on_past_a_bad_scan(trained, scan, tmp_path):
    (tmp_path / "bad.nii").write_text("no scan")
    code = "import sys; sys.modules.update(mlflow=None, ray=None, boto3=None); from fewseg.cli import main; main()"
    arguments = "predict", trained["model"], tmp_path / "bad.nii", scan, "--out", tmp_path / "out", "--json"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert json.loads(done.stdout)["outputs"] == [str(tmp_path / "out" / scan.name)]
    assert "bad.nii" in done.stderr


def test_predictions_go_to_s3_and_overwrite_nothing_there(trained, scan, expected, minio):
    from fewseg.platform import s3

    with variables(minio):
        first = fewseg.predict(trained["run_id"], scan, "s3://data/labels/", volumes=True, review=True)
        assert (first["outputs"], first["extras"]) == (
            [f"s3://data/labels/{scan.name}"],
            ["s3://data/labels/volumes.csv", "s3://data/labels/review.html"],
        )
        assert fewseg.predict(trained["run_id"], scan, "s3://data/labels", volumes=True, review=True) == first
        assert "data:image/jpeg" in s3.local(first["extras"][1]).read_text()
        again = fewseg.predict(trained["run_id"], scan, "s3://data/labels", tta=False)
        assert f"s3://data/labels/{scan.name} already exists" in again["failed"][0]["error"]
        assert np.array_equal(read_scan(s3.local(first["outputs"][0])).array[0], expected)
