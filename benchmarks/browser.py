"""A running `fewseg ui` and the system's Chromium, for the dashboard's benchmark and tests."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from playwright.sync_api import Browser, sync_playwright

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
