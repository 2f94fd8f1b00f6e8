"""The one training loop, for every method, in 2D and 3D, for one worker or many."""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from fewseg.errors import FewsegError
from fewseg.trainers import workers
from fewseg.trainers.engine.checkpoint import Progress, save_checkpoint
from fewseg.trainers.engine.compiling import worth_compiling
from fewseg.trainers.engine.graph import Runner
from fewseg.trainers.engine.reporting import Reporter, Stopped
from fewseg.trainers.engine.step import Step
from fewseg.trainers.engine.validation import Validator, labelled_fit
from fewseg.trainers.inference.pseudo_labels import PseudoLabeller
from fewseg.trainers.runtime import Runtime
from fewseg.trainers.tensor_files import storable

LOG_EVERY = 25
_FIT_CHECKS = 40


def seed_step(seed: int, step: int, runtime: Runtime) -> None:
    """A step's random numbers follow from the seed and its number, so a checkpoint needs no generator state."""
    runtime.generator.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))


@dataclass
class Loop:
    step: Step
    validator: Validator
    progress: Progress
    reporter: Reporter
    facts: dict[str, Any]
    checkpoint: Path

    def __post_init__(self) -> None:
        self.spec, self.method, self.sampler = self.step.spec, self.step.method, self.step.sampler
        self.runner = Runner(self.step, self.spec.graph, worth_compiling(self.step))
        self._batch = self.sampler.batch * workers.count()
        self._clock = self._saved_at = time.monotonic()
        self._logged_step = self.progress.step

    @property
    def network(self) -> nn.Module:
        """The network that is validated and saved."""
        return self.method.teacher if self.spec.ema.predicts else self.method.student

    @cached_property
    def _epochs(self) -> float:
        """How often the run passes over the scans that it trains on."""
        pools = [pool for pool in (self.sampler.labelled, self.sampler.unlabelled) if pool]
        drawn = self.spec.steps * len(pools) * self._batch * math.prod(self.sampler.plan.patch)
        return drawn / sum(math.prod(case.shape) for pool in pools for case in pool.cases)

    @cached_property
    def _labeller(self) -> PseudoLabeller:
        assert self.sampler.unlabelled
        voxels = 2 * self._batch * math.prod(self.sampler.plan.patch)
        return PseudoLabeller(self.sampler.unlabelled, self.step.runtime, voxels, self.sampler.labelled)

    def run(self) -> None:
        progress, steps = self.progress, self.spec.steps
        count = self.spec.scoring.validations
        validations = {math.ceil(steps * number / count) for number in range(1, count + 1)}
        self.reporter.started(self.facts | {"step": progress.step})
        while progress.step < steps:
            self.take_step()
            self.reporter.stepped(progress.step)
            logs = progress.step % LOG_EVERY == 0 or progress.step in validations
            if logs:
                self._log(progress.step in validations)
            # Asking other workers makes the host wait for its GPU, so there it is done only when logging does too.
            if logs or workers.count() == 1 or not self.step.runtime.on_gpu:
                self._save_or_stop()

    def take_step(self) -> None:
        spec, step, progress, now = self.spec, self.step, self.progress, self.progress.step
        pool = self.sampler.unlabelled
        self.sampler.advance(now)
        if pool and progress.warmup_start is None and self._teacher_is_ready():
            progress.warmup_start = now
        # Seeded after that check, so that until the start a run equals its labelled-only baseline.
        seed_step(spec.seed, now, step.runtime)
        if pool and progress.warmup_start is not None:
            elapsed, remaining = now - progress.warmup_start, spec.steps - progress.warmup_start
            self.method.between(elapsed, remaining, self._labeller)
            pool.advance(now)
            step.weight.fill_(spec.warmup.weight_at(elapsed, remaining))
        step.rate.fill_(spec.optimiser.rate_at(now, spec.steps))
        self.sampler.augment.fade.fill_(spec.augment.fade_at(now / spec.steps, self._epochs))
        step.decay.fill_(spec.ema.decay_at(now))
        self.method.kit.progress.fill_(now / spec.steps)
        self.runner(progress.warmup_start is not None)
        progress.step += 1

    def _teacher_is_ready(self) -> bool:
        warmup, steps = self.spec.warmup, self.spec.steps
        waited = self.progress.step - math.ceil(warmup.start * steps)
        if waited < 0 or waited % max(10, steps // _FIT_CHECKS):
            return False
        if not warmup.fit:
            return True
        seed_step(self.spec.seed, self.progress.step, self.step.runtime)
        dice = labelled_fit(self.method.teacher, self.sampler, self.method.kit.frame.classes, self.step.runtime)
        return warmup.ready(dice, self.progress.step, steps)

    def _log(self, validate: bool) -> None:
        progress, losses = self.progress, self.step.mean_losses()
        if not all(map(math.isfinite, losses.values())):
            raise self._diverged()
        images = (progress.step - self._logged_step) * self._batch * (1 if progress.warmup_start is None else 2)
        values = {f"loss/{name}": value for name, value in losses.items()} | {
            "rate": self.step.rate.item(),
            "weight": self.step.weight.item(),
            "images_per_second": images / self._lap(),
            "graph": float(self.runner.graphed),
            "compiled": float(self.runner.compiler.compiled),
        }
        if validate:
            values |= self._validate()
            self._lap()
        self._logged_step = progress.step
        self.reporter.metrics(progress.step, values | {"seconds": progress.seconds})

    def _lap(self) -> float:
        now = time.monotonic()
        lap, self._clock = now - self._clock, now
        self.progress.seconds += lap
        return max(lap, 1e-9)

    def _validate(self) -> dict[str, float]:
        progress, values = self.progress, self.facts["classes"]["values"][1:]
        scores = zip(values, self.validator(self.network), strict=True)
        dice = {f"validation/dice/{value}": score for value, score in scores if not math.isnan(score)}
        progress.last_dice = float(np.mean(list(dice.values()))) if dice else 0.0
        if progress.last_dice >= progress.best_dice:
            progress.best_dice, progress.best_step = progress.last_dice, progress.step
            progress.best_weights = storable(self.network.state_dict())
        return {"validation/dice": progress.last_dice} | dice

    def _save_or_stop(self) -> None:
        finished = self.progress.step == self.spec.steps
        due = finished or time.monotonic() - self._saved_at >= 60 * self.spec.checkpoint_minutes
        due, stop = self.reporter.should_save() or due, self.reporter.should_stop()
        if workers.count() > 1:
            due, stop = workers.total(torch.tensor([int(due), int(stop)], device=self.step.runtime.device)).tolist()
        if due or stop:
            if not all(parameter.isfinite().all() for parameter in self.step.parameters):
                raise self._diverged()
            if workers.rank() == 0:
                save_checkpoint(self.checkpoint, self.step, self.progress, self.facts["fingerprint"])
            self.reporter.checkpointed(self.progress.step, self.checkpoint)
            self._saved_at = time.monotonic()
        if stop:
            raise Stopped(self.progress.step)

    def _diverged(self) -> FewsegError:
        return FewsegError(
            f"The loss became NaN or infinite by step {self.progress.step}; no checkpoint was overwritten with it. "
            f"Train again with optimiser.rate below {self.spec.optimiser.rate:g}, or with precision=fp32."
        )
