"""The dashboard in Chromium, with an empty browser cache. Memory is the server's peak so far.

Opening a page is set beside MLflow's own UI showing the first rows of the same store; it reads 100 runs, and neither
groups nor ranks them. Paging is set beside a Streamlit script with a slider and `st.image`, on the same arrays.
"""

import json
import sqlite3
import statistics
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from playwright.sync_api import Browser

import fewseg
from benchmarks import plain_viewer
from benchmarks.browser import chromium, peak_gb, shows, ui, visit
from benchmarks.measure import Row, Took, command
from benchmarks.stores import copy_run
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats import nifti
from fewseg.imaging.phantom import make_case, write_phantom
from fewseg.platform import results
from fewseg.platform.tracking import store, studies

METHODS = ("supervised", "pict", "cps", "ict", "cpict", "mean-teacher", "uamt", "urpc", "unimatch", "bcp")
RUNS = (10, 1000, 10_000)
ZOOMS = ((1, 1, 1), (15, 8, 8))  # of a 23 x 64 x 64 scan
# Each page's path, its table, and its last chart.
PAGES = {
    "Compare": ("", "table[aria-label=Leaderboard]", ".scatterlayer .trace"),
    "Segmentations": ("segmentations", "table[aria-label='Scores of this case']"),
    "Search": ("search", "table[aria-label=Trials]", ".st-key-parallel .trace"),
}

# From the key to the frame that shows every panel's new picture, on the page's own clock.
_STEP = """async (panels) => {
  const counter = panels.getRootNode().querySelector("output"), start = performance.now();
  const changed = new Promise((done) => new MutationObserver(done).observe(counter, { childList: true }));
  panels.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowUp" }));
  await changed;
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  if (!counter.textContent.startsWith("Slice")) throw new Error(counter.textContent);
  return (performance.now() - start) / 1000;
}"""


