"""One `fewseg ui`, one small set of real runs, and a real Chromium in which every test is a new visitor."""

import os
import socket
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import fewseg
from benchmarks import browser as launch
from fewseg.platform.environment import variables

PATIENCE_MS = 180_000
FRESH = "[data-stale=false]"
# A formula, a picture and a tag, to whatever takes a name for more than text.
NAME = "=1+1 ![x](y) <img src=z> $a_b$"


class Visitor:
    """A page, with the gestures that the tests make on it."""

    def __init__(self, page, address, downloads):
        self.page, self.address, self.downloads = page, address, downloads
        # While a page is redrawn, an element's old copy may stand beside the new one. Look through this to see one.
        self.fresh = page.locator(f"[data-testid=stElementContainer]{FRESH}")

    def open(self, path=""):
        self.page.goto(f"{self.address}/{path}")
        self.page.locator(".heading, .notice").first.wait_for()
        self.settle()

    def settle(self):
        self.page.locator("[data-test-script-state=notRunning]").wait_for()

    def press(self, name, role="radio"):
        self.settle()
        (self.page if role in ("link", "tab") else self.fresh).get_by_role(role, name=name, exact=True).click()

    def pick(self, label, option):
        self.settle()
        self.fresh.get_by_role("combobox", name=label).click()
        self.page.get_by_role("option", name=option, exact=True).first.click()
        self.page.keyboard.press("Escape")

    def upload(self, key, *paths):
        self.settle()
        control = self.page.locator(f".st-key-{key}")
        control.locator(f"{FRESH} input[type=file]").set_input_files(paths)
        control.get_by_role("button", name="Clear", exact=True).wait_for()

    def fill(self, label, text):
        self.settle()
        field = self.fresh.get_by_label(label, exact=True)
        field.fill(text)
        field.press("Enter")

    def drag(self, area, x, y, across, down):
        """From a place given in shares of `area`, by some pixels."""
        area.hover()
        self.settle()
        box, mouse = area.bounding_box(), self.page.mouse
        x, y = box["x"] + x * box["width"], box["y"] + y * box["height"]
        mouse.move(x, y)
        mouse.down()
        mouse.move(x + across, y + down, steps=4)
        mouse.up()

    def download(self, label):
        self.settle()
        with self.page.expect_download() as started:
            self.fresh.get_by_test_id("stDownloadButton").get_by_text(label, exact=True).locator("visible=true").click()
        path = self.downloads / started.value.suggested_filename
        started.value.save_as(path)
        return path

    def table(self, name):
        return self.fresh.get_by_role("table", name=name, exact=True)

    def chart(self, key):
        return self.page.locator(f".st-key-{key}{FRESH}")

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()


@pytest.fixture(scope="module")
def browser():
    if not launch.chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH, which .ci/run installs")
    expect.set_options(timeout=PATIENCE_MS)
    with launch.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def serve():
    """Start a `fewseg ui` on a port of its own."""

    def start(**env):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        return launch.ui("--port", port, **env)

    return start


@pytest.fixture(scope="module")
def server(browser, serve, tmp_path_factory):
    home = tmp_path_factory.mktemp("dashboard")
    with variables({"FEWSEG_HOME": str(home)}), serve() as server:
        server.home = home
        yield server


@contextmanager
def visiting(browser, address, downloads):
    """Fails if the browser asked anything of another machine, or would have but for the content policy."""
    outside = []

    def note(url):
        if not url.startswith(("data:", "blob:")) and urlsplit(url).hostname != "127.0.0.1":
            outside.append(url)

    with browser.new_context(viewport={"width": 1366, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("request", lambda request: note(request.url))
        context.on("console", lambda message: "Content Security" in message.text and outside.append(message.text))
        page = context.new_page()
        page.on("websocket", lambda connection: note(connection.url))
        yield Visitor(page, address, downloads)
        broken = page.get_by_test_id("stException").all_inner_texts()
    assert (outside, broken) == ([], [])


@pytest.fixture(scope="module")
def when_empty(browser, server):
    """The text of each page before anything was stored."""
    texts = {}
    with visiting(browser, server.dashboard, None) as visitor:
        visitor.open()
        for title, heading in {"Compare": "trainings", "Segmentations": "models", "Search": "searches"}.items():
            visitor.press(title, "link")
            visitor.sees(f"No {heading} yet")
            visitor.settle()
            texts[title] = visitor.fresh.get_by_test_id("stCode").filter(has_text="fewseg").inner_text()
    return texts


@pytest.fixture(scope="module")
def stored(server, when_empty, tmp_path_factory):
    """Two methods on one split, a third run on another split, and a search."""
    from fewseg.imaging.phantom import write_phantom

    data = write_phantom(tmp_path_factory.mktemp("data") / NAME, cases=12, shape=(6, 32, 32))
    tiny = {"network.width": 8, "batch": 4, "device": "cpu", "precision": "fp32", "scoring.validations": 2}
    tiny |= {"data.validation": 2, "data.test": 3, "scoring.plain": False}
    job = {"preset": "quick", "labelled": 3, "settings": tiny}
    other = fewseg.train(data, method="ict", steps=2, **job | {"settings": tiny | {"data.split_seed": 1}})
    runs = {method: fewseg.train(data, method=method, steps=100, **job) for method in ("supervised", "pict")}
    space = {"optimiser.rate": {"low": 0.001, "high": 0.03, "log": True}, "ema.decay": [0.9, 0.99]}
    search = fewseg.tune(data, trials=3, space=space, method="pict", steps=8, parallel=1, **job)
    return SimpleNamespace(data=data, name=NAME, job=job, runs=runs, other=other, search=search)


@pytest.fixture
def visit(browser, server, stored, tmp_path):
    """Open a page as a new visitor."""
    with ExitStack() as stack:

        def start(path="", address=server.dashboard):
            visitor = stack.enter_context(visiting(browser, address, tmp_path))
            visitor.open(path)
            return visitor

        yield start
