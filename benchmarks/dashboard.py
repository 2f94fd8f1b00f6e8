"""In Chromium: opening Compare on 1,000 stored runs, and paging through a 512 x 512 x 345 CT."""

import itertools
import json
import sqlite3
import statistics
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser

import fewseg
from benchmarks.browser import chromium, ui
from fewseg.imaging.formats import nifti
from fewseg.imaging.geometry import Grid
from fewseg.imaging.phantom import make_case, write_phantom
from fewseg.platform import results, store

METHODS = ("supervised", "pict", "cps", "ict", "cpict", "mean-teacher", "uamt", "urpc", "unimatch", "bcp")
SHAPE = (345, 512, 512)
PATIENCE_MS = 600_000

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


def _multiply(run_id: str) -> None:
    """Make a real run one of 1,000: 10 methods x 4 label counts x 5 rates x 5 seeds, each scored on 40 cases."""
    scores, random = results.scores(run_id), np.random.default_rng(0)
    for split in ("validation", "test"):
        case = scores[split]["cases"][0]
        scores[split]["cases"] = [case | {"case": f"case {i}", "patient": f"patient {i // 2}"} for i in range(40)]
    text = json.dumps(scores, indent=1)
    with closing(sqlite3.connect(store.database())) as database, database:
        rows = {}
        for table in ("runs", "tags", "params", "latest_metrics", "metrics"):
            cursor = database.execute(f"SELECT * FROM {table} WHERE run_uuid = ?", [run_id])
            rows[table] = [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]
        for method, labelled, rate, seed in list(itertools.product(METHODS, (1, 3, 7, 14), range(1, 6), range(5)))[1:]:
            copy = uuid.uuid4().hex
            changes = {"method.name": method, "optimiser.rate": rate / 1000, "seed": seed, "fewseg.labelled": labelled}
            changes |= {"fewseg.fingerprint": labelled, "final/test/dice": random.uniform(0.6, 0.9)}
            for table, originals in rows.items():
                copies = [row | {"run_uuid": copy} for row in originals]
                copies = [row | {"value": changes[row["key"]]} if row.get("key") in changes else row for row in copies]
                marks = ", ".join("?" * len(copies[0]))
                database.executemany(f"INSERT INTO {table} VALUES ({marks})", [list(row.values()) for row in copies])
            store.run_folder(copy).mkdir()
            (store.run_folder(copy) / "result.json").write_text(text)
            (store.run_folder(copy) / "model").symlink_to(results.model_folder(run_id))


def _large_ct(path: Path) -> None:
    random = np.random.default_rng(0)
    image, _, grid = make_case((23, 64, 64), random)
    image = image.repeat(15, 0).repeat(8, 1).repeat(8, 2)
    image += random.integers(-30, 30, SHAPE[1:], np.int16)
    nifti.write(path, image[None], Grid(SHAPE, grid.matrix @ np.diag([1 / 15, 1 / 8, 1 / 8, 1])), None, {})


def _opening(browser: Browser, address: str, *selectors: str) -> list[float]:
    """Seconds until each of `selectors` shows, in a browser that has cached nothing."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page, times = context.new_page(), []
        start = time.perf_counter()
        page.goto(address, wait_until="commit")
        for selector in selectors:
            page.wait_for_function("s => document.querySelector(s)", arg=selector, timeout=PATIENCE_MS)
            times.append(time.perf_counter() - start)
    return times


def _paging(browser: Browser, address: str, scan: Path) -> dict[str, list[float]]:
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, times = context.new_page(), {}
        page.goto(f"{address}/segmentations")
        page.get_by_role("radio", name="Your scan").click()
        page.locator("input[type=file]").set_input_files(scan)
        for plane, count in (("Axial", SHAPE[0]), ("Sagittal", SHAPE[2])):
            page.get_by_text("Volume in ml").wait_for()
            page.get_by_role("radio", name=plane).click()
            page.locator("output", has_text=f"of {count}").wait_for()
            page.locator("[data-test-script-state=notRunning]").wait_for()
            page.get_by_role("slider", name="Slice").fill(str(count // 2))
            page.locator("output", has_text=f"Slice {count // 2} ").wait_for()
            times[plane] = [page.locator(".panels").evaluate(_STEP) for _ in range(30)]
    return times


def run() -> list[dict]:
    with tempfile.TemporaryDirectory() as name:
        data, scan = write_phantom(Path(name, "phantom"), 10, shape=(6, 32, 32)), Path(name, "ct.nii")
        settings = {"network.width": 8, "batch": 4, "data.test": 2, "scoring.enhanced": False}
        _multiply(fewseg.train(data, method="supervised", preset="quick", steps=100, settings=settings)["run_id"])
        _large_ct(scan)
        with ui() as server, chromium() as browser:
            selectors = "table[aria-label=Leaderboard]", ".scatterlayer .trace"
            first, *later = (_opening(browser, server.dashboard, *selectors) for _ in range(4))
            steps = _paging(browser, server.dashboard, scan)
    table, curves = map(statistics.median, zip(*later, strict=True))
    note = f"target 2 s; until the leaderboard shows, with an empty browser cache; curves at {curves:.2f} s; "
    note += f"the first visit after the server's start took {first[0]:.2f} s"
    rows = [("Open Compare on 1,000 runs", table, note)]
    for plane, times in steps.items():
        note = f"target 0.15 s; the image and two models; median of {len(times)}, slowest {max(times):.3f} s"
        rows.append((f"Next {plane.lower()} slice of a 512 x 512 x 345 CT", statistics.median(times), note))
    return [{"task": task, "ours": ours, "peer": "", "theirs": None, "note": note} for task, ours, note in rows]
