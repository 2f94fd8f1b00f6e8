"""The trainings of a served folder. Each round is `fewseg train` in a process of its own, from the last round's model.

Rounds are known by their runs' names and their data, so the tracking store is all that a restarted server needs.
"""

import json
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.platform import results
from fewseg.platform.on_ray import jobs
from fewseg.platform.registry import models
from fewseg.settings import flattened
from fewseg.trainers.inference.model import Model

_NAME = re.compile(r"serve-.*-(\d+)")
_LINES_KEPT = 50
_POLL_SECONDS = 0.25
_ELSEWHERE = "The round's run is in the cluster's own tracking store. Set MLFLOW_TRACKING_URI to that, and start again."

State = Literal["RUNNING", "DONE", "STOPPED", "ERROR"]
_STATES: dict[str, State] = {"RUNNING": "RUNNING", "FINISHED": "DONE", "KILLED": "STOPPED"}


class Busy(FewsegError):
    """It cannot be done while a round is running."""


@dataclass(frozen=True)
class Trained:
    """The model that segments, and that the next round starts from."""

    name: str
    """As `network.start_from` takes it."""
    folder: Path
    run_id: str | None = None

    @cached_property
    def model(self) -> Model:
        return Model.load(self.folder)

    @cached_property
    def outcome(self) -> dict[str, Any]:
        """What its round returned; empty for a model that the user gave."""
        return (self.run_id and results.scores(self.run_id)) or {}


@dataclass(frozen=True)
class Status:
    """Of the latest round."""

    name: str
    state: State
    started: float
    ended: float | None
    lines: list[str]
    run_id: str | None


@dataclass
class _Attempt:
    """A round that this server has started. It has no run until it has read its settings, nor ever if they are bad."""

    name: str
    process: subprocess.Popen
    earlier_jobs: set[str]
    started: float = field(default_factory=time.time)
    ended: float | None = None
    stopped: bool = False
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=_LINES_KEPT))

    def __post_init__(self) -> None:
        self.follower = threading.Thread(target=self._follow, daemon=True)
        self.follower.start()

    def _follow(self) -> None:
        with self.process:
            for line in self.process.stderr or ():
                self.lines.append(line.rstrip())
                say(line.rstrip())
        self.ended = time.time()


