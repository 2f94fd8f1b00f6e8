"""Each page's main task, in Chromium. `visit` also fails a test whose page reaches for another machine."""

import csv
import io
import re
import shlex
import signal
import socket
import urllib.error
import urllib.request
import zipfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import h5py
import nibabel
import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image
from playwright.sync_api import expect

import fewseg
from fewseg import spectral
from fewseg.imaging.io.reading import Source, read_scan, read_stored
from fewseg.imaging.render.pictures import palette
from fewseg.platform.ui import spectral_views
from tests.imaging.conftest import put_series  # noqa: F401


def percent(dice, digits=2):
    return f"{100 * dice:.{digits}f}"


def traces(visitor, key, kind=".scatterlayer .trace"):
    return visitor.chart(key).locator(kind)


def picture(visitor, name):
    """The pixels of one of the viewer's panels."""
    source = visitor.fresh.get_by_role("img", name=name, exact=True).evaluate("image => image.src")
    return np.asarray(Image.open(io.BytesIO(visitor.page.request.get(source).body())).convert("RGB")).astype(int)


def redrawn(visitor, gesture):
    image = visitor.fresh.get_by_role("img", name="Image", exact=True)
    token = image.get_attribute("src").split("/")[1]
    gesture()
    expect(image).not_to_have_attribute("src", re.compile(re.escape(token)))


def test_empty_pages_say_what_to_run(when_empty):
    assert "fewseg compare DATA" in when_empty["Compare"]
    assert "fewseg train DATA" in when_empty["Segmentations"]
    assert "fewseg tune DATA" in when_empty["Search"]


def test_compare_ranks_one_split_and_explains_it(visit, stored):
    visitor = visit()
    dice = {method: run["test"]["mean"]["dice"] for method, run in stored.runs.items()}
    rows = visitor.table("Leaderboard").locator("tbody tr")
    expect(rows).to_contain_text([percent(value) for value in sorted(dice.values(), reverse=True)])
    expect(rows).to_have_count(2)  # neither the other split nor the trials
    expect(rows.filter(has_text="pict")).to_contain_text(f"{100 * (dice['pict'] - dice['supervised']):+.2f}")
    expect(visitor.fresh.locator("h2")).to_have_text(f"{stored.name}: test cases of 3 patients")

    lines = list(csv.DictReader(visitor.download("CSV").read_text("utf-8-sig").splitlines()))
    assert {line["method"]: float(line["dice"]) for line in lines} == pytest.approx(dice)
    assert {line["data"] for line in lines} == {f"'{stored.name}"}
    assert r"\$a\_b\$" in visitor.download("LaTeX").read_text()
    assert percent(dice["pict"]) in visitor.download("Markdown").read_text()

    expect(traces(visitor, "learning")).to_have_count(2)
    visitor.fresh.get_by_text("Wall time", exact=True).click()
    expect(visitor.chart("learning")).to_contain_text("Wall time (s)")
    visitor.press("Label count", "tab")
    expect(traces(visitor, "label-count")).to_have_count(2)
    visitor.press("Classes", "tab")
    expect(visitor.table("Classes")).to_contain_text(percent(stored.runs["pict"]["test"]["classes"]["4"]["dice"]))
    visitor.press("Cases", "tab")
    expect(traces(visitor, "cases", ".boxlayer .point")).to_have_count(6)
    visitor.press("Settings", "tab")
    expect(visitor.table("Settings that differ")).to_contain_text("method.name")
    expect(visitor.table("Settings that differ")).not_to_contain_text("network.width")

    visitor.fresh.get_by_role("combobox", name="Data set").click()
    visitor.page.get_by_role("option").last.click()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("ict (notes")
    visitor.sees("Warning: ict trained on the labelled cases alone")
    visitor.page.goto(rows.get_by_role("link").get_attribute("href"))
    visitor.sees(stored.other["run_id"])  # on the run's page in MLflow


