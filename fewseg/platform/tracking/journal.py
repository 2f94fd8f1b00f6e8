"""Everything bound for MLflow is first a line in a file; a thread delivers the lines in order.

So logging costs the training one small write, and neither a store that is down nor a crash loses a metric.
"""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewseg.console import say, warn
from fewseg.platform.faults import is_denial, reason
from fewseg.platform.registry import logged
from fewseg.platform.tracking.store import artifact_repository, is_refusal

if TYPE_CHECKING:
    from mlflow import MlflowClient

HEARTBEAT_SECONDS = 30
ROUND_SECONDS = 1


class Journal:
    def __init__(self, store: "MlflowClient", run_id: str, folder: Path) -> None:
        self._store, self._run_id, self._folder = store, run_id, folder
        self._path = folder / "journal.jsonl"
        self._bookmark = folder / "journal.delivered"
        self._path.touch()
        with self._path.open("rb+") as file:  # a crash may have left half a line
            size = file.truncate(file.read().rfind(b"\n") + 1)
        self._delivered = 0  # in doubt, everything is sent again
        with suppress(FileNotFoundError, ValueError):
            self._delivered = offset if (offset := int(self._bookmark.read_bytes())) <= size else 0
        self._writing = threading.Lock()
        self._delivering = threading.Lock()
        self._closing = threading.Event()
        self._status = "RUNNING"
        self._model_id: str | None = None
        self._abandoned, self._deadline = False, 0.0
        self.denial: str | None = None
        """What the store said, for as long as it does not let us in."""
        self._sender = threading.Thread(target=self._deliver_until_closed, daemon=True)
        self._sender.start()

    def write(self, kind: str, **fields: Any) -> None:
        line = json.dumps({"kind": kind, "time": int(time.time() * 1000), **fields})
        with self._writing:
            size = self._path.stat().st_size
            try:
                with self._path.open("a") as file:
                    file.write(line + "\n")
            except OSError as error:
                os.truncate(self._path, size)  # half a line would spoil the next one too
                error.filename = str(self._path)
                raise

    def entries(self) -> list[dict[str, Any]]:
        return [entry for entry, _ in self._read(0)]

    def flush(self) -> None:
        """Deliver now, if the store takes it. If not, the thread reports that and goes on trying."""
        with suppress(Exception), self._delivering:
            self._deliver()

    def close(self, patience: float) -> bool:
        """Wait until all is delivered or denied, or the store is down for `patience` seconds; True if delivered."""
        self._deadline = time.monotonic() + patience
        self._closing.set()
        try:
            self._sender.join()
        finally:
            self._abandoned = True
        return self._delivered == self._path.stat().st_size

    def _read(self, offset: int) -> Iterator[tuple[dict[str, Any], int]]:
        """The entries from `offset` on, each with the offset of its end."""
        with self._writing, self._path.open("rb") as file:
            file.seek(offset)
            lines = file.readlines()
        for line in lines:
            offset += len(line)
            with suppress(ValueError):  # a power cut can leave a line of zeros
                yield json.loads(line), offset

    def _deliver_until_closed(self) -> None:
        down, next_beat = False, time.monotonic() + HEARTBEAT_SECONDS
        while not self._abandoned:
            closing = self._closing.wait(ROUND_SECONDS)
            try:
                with self._delivering:
                    self._deliver()
                if not closing and time.monotonic() > next_beat:
                    next_beat = time.monotonic() + HEARTBEAT_SECONDS
                    self._beat()
            except Exception as error:  # whatever it is, the training must go on
                if not down:
                    warn(f"The tracking store takes no results ({reason(error)}). They are kept until it does.")
                down, self.denial = True, reason(error) if is_denial(error) else None
                if closing and (self.denial or time.monotonic() > self._deadline):
                    return
                time.sleep(ROUND_SECONDS)
                continue
            if down:
                say("The tracking store is back, and up to date.")
            down, self.denial = False, None
            if closing:
                return

    def _beat(self) -> None:
        """Show that the run is alive, and undo the verdict of anyone who took it for lost."""
        self._store.set_tag(self._run_id, "fewseg.heartbeat", int(time.time()))
        if self._status == "RUNNING":
            self._store.update_run(self._run_id, "RUNNING")

    def _deliver(self) -> None:
        for kind, group in groupby(self._read(self._delivered), lambda item: item[0]["kind"]):
            entries, ends = zip(*group, strict=True)
            try:
                getattr(self, f"_send_{kind}")(entries)
            except Exception as error:
                if not is_refusal(error):
                    raise
                warn(f"The tracking store refused the run's {kind}: {reason(error)}")
            self._delivered = ends[-1]
            self._bookmark.write_text(str(self._delivered))

    # Each of these may be repeated after a failure halfway. MLflow ignores a metric that it has, timestamp and all.

    def _send_metrics(self, entries: Any) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(key, value, entry["time"], entry["step"], self._model_id if key.startswith("final/") else None)
            for entry in entries
            for key, value in entry["values"].items()
        ]
        self._store.log_batch(self._run_id, metrics=metrics, synchronous=True)

    def _send_params(self, entries: Any) -> None:
        from mlflow.entities import Param

        params = {key: value for entry in entries for key, value in entry["values"].items()}
        self._store.log_batch(self._run_id, params=[Param(*item) for item in params.items()], synchronous=True)

    def _send_tags(self, entries: Any) -> None:
        from mlflow.entities import RunTag

        tags = {key: value for entry in entries for key, value in entry["values"].items()}
        self._store.log_batch(self._run_id, tags=[RunTag(*item) for item in tags.items()], synchronous=True)

    def _send_file(self, entries: Any) -> None:
        for name in dict.fromkeys(entry["name"] for entry in entries):
            if (self._folder / name).exists():
                self._store.log_artifact(self._run_id, str(self._folder / name))

    def _send_removal(self, entries: Any) -> None:
        location = self._store.get_run(self._run_id).info.artifact_uri
        for entry in entries:
            with suppress(Exception):  # a role that may not delete leaves a spare file, no more
                artifact_repository(self._store, location).delete_artifacts(entry["name"])

    def _send_model(self, entries: Any) -> None:
        self._model_id = logged.publish(self._store, self._run_id, self._folder / "model")

    def _send_status(self, entries: Any) -> None:
        self._status = entries[-1]["status"]
        if self._status == "RUNNING":
            self._beat()
        else:
            self._store.set_terminated(self._run_id, self._status, entries[-1]["time"])
