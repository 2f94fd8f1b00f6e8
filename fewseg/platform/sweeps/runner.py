"""An agenda on Ray Tune: its jobs are the searcher's suggestions, and its verdicts the scheduler's decisions."""

import logging
import queue
import sys
import tempfile
import threading
import time
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from fewseg.console import say
from fewseg.platform.environment import variables
from fewseg.platform.faults import Unreachable
from fewseg.platform.signals import Interrupted, StopRequest
from fewseg.platform.sweeps.sweep import GO_ON, Agenda, Messenger
from fewseg.platform.tracking.recording import LINE_SECONDS
from fewseg.trainers.methods import method_class, register_method

if TYPE_CHECKING:
    from fewseg.platform.sweeps.placement import Room

_TUNE = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints even when silenced
    # MLflow has the results; Tune's own copies would only be thrown away.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
}


def side_by_side(agenda: Agenda, parent: str, room: "Room", stop: StopRequest) -> None:
    # Beside the driver, which has the tracking store and is no spot node. Tune wants each to reserve something.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    crumb = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    place = tune.PlacementGroupFactory(
        [room.resources if room.inside and room.resources else crumb], bundle_label_selector=[here]
    )
    shared = {"parent": parent, "resources": None if room.inside else room.resources}
    say(f"Training {room.slots} at a time on Ray.")
    stop.worth_saving = True
    verdicts = _Verdicts(agenda, stop)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Ray reports a dead worker on standard output, which belongs to --json.
    with tempfile.TemporaryDirectory() as scratch, variables(_TUNE), redirect_stdout(sys.stderr):
        tune.run(
            _Training,
            resources_per_trial=place,
            search_alg=_Suggestions(agenda, shared),
            scheduler=verdicts,
            stop=_Request(stop),
            num_samples=-1,
            max_concurrent_trials=room.slots,
            reuse_actors=True,  # importing torch takes longer than many a short trial
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            storage_path=scratch,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if verdicts.fault:
        raise verdicts.fault
    if stop.made:
        raise Interrupted(GO_ON)


class _Training(tune.Trainable):
    """Trains in a thread that never waits for Tune; each of Tune's steps takes one event from it."""

    def setup(self, config: dict[str, Any]) -> None:
        job = config["job"]
        register_method(job.spec.method.name, config["method"])  # it may be the user's own
        events: queue.SimpleQueue[tuple] = queue.SimpleQueue()
        self._events, self._messenger = events, Messenger(lambda *event: events.put(event))

        def train() -> None:
            try:
                self._messenger.carry_out(job, config["parent"], config["resources"])
            except (OSError, Unreachable) as error:
                events.put(("halted", error))

        self._thread = threading.Thread(target=train, daemon=True)
        self._thread.start()

    def step(self) -> dict[str, Any]:
        alive = self._thread.is_alive()
        try:
            return {"event": self._events.get(timeout=1)}  # Tune cannot stop us while we wait
        except queue.Empty:
            if not alive:  # after a failure, which may have spoilt this process for the next job
                raise RuntimeError("The training has ended.") from None
            return {"event": ()}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        """The training saves a checkpoint and closes its own MLflow run."""
        self._messenger.stopping = True
        self._thread.join()


class _Suggestions(Searcher):
    def __init__(self, agenda: Agenda, shared: dict[str, Any]) -> None:
        super().__init__()
        self._agenda, self._shared = agenda, shared

    def suggest(self, trial_id: str) -> Any:
        job = self._agenda.next_job()
        return {"job": job, "method": method_class(job.spec.method.name), **self._shared} if job else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _Verdicts(FIFOScheduler):
    def __init__(self, agenda: Agenda, stop: StopRequest) -> None:
        super().__init__()
        self._agenda, self._stop = agenda, stop
        self.fault: Exception | None = None
        """What stopped them all, such as a full disk."""
        self._explained: set[str] = set()
        self._next_line = time.monotonic() + LINE_SECONDS

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if not result["event"]:
            return self.CONTINUE
        job, (kind, *arguments) = trial.config["job"], result["event"]
        if kind == "halted":
            self.fault, self._stop.made = arguments[0], True
            return self.STOP
        if kind == "failed":
            self._explained.add(trial.trial_id)
        elif kind == "validated" and time.monotonic() > self._next_line:
            self._next_line = time.monotonic() + LINE_SECONDS
            say(f"{job.name}: step {arguments[0]} of {job.spec.steps}, validation Dice {arguments[1]:.3f}")
        verdict = self._agenda.hear(job, kind, *arguments)
        return self.STOP if verdict is False or kind == "finished" else self.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        if trial.trial_id not in self._explained:
            self._agenda.failed(trial.config["job"], "Its process died. If memory ran out, lower --parallel.")


class _Request(tune.Stopper):
    def __init__(self, stop: StopRequest) -> None:
        self._stop, self._stopping = stop, False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if self._stop.made and not self._stopping:
            self._stopping = True
            say("Saving checkpoints, then stopping. Ctrl-C again stops at once.")
        return self._stopping