def test_a_case_is_shown_under_its_truth_and_both_models(visit, stored):
    visitor = visit("segmentations")
    page, scores = visitor.fresh, stored.runs["pict"]["validation"]["cases"]
    worst = min(scores, key=lambda case: case["mean"]["dice"])
    expect(page.locator("h2")).to_have_text(worst["case"])
    expect(page.locator("figcaption b")).to_have_text(["Image", "Truth", "pict", "supervised"])
    expect(page.locator("figcaption").nth(2)).to_contain_text(f"Dice {percent(worst['mean']['dice'], 1)}")
    expect(page.locator("figure").first.locator("i")).to_have_text(["A", "P", "R", "L"])

    page.get_by_role("slider", name="Slice").fill("3")
    visitor.sees("Slice 3 of 6")
    plain, truth = picture(visitor, "Image"), picture(visitor, "Truth")
    assert np.ptp(plain, axis=2).max() == 0
    left_hip = np.abs(truth - 0.6 * plain - 0.4 * palette(3)[2]).max(2) < 5
    assert np.nonzero(left_hip)[1].mean() > 0.6 * truth.shape[1]  # on the right of the screen
    page.locator(".panels").press("ArrowUp")
    visitor.sees("Slice 4 of 6")
    assert not np.array_equal(picture(visitor, "Image"), plain)

    seen = [picture(visitor, "pict")]
    for name in ("Outline", "Errors", "Uncertainty"):
        redrawn(visitor, lambda name=name: visitor.press(name))
        seen.append(picture(visitor, "pict"))
        assert not np.array_equal(*seen[-2:]), name
    before, level = picture(visitor, "Image"), page.get_by_role("spinbutton", name="Level")
    redrawn(visitor, lambda: (level.fill("500"), level.press("Enter")))
    assert picture(visitor, "Image").mean() < before.mean()
    visitor.sees("Slice 4 of 6")

    visitor.press("Sagittal")
    expect(page.locator("figure").first.locator("i")).to_have_text(["S", "I", "A", "P"])
    visitor.press("3D")
    plot = visitor.chart("surfaces").locator(".js-plotly-plot")
    expect(plot.locator(".annotation")).to_contain_text(["Truth", "pict", "supervised"])
    marks, *surfaces = plot.evaluate("plot => plot.data.filter(trace => trace.scene == 'scene').map(t => t.text)")
    assert ("".join(marks), len(surfaces)) == ("RLAPIS", 4)
    eyes = (
        "plot => ['scene', 'scene2', 'scene3'].map(key => Object.values(plot._fullLayout[key]._scene.getCamera().eye))"
    )
    for _ in range(10):  # a scene takes no drag until WebGL has drawn it, and then glides to its place
        visitor.drag(plot, 0.5, 0.5, 60, 0)
        visitor.page.wait_for_timeout(500)
        if abs((turned := np.array(plot.evaluate(eyes)))[1, 0]) > 0.3:
            break
    assert abs(turned[0, 0]) > 0.3 and np.ptp(turned, axis=0).max() < 0.05


def test_an_uploaded_scan_gets_the_labels_of_predict_and_stays_private(visit, stored, server, tmp_path):
    scan, bad = stored.data / "images" / "synthetic_001.nii.gz", tmp_path / "<b>cut.nii.gz"
    visitor = visit("segmentations")
    visitor.press("Your scan")
    visitor.sees("Up to 500 MB")
    visitor.upload("scan-files", scan)
    visitor.sees("Volume in ml")
    (expected,) = fewseg.predict(stored.runs["pict"]["model"], scan, tmp_path / "predicted")["outputs"]
    found = read_scan(visitor.download("Label map of pict"))
    assert found.array.any() and found.grid == read_scan(scan).grid
    assert np.array_equal(found.array, read_scan(expected).array)
    assert not list(server.home.rglob("synthetic_001*"))

    other = visit("segmentations")
    other.press("Your scan")
    other.sees("Segment your own scan")
    bad.write_bytes(scan.read_bytes()[:2000])
    other.upload("scan-files", bad)
    expect(other.fresh.locator(".notice")).to_contain_text("Cannot read <b>cut.nii.gz: ")
    expect(visitor.fresh.locator("h2")).to_have_text(scan.name)


