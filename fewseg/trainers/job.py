"""A whole training job on one worker: assemble, train, choose the weights, save and score them."""

import shutil
import time
from bisect import bisect_left
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Dataset
from fewseg.imaging.data.folds import advised_folds
from fewseg.trainers import workers
from fewseg.trainers.engine.assembly import JobData, build_step, build_validator, inspect_job
from fewseg.trainers.engine.checkpoint import Progress, fingerprints, load_checkpoint
from fewseg.trainers.engine.fitting import fit_to_gpu
from fewseg.trainers.engine.loop import Loop
from fewseg.trainers.engine.pace import Pace
from fewseg.trainers.engine.reporting import Facts, Reporter
from fewseg.trainers.inference.calibration import Calibration
from fewseg.trainers.inference.finishing import with_references
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.scoring import closing_scores
from fewseg.trainers.methods import method_class
from fewseg.trainers.runtime import Runtime, explain_out_of_memory, keeping_random_state, reuse_freed_memory
from fewseg.trainers.spec import JobSpec

__all__ = ["build_loop", "inspect_job", "run_job", "steps_within"]

_PATIENTS_TO_CHOOSE_ON = 3
_STEPS_WORTH_A_FORECAST = 1000
_STEP_GRAIN = 10
_MEMORY_MEND = "Lower batch, plan.patch_2d or plan.patch_3d, or memory_gb; or use --preset quick."


def build_loop(spec: JobSpec, data: JobData, folder: Path, reporter: Reporter, checkpoint: Path | None = None) -> Loop:
    runtime, dataset = Runtime.choose(spec.device, spec.precision), data.dataset
    step = build_step(spec, data, runtime)
    progress = load_checkpoint(checkpoint, step, fingerprints(dataset, data.plan)) if checkpoint else Progress()
    facts = {
        "fingerprint": dataset.fingerprint,
        "cohort": dataset.cohort,
        "split": dataset.split(),
        "labelled_patients": dataset.labelled_patients,
        "validates_on_marks": dataset.validates_on_marks,
        "classes": dataset.classes.model_dump(mode="json"),
        "plan": data.plan.model_dump(mode="json"),
        "notes": list(dataset.notes),
        "runtime": runtime.describe()
        | {
            "workers": workers.count(),
            "batch": spec.total_batch(data.plan.dims, workers.count()),
            "resident": not any(pool and pool.rotates for pool in (step.sampler.labelled, step.sampler.unlabelled)),
        },
    }
    validator = build_validator(spec, data, runtime)
    return Loop(step, validator, progress, reporter, facts, folder / "checkpoint.safetensors")


def run_job(
    spec: JobSpec,
    folder: Path,
    reporter: Reporter,
    *,
    data: Path | None = None,
    checkpoint: Path | None = None,
    facts: Facts | None = None,
) -> dict[str, Any]:
    """Train into `folder`, going on from `checkpoint` if given. `inspect_job` explains `data` and `facts`."""
    began, runtime = time.monotonic(), Runtime.choose(spec.device, spec.precision)
    reuse_freed_memory()
    with explain_out_of_memory(_MEMORY_MEND), keeping_random_state():
        prepared = inspect_job(spec, data, facts)
        spec, shrunk = fit_to_gpu(spec, prepared, runtime)
        pace = Pace.measure(spec, prepared) if spec.steps >= _STEPS_WORTH_A_FORECAST else None
        loop = build_loop(spec, prepared, folder, reporter, checkpoint)
        if pace:
            loop.facts["expected_seconds"] = pace.seconds(spec, loop.progress.step)
        earlier = loop.progress.seconds
        with closing(loop.runner):
            loop.run()

        dataset, progress = prepared.dataset, loop.progress
        if keeps_best := _keeps_best(spec, dataset, progress):
            loop.network.load_state_dict(progress.best_weights)
        job = spec.model_dump(mode="json")
        about = job, runtime, dataset.profile, prepared.learnt
        model = Model(loop.network, spec.network, prepared.plan, dataset.classes, *about)
        if workers.rank() == 0:
            # Left by an attempt at this same run that ended while scoring.
            shutil.rmtree(folder / "model", ignore_errors=True)
            model.save(folder / "model")
        model = with_references(model, dataset)
        scores, pairs = closing_scores(model, dataset, spec.scoring, folder / "validation.png", bool(spec.data.fold))
        if workers.rank() == 0:
            replace(model, calibration=Calibration.fit(pairs, len(dataset.classes) - 1)).save_record(folder / "model")
    reporter.picture(folder / "validation.png")
    return {
        "model": str(folder / "model"),
        "steps": progress.step,
        "seconds": earlier + time.monotonic() - began,
        **scores,
        "kept_step": progress.best_step if keeps_best else progress.step,
        "warmup_start": progress.warmup_start,
        "basis": dataset.basis,
        "advised_folds": None if spec.network.start_from else advised_folds(dataset, spec.data),
        "warnings": shrunk + _warnings(loop, scores["validation"]),
    }