def _multiply(run_id: str, numbers: range) -> None:
    """Copy a real run: 5 seeds x 10 methods x 4 label counts x as many rates as it takes, each scored on 40 cases."""
    scores, random, folder = results.scores(run_id), np.random.default_rng(0), store.run_folder(uuid.uuid4().hex)
    for split in ("validation", "test"):
        case = scores[split]["cases"][0]
        scores[split]["cases"] = [case | {"case": f"case {i}", "patient": f"patient {i // 2}"} for i in range(40)]
    scores["validation"] = results.scores(run_id)["validation"]  # whose cases can be opened
    folder.mkdir()
    (folder / "result.json").write_text(json.dumps(scores, indent=1))
    for name in ("model", "spec.json"):
        (folder / name).symlink_to(store.run_folder(run_id) / name)
    with closing(sqlite3.connect(store.database())) as database, database:
        before = set(database.execute("SELECT run_uuid FROM runs"))
        copy_run(run_id, len(numbers))
        copies = sorted(set(database.execute("SELECT run_uuid FROM runs")) - before)
        columns = "key, value, timestamp, step, is_nan"
        curves = f"SELECT {columns}, ? FROM metrics WHERE run_uuid = ? AND key IN ('validation/dice', 'seconds')"
        for (copy,), number in zip(copies, numbers, strict=True):
            database.execute(f"INSERT INTO metrics ({columns}, run_uuid) {curves}", [copy, run_id])
            labelled = (1, 3, 7, 14)[number // 50 % 4]
            changes = {
                "params": {"seed": number % 5, "method.name": METHODS[number // 5 % 10]}
                | {"optimiser.rate": (1 + number // 200) / 1000},
                "tags": {"fewseg.labelled": labelled, "fewseg.fingerprint": labelled},
                "latest_metrics": {"final/test/dice": random.uniform(0.6, 0.9)},
            }
            for table, values in changes.items():
                update = f"UPDATE {table} SET value = ? WHERE run_uuid = ? AND key = ?"
                database.executemany(update, [(value, copy, key) for key, value in values.items()])
            store.run_folder(copy).symlink_to(folder)


def _lengthen(search: str, trials: int) -> None:
    path, random = store.run_folder(search) / studies.DOCUMENT, np.random.default_rng(0)
    study = json.loads(path.read_text())
    changes = (
        {"dice": random.uniform(0.5, 0.9), "params": {"ema.decay": random.uniform(0.9, 1)}} for _ in range(trials)
    )
    made = [study["trials"][0] | change | {"number": number} for number, change in enumerate(changes)]
    path.write_text(json.dumps(study | {"trials": made, "wanted": trials}))


def _opening(browser: Browser, address: str, *selectors: str) -> list[float]:
    """Seconds until each of `selectors` shows."""
    with visit(browser) as page:
        start, times = time.perf_counter(), []
        page.goto(address, wait_until="commit")
        for selector in selectors:
            shows(page, selector)
            times.append(time.perf_counter() - start)
    return times


def _pages(browser: Browser, server: SimpleNamespace, runs: int, experiment: str) -> Iterator[Row]:
    listing = f"{server.mlflow}/#/experiments/{experiment}/runs?workflowType=machine_learning"
    (theirs,) = min(_opening(browser, listing, ".ag-row a[href*='/runs/']") for _ in range(2))
    peer = Took(theirs, peak_gb(server, "fewseg.platform.ui.mlflow_ui"))
    for title, (path, *selectors) in PAGES.items():
        first, (table, *charts) = (_opening(browser, f"{server.dashboard}/{path}", *selectors) for _ in range(2))
        size = f"{runs:,} runs" + f", {max(runs // 10, 10):,} trials" * (title == "Search")
        note = "until its table shows; " + "".join(f"charts at {seconds:.2f} s; " for seconds in charts)
        note += f"{first[0]:.2f} s at the first visit after the server's start"
        yield Row(f"open {title}", "dashboard", size, Took(table, peak_gb(server)), "MLflow's UI", peer, note)


def _scan(path: Path, zoom: tuple[int, ...]) -> tuple[int, ...]:
    random = np.random.default_rng(0)
    image, _, grid = make_case((23, 64, 64), random)
    for axis, times in enumerate(zoom):
        image = image.repeat(times, axis)
    image += random.integers(-30, 30, image.shape[1:], np.int16)
    nifti.write(path, image[None], Grid(image.shape, grid.matrix / [*zoom, 1]), None, {})
    return image.shape


def _viewing(browser: Browser, server: SimpleNamespace, run_id: str, scan: Path, zoom: tuple) -> Iterator[Row]:
    shape, steps = _scan(scan, zoom), {}
    size = " x ".join(map(str, shape[::-1]))
    with visit(browser) as page:
        page.goto(f"{server.dashboard}/segmentations")
        shows(page, PAGES["Segmentations"][1])
        page.locator("[data-test-script-state=notRunning]").wait_for()
        page.get_by_role("radio", name="Your scan").click()
        page.get_by_text("Segment your own scan").wait_for()
        page.locator("input[type=file]").set_input_files(scan)
        shows(page, "table[aria-label=Volumes]")
        for plane, count in (("Axial", shape[0]), ("Sagittal", shape[2])):
            page.get_by_role("radio", name=plane).click()
            page.locator("output", has_text=f"of {count}").wait_for()
            page.locator("[data-test-script-state=notRunning]").wait_for()
            page.get_by_role("slider", name="Slice").fill(str(count // 2))
            page.locator("output", has_text=f"Slice {count // 2} ").wait_for()
            steps[plane] = statistics.median(page.locator(".panels").evaluate(_STEP) for _ in range(9))
    predicted = command("predict", run_id, scan, "--out", scan.with_suffix(""), "--json")
    theirs = plain_viewer.step(browser, scan, json.loads(predicted.result)["outputs"][0])
    note = f"median of 9; a sagittal one takes {steps['Sagittal']:.3f} s"
    yield Row("next slice", "dashboard", size, Took(steps["Axial"]), "a Streamlit slider", Took(theirs), note)


def run(scratch: Path) -> Iterator[Row]:
    data = write_phantom(scratch / "phantom", 10, shape=(6, 32, 32))
    settings = {"network.width": 8, "batch": 4, "data.test": 2, "scoring.enhanced": False}
    job = {"method": "supervised", "preset": "quick", "settings": settings}
    space = {"ema.decay": {"low": 0.9, "high": 0.99}}
    search = fewseg.tune(data, trials=1, space=space, steps=2, parallel=1, **job)["run_id"]
    run_id = fewseg.train(data, steps=100, **job)["run_id"]
    with chromium() as browser:
        for before, runs in zip((1, *RUNS), RUNS, strict=False):
            _multiply(run_id, range(before, runs))
            _lengthen(search, max(runs // 10, 10))
            with ui() as server:
                yield from _pages(browser, server, runs, results.get_run(run_id)["experiment"])
                for zoom in ZOOMS if runs == RUNS[0] else ():
                    yield from _viewing(browser, server, run_id, scratch / f"scan{zoom[0]}.nii", zoom)