def test_an_upload_that_cannot_fit_the_model_is_labelled_only_on_request(visit, stored, tmp_path):
    scan = nibabel.load(stored.data / "images" / "synthetic_001.nii.gz")
    nibabel.save(nibabel.Nifti1Image(scan.get_fdata() + 1024, scan.affine), raw := tmp_path / "raw.nii.gz")
    visitor = visit("segmentations")
    visitor.press("Your scan")
    visitor.upload("scan-files", raw)
    expect(visitor.fresh.locator(".notice")).to_contain_text("not Hounsfield units")
    expect(visitor.page.get_by_test_id("stDownloadButton")).to_have_count(0)
    visitor.page.get_by_text("Label it all the same").click()
    visitor.sees("Volume in ml")


def test_a_download_is_what_predict_writes_with_the_model_that_it_names(visit, stored, tmp_path):
    scan = read_scan(stored.data / "images" / "synthetic_001.nii.gz")
    with h5py.File(upload := tmp_path / "frame.h5", "w") as file:
        file["image"] = scan.array[0].repeat(2, 1).repeat(2, 2)
    spacing = np.divide(scan.grid.spacing, (1, 2, 2)).tolist()
    (tmp_path / "cases.csv").write_text(f"case,spacing_z,spacing_y,spacing_x\nframe,{','.join(map(str, spacing))}")
    visitor = visit("segmentations?scan=Your+scan")
    visitor.upload("scan-files", upload)
    expect(visitor.fresh.locator(".notice")).to_contain_text("frame.h5 does not state its voxel size")
    expect(visitor.page.get_by_test_id("stDownloadButton")).to_have_count(0)
    for label, mm in zip(("Slice spacing", "Pixel height", "Pixel width"), spacing, strict=True):
        visitor.fill(f"{label} (mm)", str(mm))
    visitor.sees("Volume in ml")
    trial, found = stored.search["best"]["run_id"], []
    visitor.pick("Models", re.compile(trial[:6]))
    for run_id in (stored.runs["pict"]["run_id"], trial):
        path = visitor.download(f"Label map of pict ({run_id[:6]})")
        (expected,) = fewseg.predict(run_id, upload, tmp_path / run_id)["outputs"]
        found.append(read_stored(Source((path,)), label=True).array)
        assert path.name == f"frame_labels_pict_{run_id[:6]}.h5"
        assert np.array_equal(found[-1], read_stored(Source((Path(expected),)), label=True).array)
    assert not np.array_equal(*found)

    button = visitor.page.get_by_test_id("stDownloadButton").first
    button.evaluate("""button => new MutationObserver(() => {
      window.wasHeld ||= getComputedStyle(button).pointerEvents == "none";
    }).observe(button.closest("[data-stale]"), { attributes: true })""")
    visitor.fill("Pixel width (mm)", "4")  # until the scan is labelled again, the button's file is out of date
    visitor.page.wait_for_function("window.wasHeld")
    expect(button).to_have_css("pointer-events", "auto")


def test_work_lasts_the_visit_and_the_address_repeats_a_view(visit, stored):
    visitor = visit("compare?methods=supervised&tab=Classes")
    page, level = visitor.page, visitor.fresh.get_by_role("spinbutton", name="Level")
    expect(visitor.table("Classes").locator("tbody tr")).to_have_count(1)
    assert visitor.table("Leaderboard").get_by_role("link").bounding_box()["width"] > 40
    visitor.press("Segmentations", "link")
    visitor.fresh.get_by_role("combobox", name="Case, worst first").click()
    case = page.get_by_role("option").last.inner_text().split()[0]
    page.get_by_role("option").last.click()
    expect(visitor.fresh.locator("h2")).to_have_text(case)
    visitor.fill("Level", "123")
    visitor.press("Coronal")
    visitor.sees(re.compile(r"Slice \d+ of 32"))
    visitor.fresh.get_by_role("slider", name="Slice").fill("9")
    page.wait_for_url(re.compile(r"(?=.*view=Coronal)(?=.*slice=9)"))
    assert "synthetic" not in page.url
    other = visit(page.url.partition(f"{visitor.address}/")[2])
    other.sees("Slice 9 of 32")
    expect(other.fresh.locator("h2")).to_have_text(case)
    assert np.array_equal(picture(other, "pict"), picture(visitor, "pict"))

    visitor.press("Your scan")
    visitor.upload("scan-files", stored.data / "images" / "synthetic_001.nii.gz")
    visitor.sees("Volume in ml")
    visitor.fill("Level", "77")
    visitor.fresh.get_by_test_id("stMultiSelect").get_by_role("button", name="Clear all").click()
    visitor.sees("Choose a model")
    page.keyboard.press("Escape")
    visitor.pick("Models", re.compile("^supervised.*" + stored.runs["supervised"]["run_id"][:6]))
    expect(visitor.fresh.locator("figcaption b")).to_have_text(["Image", "supervised"])
    visitor.settle()
    # The list still has the focus, and must not shrink from under the next click when it loses it.
    visitor.fresh.get_by_role("combobox", name="Models").focus()
    before = level.bounding_box()
    visitor.fresh.get_by_role("combobox", name="Models").blur()
    assert level.bounding_box() == before

    page.go_back()
    expect(visitor.table("Classes").locator("tbody tr")).to_have_count(1)
    page.go_forward()
    expect(level).to_have_value("77")
    expect(visitor.fresh.locator("figcaption b")).to_have_text(["Image", "supervised"])
    page.wait_for_url(re.compile("scan=Your"))
    assert "synthetic" not in page.url and "level" not in page.url
    visitor.press("Held-out case")
    expect(level).to_have_value("123")


