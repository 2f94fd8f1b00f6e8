"""What a training reports, shown to the user and written to its MLflow run."""

import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from fewseg.console import console, progress_bar, say
from fewseg.imaging.metrics.scores import dice_name
from fewseg.platform.environment import in_job
from fewseg.platform.results import scores_key
from fewseg.platform.signals import StopRequest
from fewseg.platform.tracking import store
from fewseg.platform.tracking.provenance import run_key
from fewseg.platform.tracking.tracker import Run
from fewseg.settings import flattened
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.spec import JobSpec

CHECKPOINT = "checkpoint.safetensors"
LINE_SECONDS = 30


class Display:
    """A bar with the time left on a terminal; in a log, a line now and then."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._bar = progress_bar()
        self._task = self._bar.add_task("Training", total=steps)
        self._label = "Training"
        self._first: tuple[int, float] | None = None
        self._next_update = 0.0

    def begin(self) -> None:
        self._first = None
        if console.is_terminal:
            self._bar.start()

    def show(self, step: int, dice: float | None, partial: bool = False) -> None:
        now = time.monotonic()
        if self._first is None:
            self._first, self._next_update = (step, now), now
            self._bar.reset(self._task, completed=step)
        if now < self._next_update and step < self._steps:
            return
        score = "" if dice is None else f", validation {dice_name(partial)} {dice:.3f}"
        if console.is_terminal:
            self._next_update = now + 0.1
            label = "Training" if step < self._steps else "Scoring"
            self._bar.update(self._task, completed=step, description=label + score)
            return
        self._next_update = now + LINE_SECONDS
        done, left = step - self._first[0], ""
        if done > 0 and step < self._steps:
            left = f", {timedelta(seconds=round((now - self._first[1]) / done * (self._steps - step)))} left"
        say(f"Step {step} of {self._steps}{score}{left}")

    def end(self) -> None:
        if console.is_terminal:
            self._bar.stop()


class Recorder(Reporter):
    """Always in the driver's process, however many workers there are. `extra` gets every report too."""

    def __init__(self, run: Run, spec: JobSpec, code: str, stop: StopRequest, extra: Reporter, logged: int) -> None:
        self._run, self._spec, self._stop, self._extra = run, spec, stop, extra
        self._code, self._logged = code, logged
        self._display = Display(spec.steps)
        self._dice: float | None = None
        self._stopping = self._partial = False
        self.has_started = False

    def started(self, facts: dict[str, Any]) -> None:
        run = self._run
        if not self.has_started:
            self._introduce(facts)
        self.has_started, self._partial = True, facts.get("validates_on_marks", False)
        key = run_key(self._spec.model_dump(mode="json"), facts["fingerprint"], self._code)
        run.log_tags(
            key=key,
            training_code=self._code,
            fingerprint=facts["fingerprint"],
            cohort=facts["cohort"],
            labelled=facts["labelled_patients"],
            **flattened(facts["runtime"], "runtime."),
        )
        run.log_json("facts.json", facts)
        self._stop.worth_saving = True
        self._display.begin()
        self._extra.started(facts | {"run_id": run.id})

    def stepped(self, step: int) -> None:
        self._display.show(step, self._dice, self._partial)
        self._extra.stepped(step)

    def metrics(self, step: int, values: dict[str, float]) -> None:
        self._dice = values.get("validation/dice", self._dice)
        if step > self._logged:  # the steps since the last checkpoint are taken again after a failure
            self._logged = step
            scored = f"{scores_key('validation', self._partial)}/"
            self._run.log_metrics(step, {key.replace("validation/", scored): value for key, value in values.items()})
            self._extra.metrics(step, values)

    def checkpointed(self, step: int, path: Path) -> None:
        if not store.is_embedded():  # with a copy in the store, any machine can resume
            self._run.log_file(path)
        self._run.log_tags(checkpoint=step)
        self._extra.checkpointed(step, path)

    def picture(self, path: Path) -> None:
        self._run.log_file(path)
        self._extra.picture(path)

    def should_stop(self) -> bool:
        if self._stop.made and not self._stopping:
            self._stopping = True
            say("Saving a checkpoint, then stopping. Ctrl-C again stops at once.")
            if in_job():  # Ray may kill us within seconds
                self._run.journal.write("status", status="KILLED")
        return self._stopping or self._extra.should_stop()

    def _introduce(self, facts: dict[str, Any]) -> None:
        spec, runtime = self._spec, facts["runtime"]
        for note in facts["notes"]:
            say(note)
        hardware = f"{spec.workers} x {runtime['device']}" if spec.workers > 1 else runtime["device"]
        since = f", from step {facts['step']}" if facts["step"] else ""
        say(
            f"Run {self._run.id}: {spec.method.name}, {facts['labelled_patients']} labelled patients, "
            f"{spec.steps} steps on {hardware}{since}."
        )
        if seconds := facts.get("expected_seconds"):
            say(f"It will take about {_roughly(seconds)}. --minutes sets another time.")

    def close(self) -> None:
        self._display.end()


def _roughly(seconds: float) -> str:
    if seconds < 100:
        return f"{max(10, round(seconds, -1)):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


def final_metrics(result: Mapping[str, Any]) -> dict[str, float | None]:
    """The saved model's scores, as `final/test/dice` and, for each label value, `final/test/dice/1`."""
    metrics = {"final/seconds": result["seconds"]}
    for split in ("validation", "test", "cross_validation"):
        whole = result.get(split) or {}
        for scores in filter(None, (whole, whole.get("partly_labelled"))):
            key = f"final/{scores_key(split, scores.get('partial', False))}"
            metrics |= {f"{key}/{name}": value for name, value in scores["mean"].items()}
            for value, row in scores["classes"].items():
                metrics |= {f"{key}/{name}/{value}": row[name] for name in ("dice", "hd95")}
            metrics[f"{key}/missed"] = scores["missed"]
    return metrics
