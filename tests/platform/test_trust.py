"""Code that a file names is imported only if the user trusts it."""

import json
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

import fewseg
from fewseg import FewsegError, trust
from fewseg.platform.tracking import tracker

HELPER = """
open("ran", "w").close()
from fewseg.trainers.methods.pict import Pict as Method
from fewseg.trainers.networks.unet import UNet as Net
"""
REFUSAL = "FEWSEG_TRUST=helper"


@pytest.fixture
def download(trained, tmp_path, monkeypatch):
    """The working folder: a model that names the `helper.py` beside it, which Python would find."""
    folder = shutil.copytree(trained["model"], tmp_path / "download")
    (folder / "helper.py").write_text(HELPER)
    record = json.loads((folder / "model.json").read_text())
    record["network"]["name"] = "helper:Net"
    (folder / "model.json").write_text(json.dumps(record))
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(trust, "_named", set())
    yield folder
    sys.modules.pop("helper", None)


def test_a_model_imports_nothing_until_its_module_is_trusted(download, phantoms, monkeypatch):
    monkeypatch.setenv("FEWSEG_TRUST", "another, help")
    for use in (
        lambda: fewseg.predict(".", phantoms / "images", "out"),
        lambda: fewseg.export(".", format="onnx", out="model.onnx"),
        lambda: fewseg.suggest(".", phantoms, 1),
        lambda: fewseg.train(phantoms, settings={"network.start_from": "."}),
        lambda: fewseg.train(
            phantoms, settings={"network.start_from": download.rename(download.parent / "helper:Net")}
        ),
    ):
        with pytest.raises(FewsegError, match=REFUSAL):
            use()
    assert not Path("ran").exists()
    Path.cwd().rename(download)
    monkeypatch.setenv("FEWSEG_TRUST", "another, helper")
    assert fewseg.load_model(".").settings.name == "helper:Net"
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "text",
    ["method: helper:Method", "network: {name: helper:Net}", "method: {name: cross-teaching, rival: helper:Net}"],
)
def test_a_settings_file_imports_nothing(text, download, phantoms):
    Path("job.yaml").write_text(text)
    for command in (fewseg.train, fewseg.check, fewseg.tune, fewseg.compare):
        with pytest.raises(FewsegError, match=REFUSAL):
            command(phantoms, config="job.yaml")
    assert not Path("ran").exists()


def test_a_search_space_and_a_stored_run_import_nothing(download, trained, phantoms):
    Path("space.yaml").write_text("network.name: [unet, 'helper:Net']")
    with pytest.raises(FewsegError, match=REFUSAL):
        fewseg.tune(phantoms, space="space.yaml")
    spec = fewseg.load_model(trained["model"]).job | {"method": {"name": "helper:Method"}}
    with pytest.raises(KeyboardInterrupt), tracker.start("train", "a stranger's") as run:
        run.log_json("spec.json", spec)
        raise KeyboardInterrupt
    with pytest.raises(FewsegError, match=REFUSAL):
        fewseg.resume(run.id)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "say_so",
    [
        lambda: import_module("helper"),
        lambda: fewseg.train("absent", method="helper:Method"),
        lambda: fewseg.compare("absent", methods="pict[network.name=helper:Net]"),
        lambda: fewseg.tune("absent", space={"method.name": ["pict", "helper:Method"]}),
        lambda: fewseg.check("absent", settings={"network": {"name": "helper:Net"}}),
    ],
)
def test_what_the_user_names_or_imports_is_trusted_here_and_on_workers(say_so, download):
    try:
        say_so()
    except FewsegError as error:
        assert "absent" in str(error)
    assert fewseg.load_model(".").settings.name == "helper:Net"
    assert trust.trust_variable() == {"FEWSEG_TRUST": "helper"}