def test_a_series_from_a_disc_is_one_scan_and_is_cleared_at_once(visit, stored, put_series, tmp_path):  # noqa: F811
    folder = put_series(tmp_path / "disc", read_scan(stored.data / "images" / "synthetic_001.nii.gz").array[0])
    for name, contents in {"DICOMDIR": bytes(128) + b"DICM", "README.TXT": b"Words", "LOCKFILE": b""}.items():
        (folder / name).write_bytes(contents)
    visitor = visit("segmentations?scan=Your+scan")
    visitor.upload("scan-files", *folder.iterdir())
    expect(visitor.fresh.locator(".notice")).to_contain_text("would be wrong")  # its voxels are far smaller
    visitor.page.get_by_text("Label it all the same").click()
    assert re.fullmatch(r"CT_\w{6}_labels_pict_\w{6}\.nii\.gz", visitor.download("Label map of pict").name)
    visitor.press("Clear", "button")
    visitor.sees("Segment your own scan")


def test_search_shows_its_trials_and_gives_the_best_settings(visit, stored):
    visitor, best = visit("search"), stored.search["best"]
    visitor.sees(f"Trial {best['number']} is best, with a validation Dice of {percent(best['dice'])}%")
    expect(visitor.table("Trials").locator("tbody tr")).to_have_count(3)
    expect(traces(visitor, "history", ".point")).to_have_count(3)
    expect(traces(visitor, "parallel")).to_have_count(3)
    expect(visitor.chart("parallel")).to_contain_text("optimiser.rate")
    expect(traces(visitor, "importances", ".bars .point")).to_have_count(len(stored.search["importances"]))
    assert visitor.download("Best settings").read_bytes() == Path(stored.search["config"]).read_bytes()


def test_seeds_marked_on_the_phantom_are_repeated_by_the_command(visit, cli, tmp_path, monkeypatch):
    visitor = visit("spectral")
    expect(visitor.table("Clusters")).to_contain_text("iodine")
    visitor.press("Seeds", "tab")
    # A flat box in the slab, which must not become a band, and a square in the iodine.
    for number, (row, column, down) in enumerate([(0.92, 0.33, 4), (0.28, 0.48, 25)], 1):
        visitor.press(str(number))
        expect(visitor.fresh.get_by_role("radio", name=str(number), exact=True)).to_be_checked()
        visitor.drag(visitor.chart(f"seeds-{number - 1}").locator(".nsewdrag"), column, row, 25, down)
        visitor.sees(f"Material {number}")
    visitor.press("Result", "tab")
    expect(visitor.fresh.get_by_test_id("stCode")).to_contain_text("--seeds seeds.npy")
    command = shlex.split(visitor.fresh.get_by_test_id("stCode").locator("code").inner_text())
    zipfile.ZipFile(visitor.download("All files")).extractall(tmp_path / "files")
    monkeypatch.chdir(tmp_path / "files")
    seeds, phantom = np.load("seeds.npy"), spectral.phantom()
    assert [{phantom.names[i] for i in phantom.mask[seeds == n]} for n in (1, 2)] == [{"PMMA"}, {"iodine"}]
    assert (seeds == 1).any(axis=0).mean() < 0.1
    regions = spectral_views.regions_from(parse_qs(urlsplit(visitor.page.url).query)["seeds"], seeds.shape)
    assert np.array_equal(spectral.seed_mask(seeds.shape, regions), seeds)
    assert cli(*command[1:]).returncode == 0
    assert np.array_equal(np.load("out/labels.npy"), np.load("labels.npy"))