def steps_within(spec: JobSpec, minutes: float, data: Path | None = None, overhead: float = 0) -> int:
    """The steps with which `spec` takes about `minutes` on this device, its preparation and closing scores included.

    `overhead` is the seconds that go on anything else.
    """
    began, runtime = time.monotonic(), Runtime.choose(spec.device, spec.precision)
    reuse_freed_memory()
    with explain_out_of_memory(_MEMORY_MEND), keeping_random_state():
        prepared = inspect_job(spec, data)
        pace = Pace.measure(fit_to_gpu(spec, prepared, runtime)[0], prepared, trial_seconds=min(10, minutes))
    left = 60 * minutes - overhead - (time.monotonic() - began)

    def too_long(steps: int) -> bool:
        return pace.seconds(spec.model_copy(update={"steps": steps})) > left

    choices = range(_STEP_GRAIN, 10**9, _STEP_GRAIN)
    if too_long(choices[0]):
        least = minutes + (pace.seconds(spec.model_copy(update={"steps": choices[0]})) - left) / 60
        raise FewsegError(f"--minutes {minutes:g}: preparing and scoring alone need about {least:.1f} here. Give more.")
    return choices[bisect_left(choices, True, key=too_long) - 1]


def _collapsed(progress: Progress) -> bool:
    return progress.last_dice < 0.7 * progress.best_dice and progress.best_dice > 0.2


def _keeps_best(spec: JobSpec, dataset: Dataset, progress: Progress) -> bool:
    if spec.scoring.keep != "auto":
        return spec.scoring.keep == "best"
    # Strokes lie well inside the borders, so they cannot tell good weights from better ones.
    patients = {case.patient for case in dataset.validated if case.marking != "scribbles"}
    return _collapsed(progress) or (dataset.held_out and len(patients) >= _PATIENTS_TO_CHOOSE_ON)


def _warnings(loop: Loop, validation: dict[str, Any]) -> list[str]:
    spec, progress, found = loop.spec, loop.progress, []
    if _collapsed(progress):
        found.append(
            f"Training collapsed: validation Dice fell from {progress.best_dice:.3f} at step {progress.best_step} to "
            f"{progress.last_dice:.3f}. Raise warmup.start and warmup.fit, or lower warmup.peak."
        )
    lost = [row["name"] for row in validation["classes"].values() if row["dice"] is not None and row["dice"] < 0.1]
    if lost:
        found.append(
            f"Training collapsed or was too short for {', '.join(lost)}: validation Dice is under 0.1. "
            "Train for more steps, and look at the labels with `fewseg check`."
        )
    if method_class(spec.method.name).uses_unlabelled and progress.warmup_start is None:
        reason = "the teacher never fitted the labelled cases; train for more steps"
        found.append(
            f"{spec.method.name} trained on the labelled cases alone: "
            f"{reason if loop.sampler.unlabelled else 'the data has no unlabelled case'}."
        )
    if loop.runner.failure:
        found.append(f"The step ran eagerly, as its capture in a CUDA graph failed: {loop.runner.failure}")
    if loop.runner.compiler.failure:
        found.append(f"The network ran uncompiled, as torch.compile failed: {loop.runner.compiler.failure}")
    return found
