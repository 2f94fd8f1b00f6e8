"""Training and segmenting, through the real client."""

import shutil
from contextlib import closing

import numpy as np
import pytest
import SimpleITK as sitk

import fewseg
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.phantom import NAMES
from fewseg.platform import results
from fewseg.platform.on_ray import jobs
from fewseg.platform.tracking import tracker
from fewseg.platform.viewer.rounds import Rounds


def test_a_restarted_server_goes_on_from_its_last_round(served, data, segments, tiny):
    with served(data, classes=NAMES[1:]) as slicer:
        for _ in range(3):
            slicer.submit(segments(slicer.next_sample()))
    first = fewseg.train(data, name="serve-data-1", **tiny | {"steps": 30})  # as an earlier server's round
    fewseg.train(data, **tiny | {"steps": 1})  # no round

    with served(data, method=tiny["method"], settings=tiny["settings"]) as slicer:
        assert slicer.client.train_status()["status"] == "DONE"
        assert slicer.client.info()["train_stats"]["fewseg"] == {"best_metric": first["validation"]["mean"]["dice"]}
        name, predicted = slicer.next_sample(), slicer.segment()
        for get in (sitk.Image.GetOrigin, sitk.Image.GetSpacing, sitk.Image.GetDirection, sitk.Image.GetSize):
            assert get(slicer.labels) == pytest.approx(get(slicer.volume))
        with pytest.raises(slicer.error, match="own prediction, unedited"):
            slicer.submit(predicted)
        slicer.submit(segments(name))

        slicer.train()
        assert slicer.client.train_stop()["status"] == "STOPPED"
        assert slicer.train(steps=26)["status"] == "RUNNING" and slicer.client.train_status(check_if_running=True)
        with pytest.raises(slicer.error, match=r"429.*Wait for it"):
            slicer.train()
        with pytest.raises(slicer.error, match="reads the scan's earlier label"):
            slicer.submit(segments(name))
        status, progress = slicer.watch(0.1)
        assert status["status"] == "DONE" and not slicer.client.train_status(check_if_running=True), status["details"]
        assert (progress[0]["epoch"], progress[-1]["epoch"], progress[-1]["total_epochs"]) == (0, 26, 26)
        assert status["run_id"] in slicer.client.info()["models"]["fewseg"]["description"]

    second = results.get_run(status["run_id"])
    assert second["name"] == "serve-data-2"
    assert second["settings"]["network.start_from"] == f"runs:/{first['run_id']}/model"
    before, after = (results.document(run, "facts.json")["split"] for run in (first["run_id"], second["id"]))
    assert name in after["labelled"] and after["validation"] == before["validation"]


def test_a_given_model_answers_in_the_data_sets_names_and_values(served, data, trained):
    scan = str(data / "images" / "synthetic_001.nii.gz")
    expected = sitk.GetArrayFromImage(fewseg.load_model(trained["model"]).predict(sitk.ReadImage(scan)))
    assert len(np.unique(expected)) > 2
    (data / "dataset.json").write_text('{"labels": {"Bladder": 7, "right hip": 8, "left hip": 9, "sacrum": 20}}')
    with served(data, model=trained["model"]) as slicer:
        client = slicer.client
        assert client.info()["train_stats"]["fewseg"]["best_metric"] == 0 and slicer.next_sample("first")
        masks = slicer.segment()
        assert list(masks) == ["sacrum", "left hip", "right hip", "Bladder"]
        assert np.array_equal([*masks.values()], [expected == value for value in range(1, 5)])
        with pytest.raises(slicer.error, match="own prediction, unedited"):
            slicer.submit(masks)

        session = client.create_session(scan)["session_id"]
        for how in ({"file": scan}, {"session_id": session}):
            file, _ = client.infer("fewseg", "", {}, **how)
            assert np.array_equal(read_label(file).array, np.array([0, 20, 9, 8, 7])[expected])
        assert client.get_session(session) == client.remove_session(session)
        with pytest.raises(slicer.error, match="no session"):
            client.get_session(session)

        sitk.WriteImage(sitk.ReadImage(scan) + 1024, odd := shutil.copy(scan, f"{slicer.folder}/odd.nii.gz"))
        with pytest.raises(slicer.error, match=r"held back.*`force`"):
            client.infer("fewseg", "", {}, file=odd)
        assert client.infer("fewseg", "", {"force": True}, file=odd)[1]["flags"]


def test_a_round_that_fails_says_why(tmp_path):
    with closing(Rounds(tmp_path, None, None, None)) as rounds:
        rounds.start({}, "soon", afresh=False)  # refused before anything is imported
        rounds._attempt.follower.join()
        status = rounds.status()
    assert status.state == "ERROR" and "--minutes" in " ".join(status.lines)


def test_a_job_that_outlived_its_server_is_followed_and_stopped(tmp_path, monkeypatch):
    tags, params = {"data": tmp_path.name, "job": "job-7"}, {"source": str(tmp_path), "steps": 400}
    run = tracker.start("train", "serve-x-3", params=params, tags=tags)
    run.log_metrics(50, {"seconds": 1})
    run.journal.flush()
    stops = []
    monkeypatch.setattr(jobs, "stop", lambda *args: stops.append(args) or run.close("KILLED"))
    rounds = Rounds(tmp_path, None, None, "http://cluster.invalid")
    assert rounds.is_running() and rounds.progress() == (50, 400)
    rounds.stop()
    assert (rounds.status().state, stops) == ("STOPPED", [("job-7", "http://cluster.invalid")])