def test_uploaded_bins_are_clustered_scored_and_compared(visit, tmp_path):
    phantom = spectral.phantom((32, 48))
    arrays = {f"bin{n}": counts for n, counts in enumerate(phantom.counts, 8)} | {
        "air": phantom.air,
        "mask": phantom.mask,
    }
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    visitor = visit("spectral")
    visitor.press("Your bins")
    visitor.upload("bin-files", *sorted(tmp_path.glob("bin*")))
    visitor.sees("5 bins of 32 x 48 pixels")
    visitor.page.get_by_text("Air scan, mask, layout").click()
    visitor.upload("air-files", tmp_path / "air.npy")
    visitor.upload("mask-file", tmp_path / "mask.npy")
    code = visitor.fresh.get_by_test_id("stCode")
    expect(code).to_contain_text("bin8.npy bin9.npy bin10.npy bin11.npy bin12.npy --air air.npy --truth mask.npy")
    visitor.page.get_by_text("Air scan, mask, layout").click()
    for label, option, words in [("Method", "kmeans", "--method kmeans"), ("Clusters (k)", "4", "--clusters 4")]:
        visitor.pick(label, option)
        expect(code).to_contain_text(words)
    expected = spectral.run(phantom.bins, spectral.SpectralSettings(method="kmeans", clusters=4), truth=phantom.mask)
    expect(visitor.fresh.locator(".figures")).to_contain_text(f"V-measure{expected.scores['v_measure']:.3f}")
    expect(traces(visitor, "spectra")).to_have_count(4)
    assert np.array_equal(np.load(visitor.download("Labels")), expected.labels)

    visitor.press("Bins", "tab")
    expect(visitor.fresh.locator(".barlayer .trace")).to_have_count(5)
    visitor.press("Compare methods", "tab")
    visitor.press("Compare", "button")
    expect(traces(visitor, "Comparison", ".bars .point")).to_have_count(len(spectral.settings.METHODS))
    visitor.pick("Methods", "gmm")
    visitor.press("Compare", "button")
    expect(traces(visitor, "Comparison", ".bars .point")).to_have_count(1)
    visitor.press("Search", "link")
    visitor.sees("trials have ended")
    visitor.press("Spectral", "link")  # with its uploads, settings, tab and finished comparison
    expect(traces(visitor, "Comparison", ".bars .point")).to_have_count(1)
    assert len(visitor.download("CSV").read_text().splitlines()) == 1 + 2


def test_messages_name_the_page_s_own_controls(visit):
    visitor = visit("spectral?method=kmeans&seeds=1-0-0-4-4&seeds=2-9-9-20-20&energy=none")
    notice = visitor.fresh.locator(".notice")
    expect(notice).to_contain_text("Reset “Method” and “Clusters (k)”.")
    visitor.sees("a choice for “energy” that is not on offer")
    visitor.fill("Bin edges (keV)", "low to high")
    expect(notice).to_contain_text("“Bin edges” takes two or more rising energies")


def test_a_corrupt_upload_of_bins_is_one_message_and_the_next_one_works(visit, tmp_path):
    tifffile.imwrite(whole := tmp_path / "whole.tif", spectral.phantom((32, 48)).counts, compression="zlib")
    (cut := tmp_path / "coupé 1.tif").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    visitor = visit("spectral")
    visitor.press("Your bins")
    visitor.upload("bin-files", cut)
    expect(visitor.fresh.locator(".notice")).to_contain_text("Cannot read coupé 1.tif: it is cut short or damaged")
    visitor.press("Clear", "button")
    visitor.sees("Cluster your own bins")
    visitor.upload("bin-files", whole)
    visitor.sees("5 bins of 32 x 48 pixels")


