"""A running `fewseg ui` and the system's Chromium, for the dashboard's benchmark and tests."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

PATIENCE_MS = 300_000
# Chromium's own traffic is no part of what is measured.
_QUIET = ("background-networking", "component-update", "sync", "quic")


def chromium_path() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        flags = [f"--disable-{name}" for name in _QUIET]
        with playwright.chromium.launch(executable_path=chromium_path(), args=flags) as browser:
            yield browser


@contextmanager
def ui(*arguments: object, **env: str) -> Iterator[SimpleNamespace]:
    """The `process`, and the `dashboard` and `mlflow` addresses that it printed."""
    command = [sys.executable, "-m", "fewseg", "ui", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | env) as process:
        try:
            yield SimpleNamespace(process=process, **json.loads(process.stdout.readline()))
        finally:
            process.terminate()


@contextmanager
def visit(browser: Browser) -> Iterator[Page]:
    """A new visitor, whose browser has cached nothing."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


def shows(page: Page, selector: str) -> None:
    """Wait for `selector`, looking at every frame; Playwright's own waits look ever more seldom."""
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)


def peak_gb(server: SimpleNamespace, module: str = "fewseg.dashboard") -> float | None:
    """The most memory that one of `fewseg ui`'s servers has held so far. Only Linux tells."""
    (child,) = (one for one in psutil.Process(server.process.pid).children() if module in one.cmdline())
    status = Path(f"/proc/{child.pid}/status")
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9 if status.exists() else None
