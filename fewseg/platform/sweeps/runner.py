"""A sweep on Ray Tune's `Tuner`."""

import logging
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from fewseg.console import say
from fewseg.errors import FewsegError
from fewseg.files import home
from fewseg.platform.environment import variables
from fewseg.platform.signals import Interrupted, StopRequest
from fewseg.platform.sweeps.placement import Slots
from fewseg.platform.sweeps.sweep import GO_ON, Sweep, Trial
from fewseg.platform.sweeps.trainable import Context, TrialActor
from fewseg.platform.tracking import store
from fewseg.platform.tracking.recording import LINE_SECONDS
from fewseg.trust import trust_variable

# All are in Tune's list of environment variables.
_TUNE = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # ours also takes SIGTERM, and says how to go on
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints even when silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow has the results
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a result is an event, and only some events have a score
}


def run_sweep(sweep: Sweep, trials: Searcher | list[Trial], parent: str, slots: Slots, stop: StopRequest) -> None:
    """Run the listed trials, or all that a searcher suggests as {"trial": Trial}, as children of the run `parent`."""
    shared = _store_variables() | trust_variable()
    context = Context(parent, None if slots.in_actor else slots.resources, shared, Path.cwd())
    scheduler = _Scheduler(sweep, stop)
    say(f"Training {slots.count} at a time on Ray Tune.")
    stop.worth_saving = True
    _fit(trials, context, slots, scheduler, _Stopper(stop))
    if scheduler.fault:
        scheduler.fault.__notes__ = ["Then repeat the command; what has finished is kept."]
        raise scheduler.fault
    if stop.made:
        raise Interrupted(GO_ON)


def _fit(
    trials: Searcher | list[Trial], context: Context, slots: Slots, scheduler: FIFOScheduler, stopper: tune.Stopper
) -> None:
    grid = {"trial": tune.grid_search(trials)} if isinstance(trials, list) else None
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Ray reports a dead worker on standard output, which belongs to --json.
    with tempfile.TemporaryDirectory() as scratch, variables(_TUNE), redirect_stdout(sys.stderr):
        tune.Tuner(
            # Not in the trials' config, which Tune writes to disk: the context may hold credentials.
            tune.with_resources(tune.with_parameters(TrialActor, context=context), _placement(slots)),
            param_space=grid,
            tune_config=tune.TuneConfig(
                search_alg=None if isinstance(trials, list) else trials,
                scheduler=scheduler,
                num_samples=1 if grid else -1,
                max_concurrent_trials=slots.count,
                reuse_actors=True,  # importing torch takes longer than many a short trial
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=context.parent,
                storage_path=scratch,
                stop=stopper,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),  # each run keeps its own
                verbose=0,
            ),
        ).fit()


def _placement(slots: Slots) -> tune.PlacementGroupFactory:
    """Beside the driver, which has the tracking store and is no spot node."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    token = {f"node:{ray.util.get_node_ip_address()}": 0.001}  # Tune wants each trial to reserve something
    return tune.PlacementGroupFactory([slots.resources if slots.in_actor else token], bundle_label_selector=[here])


def _store_variables() -> dict[str, str]:
    """Where this process keeps runs and finds data. The cluster may have been started with other values."""
    given = {name: value for name, value in os.environ.items() if name.startswith(("MLFLOW_", "AWS_"))}
    return given | {"FEWSEG_HOME": str(home()), "MLFLOW_TRACKING_URI": store.tracking_uri()}


class _Scheduler(FIFOScheduler):
    """Passes each trial's events to the sweep, and stops the trials that it gives up."""

    def __init__(self, sweep: Sweep, stop: StopRequest) -> None:
        super().__init__()
        self._sweep, self._stop = sweep, stop
        self.fault: Exception | None = None
        """What stopped all trials, such as a full disk."""
        self._explained: set[int] = set()
        self._next_line = time.monotonic() + LINE_SECONDS

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        try:
            return self.CONTINUE if self._goes_on(trial.config["trial"], result["event"]) else self.STOP
        except (FewsegError, OSError) as error:  # Tune would turn it into a traceback
            self.fault, self._stop.made = self.fault or error, True
            return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        ours = trial.config["trial"]
        # The signal that stops the sweep may have reached its actors too.
        if not (ours.number in self._explained or self._stop.made):
            self._sweep.failed(ours, "Its process died. If memory ran out, lower --parallel.")

    def _goes_on(self, trial: Trial, event: tuple) -> bool:
        match event:
            case "started", run_id:
                self._sweep.started(trial, run_id)
            case "validated", step, dice, weight:
                if time.monotonic() > self._next_line:
                    self._next_line = time.monotonic() + LINE_SECONDS
                    say(f"{trial.name}: step {step} of {trial.spec.steps}, {trial.score_name} {dice:.3f}")
                return self._sweep.validated(trial, step, dice, weight)
            case "finished", run_id, dice:
                self._sweep.finished(trial, run_id, dice or 0.0)
                return False
            case "failed", message:  # its next step raises, so that Tune does not reuse its actor
                self._explained.add(trial.number)
                self._sweep.failed(trial, message)
            case "halted", error:
                raise error
        return True


class _Stopper(tune.Stopper):
    def __init__(self, stop: StopRequest) -> None:
        self._stop, self._stopping = stop, False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if self._stop.made and not self._stopping:
            self._stopping = True
            say("Saving checkpoints, then stopping. Ctrl-C again stops at once.")
        return self._stopping