class Rounds:
    def __init__(self, root: Path, model: str | Path | None, config: Path | None, address: str | None) -> None:
        self._root, self._config, self._address = root, config, address
        self._lock = threading.RLock()
        self._attempt: _Attempt | None = None
        self._trained: Trained | None = None
        self._since = 0.0
        if model:  # it wins over every round so far
            run_id, folder = models.tracked_run(model), models.model_folder(model).resolve()
            self._trained, self._since = (
                Trained(f"runs:/{run_id}/model" if run_id else str(folder), folder),
                time.time(),
            )
        self._runs: list[results.Record] = []
        self._settled = False
        self._refresh()
        if model and (last := next((run for run in self._runs if run["status"] == "FINISHED"), None)):
            say(f"Starting from {model}. To go on from the last round, {last['name']}, leave out --model.")

    def _refresh(self) -> None:
        """The store is asked only while a round runs, so that labelling goes on when it is down."""
        with self._lock:
            if self._settled:
                return
            over = not self._attempt or self._attempt.ended is not None
            runs = results.list_runs(kind="train", data=self._root.name)
            self._runs = [
                run for run in runs if run["source"] == str(self._root) and _NAME.fullmatch(run["name"] or "")
            ]
            done = [run for run in self._runs if run["status"] == "FINISHED" and (run["ended"] or 0) > self._since]
            if done and (run_id := done[0]["id"]) != (self._trained and self._trained.run_id):
                self._trained = Trained(f"runs:/{run_id}/model", results.model_folder(run_id), run_id)
                self._introduce(done[0]["name"], self._trained.outcome)
            self._settled = over and not (self._runs and self._runs[0]["status"] == "RUNNING")
            attempt = self._attempt
            if over and attempt and attempt.process.returncode == 0 and not self._latest():
                attempt.lines.append(_ELSEWHERE)
                warn(_ELSEWHERE)

    @staticmethod
    def _introduce(name: str, outcome: Mapping[str, Any]) -> None:
        say(f"The model is that of {name}; `fewseg runs show {name}` has its scores. {outcome.get('basis', '')}")
        for warning in outcome.get("warnings", ()):
            warn(warning)

    def trained(self) -> Trained | None:
        self._refresh()
        return self._trained

    def _latest(self) -> results.Record | None:
        return next((run for run in self._runs if not self._attempt or run["name"] == self._attempt.name), None)

    def _run(self) -> results.Record | None:
        """The latest round's, if it has one."""
        self._refresh()
        return self._latest()

    def _jobs(self) -> set[str]:
        """Those on the cluster that train on this folder."""
        listed = jobs.list(self._address)["jobs"] if self._address else []
        return {job["job_id"] for job in listed if (job["command"], job["data"]) == ("train", str(self._root))}

    def status(self) -> Status | None:
        """None if there has been no round."""
        with self._lock:
            attempt = self._attempt
            ended = attempt.ended if attempt else None  # read first: once it is set, the run's record is final
            run = self._run()
        state = _STATES.get(run["status"], "ERROR") if run else "ERROR"
        run_id = run["id"] if run else None
        if not attempt:
            lines = [run["error"] if run and run["error"] else state]
            return Status(run["name"], state, run["started"], run["ended"], lines, run_id) if run else None
        if not ended:
            state = "RUNNING"
        elif attempt.stopped and state == "ERROR":
            state = "STOPPED"
        return Status(attempt.name, state, attempt.started, ended, [*attempt.lines] or [state], run_id)

    def is_running(self) -> bool:
        return (status := self.status()) is not None and status.state == "RUNNING"

    def reads_label(self, case: str) -> bool:
        """Whether a running round may still read the label of `case`. It would fail if that had changed."""
        if not self.is_running():
            return False
        facts = (run := self._run()) and results.document(run["id"], "facts.json")
        return not facts or any(case in names for part, names in facts["split"].items() if part != "unlabelled")

    def progress(self) -> tuple[int, int]:
        """The steps that the latest round has logged, and those that it is to take."""
        if not (run := self._run()):
            return 0, 1
        logged = results.history(run["id"], ["seconds"])["seconds"]
        return logged[-1][0] if logged else 0, run["steps"]

    def start(self, settings: Mapping[str, Any], minutes: float | None, afresh: bool) -> None:
        with self._lock:
            self._settled = False  # `fewseg resume` may have finished one meanwhile
            if self.is_running():
                raise Busy("A training is running. Wait for it, or stop it.")
            numbers = [int(run["name"].rpartition("-")[2]) for run in self._runs]
            name = "-".join(["serve", *re.findall(r"\w+", self._root.name[:100]), str(max(numbers, default=0) + 1)])
            start_from = self._trained.name if self._trained and not afresh else None
            options = {"name": name, "minutes": minutes, "config": self._config, "address": self._address}
            # -P: a file in the working folder must not pass for a library.
            command = [sys.executable, "-P", "-m", "fewseg", "train", str(self._root)]
            command += [f"--{key}={value}" for key, value in options.items() if value]
            for key, value in (flattened(settings) | {"network.start_from": start_from}).items():
                command.append(f"--set={key}={json.dumps(value, default=str, ensure_ascii=False)}")
            earlier_jobs = self._jobs()
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,  # Ctrl-C is for the server, which knows how to stop each kind of round
            )
            self._attempt, self._settled = _Attempt(name, process, earlier_jobs), False

    def stop(self) -> None:
        """Return once the round has saved its checkpoint and ended."""
        if not self.is_running():
            return
        if attempt := self._attempt:
            attempt.stopped = True
        if job := self._job():
            jobs.stop(job, self._address)
        elif not attempt:
            raise FewsegError("This training was started by an earlier server, and is out of reach. Wait for it.")
        self.close()

    def _job(self) -> str | None:
        """The running round's, if it is on a cluster. Until it has a run, only the list of jobs tells."""
        while not (run := self._run()):
            if not (self._address and (attempt := self._attempt) and not attempt.ended):
                return None
            if new := self._jobs() - attempt.earlier_jobs:
                return new.pop()
            time.sleep(_POLL_SECONDS)
        return run["tags"].get("job")

    def close(self) -> None:
        """End our process: a round that runs here stops, and one on a cluster goes on."""
        if not (attempt := self._attempt):
            return
        attempt.process.terminate()
        with suppress(KeyboardInterrupt):
            attempt.follower.join(jobs.SECONDS_TO_SAVE)
        attempt.process.kill()
        attempt.follower.join(jobs.SECONDS_TO_SAVE)
