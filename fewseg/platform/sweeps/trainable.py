"""One trial in its Ray Tune actor: the same training as `train`, with each event a result for the scheduler."""

import os
import queue
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune

from fewseg.errors import FewsegError
from fewseg.platform.commands import training
from fewseg.platform.environment import redacted
from fewseg.platform.faults import is_passing
from fewseg.platform.signals import Interrupted
from fewseg.platform.sweeps.sweep import Trial
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.methods import register_method

_POLL_SECONDS = 1


@dataclass(frozen=True)
class Context:
    """What a trial takes over from the driver, which is on the same machine."""

    parent: str
    """The sweep's MLflow run."""
    resources: Mapping[str, float] | None
    """What each Ray Train worker reserves; None if the actor itself trains."""
    variables: Mapping[str, str]
    folder: Path


class TrialActor(tune.Trainable):
    """Trains in a thread, so that Tune can stop a trial between two validations, and it still saves a checkpoint."""

    def setup(self, config: dict[str, Any], context: Context | None = None) -> None:
        assert context, "`tune.with_parameters` gives it"
        self._context = context
        os.environ.update(context.variables)
        self._start(config["trial"])

    def step(self) -> dict[str, Any]:
        event = self._reporter.next_event()
        if not (event or self._thread.is_alive()):  # it failed, which may have spoilt this process for the next trial
            raise RuntimeError("The training has ended.")
        return {"event": event}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._start(new_config["trial"])
        return True

    def cleanup(self) -> None:
        self._reporter.stop()
        self._thread.join()

    def _start(self, trial: Trial) -> None:
        os.chdir(self._context.folder)  # settings may hold relative paths
        register_method(trial.spec.method.name, trial.method)  # it may be the user's own
        self._reporter = _TrialReporter()
        self._thread = threading.Thread(target=_train, args=(trial, self._context, self._reporter), daemon=True)
        self._thread.start()


class _TrialReporter(Reporter):
    """Holds the training at each event until the scheduler has decided, as `tune.report` does."""

    def __init__(self) -> None:
        self._events: queue.SimpleQueue[tuple] = queue.SimpleQueue()
        self._decided = threading.Semaphore(0)
        self._held = self._stopping = False

    def started(self, facts: dict[str, Any]) -> None:
        self.report("started", facts["run_id"])

    def metrics(self, step: int, values: dict[str, float]) -> None:
        if "validation/dice" in values:
            self.report("validated", step, values["validation/dice"], values["weight"])

    def should_stop(self) -> bool:
        return self._stopping

    def report(self, *event: Any) -> None:
        if not self._stopping:
            self._events.put(event)
            self._decided.acquire()

    def next_event(self) -> tuple:
        """Lets the training go on. Empty if nothing happens soon, as Tune cannot stop an actor that waits."""
        if self._held:
            self._decided.release()
        try:
            event = self._events.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            event = ()
        self._held = bool(event)
        return event

    def stop(self) -> None:
        self._stopping = True
        self._decided.release()


def _train(trial: Trial, context: Context, reporter: _TrialReporter) -> None:
    shared: dict[str, Any] = {"reporter": reporter, "resources": context.resources, "code": trial.code}
    try:
        if trial.earlier:
            result = training.continue_training(trial.earlier, **shared)
        else:
            result = training.run_training(
                trial.spec, parent=context.parent, name=trial.name, tags=trial.tags, **shared
            )
    except Interrupted:
        pass  # as the scheduler asked
    except Exception as error:
        if is_passing(error):  # the next trial would fare no better, and a search would blame this one's values
            reporter.report("halted", error)
        else:
            reporter.report("failed", redacted(error if isinstance(error, FewsegError) else repr(error)))
    else:
        reporter.report("finished", result["run_id"], result["validation"]["mean"]["dice"])