def test_damaged_and_half_finished_runs_leave_the_others_in_view(visit, stored, server):
    from fewseg.platform.tracking import store

    client, damaged = store.client(), stored.runs["pict"]["run_id"]
    source = client.get_run(damaged)
    ours = {key: value for key, value in source.data.tags.items() if key in ("fewseg.kind", "fewseg.cohort")}
    died = ours | {"fewseg.heartbeat": "1", "fewseg.data": stored.name}  # before it had logged any setting
    ids = [client.create_run(source.info.experiment_id, 1, tags).info.run_id for tags in (died, ours)]
    files = {path: path.read_bytes() for path in server.home.rglob("result.json") if damaged in str(path)}
    try:
        for path, contents in files.items():
            path.write_bytes(contents[: len(contents) // 2])
        visitor = visit()
        expect(visitor.table("Running now")).to_contain_text("0 of ?")
        visitor.pick("Methods", "pict")  # rows that no other test has made the server keep
        expect(visitor.table("Leaderboard")).to_contain_text(percent(stored.runs["pict"]["test"]["mean"]["dice"]))
        expect(visitor.fresh.locator(".notice").last).to_contain_text("result.json is damaged")
        visitor.press("Runs", "tab")
        expect(visitor.page.get_by_test_id("stDataFrame")).to_contain_text("died without closing the run")
        visitor.press("Segmentations", "link")
        expect(visitor.fresh.locator(".notice")).to_contain_text("result.json is damaged")
    finally:
        for path, contents in files.items():
            path.write_bytes(contents)
        for run_id in ids:
            client.delete_run(run_id)


def test_a_running_job_appears_and_advances_by_itself(visit, stored):
    from fewseg.platform import results
    from fewseg.platform.commands.training import run_training
    from fewseg.platform.signals import Interrupted
    from fewseg.trainers.engine.reporting import Reporter
    from fewseg.trainers.spec import resolve_spec

    visitor, steps = visit(), []

    class Watcher(Reporter):
        def metrics(self, step, values):
            expect(visitor.table("Running now")).to_contain_text(f"{step} of 1000")
            steps.append(step)

        def should_stop(self):
            return len(steps) == 2

    with pytest.raises(Interrupted):
        run_training(resolve_spec(stored.data, method="supervised", steps=1000, **stored.job), reporter=Watcher())
    expect(visitor.table("Running now")).to_have_count(0)
    visitor.sees(f"fewseg resume {results.list_runs()[0]['id'][:8]}")


def test_only_this_machine_is_served_and_mlflow_offers_no_shell(server):
    children = psutil.Process(server.process.pid).children(recursive=True)
    listening = {c.laddr for child in children for c in child.net_connections() if c.status == "LISTEN"}
    assert listening == {("127.0.0.1", urlsplit(address).port) for address in (server.dashboard, server.mlflow)}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for address in (server.dashboard, server.mlflow):
        with direct.open(address) as response:
            assert response.headers["Content-Security-Policy"].startswith("default-src 'self'")
    for url in (f"{server.mlflow}/ajax-api/3.0/mlflow/assistant/config", f"{server.dashboard}/slices/unknown/0/0/64"):
        with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
            direct.open(url)
        refusal.value.close()


def test_a_taken_port_is_one_message(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("ui", "--port", taken.getsockname()[1])
    assert done.returncode == 2 and "Choose another --port" in done.stderr


def test_a_tracking_server_is_read_and_ctrl_c_leaves_nothing(visit, serve, server, stored, tmp_path):
    with serve(FEWSEG_HOME=str(tmp_path / "laptop"), MLFLOW_TRACKING_URI=server.mlflow) as laptop:
        assert laptop.mlflow == server.mlflow
        board = visit(address=laptop.dashboard).table("Leaderboard")
        expect(board).to_contain_text(percent(stored.runs["pict"]["test"]["mean"]["dice"]))
        children = psutil.Process(laptop.process.pid).children(recursive=True)
        laptop.process.send_signal(signal.SIGINT)
        assert laptop.process.wait(120) == 0
    assert children and not any(child.is_running() for child in children)
    assert not list((tmp_path / "laptop").glob("ui-*"))
