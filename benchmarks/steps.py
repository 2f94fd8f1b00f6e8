"""Seconds a step of each method beside the plain loop of `baseline.py`, with the same U-Net, batch and optimiser.

In 2D, validation of 20 volumes every 200 steps is included, as in the ACDC protocol. On a GPU the sizes are the
literature's (256 x 256 with batch 8; 112 cubed with batch 4) and the graph's weights are checked against the eager
step's; on a CPU the 3D patch is 48 cubed.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.baseline import Baseline, save
from benchmarks.measure import Row, Took, call, seconds
from fewseg.imaging.phantom import make_case
from fewseg.trainers.engine.loop import Loop
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.job import build_loop, inspect_job
from fewseg.trainers.networks import Frame
from fewseg.trainers.spec import resolve_spec

GPU = torch.cuda.is_available()
STEPS = 200 if GPU else 3
VALIDATED = 20 if GPU else 2


def _write(folder: Path, shape: tuple[int, ...], dims: int) -> tuple[list[Path], list[Path]]:
    """An SSL4MIS folder of phantoms; returns the baseline's training files and the validation volumes."""
    image, label, _ = make_case(shape, np.random.default_rng(0))
    image = np.clip((image + 200) / 800, 0, 1).astype(np.float32)
    counts = {"train": 8, "val": VALIDATED if dims == 2 else 1}
    names = {part: [f"patient{part}{n}" for n in range(count)] for part, count in counts.items()}
    volumes = {}
    for shift, name in enumerate([*names["train"], *names["val"]]):
        volumes[name] = save(folder / "data" / f"{name}.h5", np.roll(image, shift, -1), np.roll(label, shift, -1))
    for part, members in names.items():
        (folder / f"{part}.list").write_text("\n".join(members))
    files = [volumes[name] for name in names["train"]]
    if dims == 2:
        files = [save(folder.with_name("slices") / f"{z}.h5", image[z], label[z]) for z in range(shape[0])]
    return files * (1300 // len(files)), [volumes[name] for name in names["val"]]


def _loop(folder: Path, method: str, patch: tuple[int, ...], **changes: object) -> Loop:
    settings = {"plan.patch": patch, "network.norm": "batch", "network.activation": "leaky_relu"} | changes
    spec = resolve_spec(folder, method=method, preset="paper", labelled=4, settings=settings)
    return build_loop(spec, inspect_job(spec), folder, Reporter())


def _timed(step: object, count: int) -> float:
    def steps() -> None:
        for _ in range(count):
            step()
        if GPU:
            torch.cuda.synchronize()

    return seconds(steps) / count


def _pace(step, validate, dims: int) -> float:
    _timed(step, 10 if GPU else 1)
    return _timed(step, STEPS) + (seconds(validate, 2 if GPU else 1) * 20 / VALIDATED / 200 if dims == 2 else 0)


def _plain_pace(method: str, patch: tuple[int, ...], files: list[Path], volumes: list[Path]) -> float:
    plain = Baseline(method, Frame(1, 5, patch), files, 4 if len(patch) == 2 else 2)
    return _pace(plain.step, partial(plain.validate, volumes), len(patch))


def _own_pace(folder: Path, method: str, patch: tuple[int, ...]) -> tuple[float, str]:
    loop = _loop(folder, method, patch)
    pace = _pace(loop.take_step, partial(loop.validator, loop.network), len(patch))
    if GPU:
        gap = _graph_gap(folder, method, patch)
        return pace, f"{loop.step.runtime.describe()['device']}; graph and eager weights differ by {gap:.1e}"
    with torch.profiler.profile() as profile:
        loop.take_step()
    inside = sum(event.self_cpu_time_total for event in profile.key_averages() if "convolution" in event.key)
    return pace, f"{inside / 1e6:.2f} s of it in convolutions"


def _graph_gap(folder: Path, method: str, patch: tuple[int, ...]) -> float:
    """The largest difference in the weights after ten steps with and without the graph."""
    weights = []
    for graph in (True, False):
        loop = _loop(folder, method, patch, graph=graph, precision="fp32")
        _timed(loop.take_step, 10)
        assert loop.runner.graphed == graph, loop.runner.failure
        weights.append(torch.cat([weight.flatten() for weight in loop.step.parameters]))
    return (weights[0] - weights[1]).abs().max().item()


def run(scratch: Path) -> Iterator[Row]:
    side = 112 if GPU else 48
    cases = [
        ((10, 256, 216), (256, 256), ("supervised", "ict", "pict", "cps")),
        ((side + 16,) * 3, (side,) * 3, ("ict",)),
    ]
    for shape, patch, methods in cases:
        folder = scratch / f"{len(patch)}d" / "data"
        files, volumes = _write(folder, shape, len(patch))
        for method in methods:
            ours, theirs = call(_own_pace, folder, method, patch), call(_plain_pace, method, patch, files, volumes)
            pace, note = ours.result
            ours, theirs = Took(pace, ours.peak_gb), Took(theirs.result, theirs.peak_gb)
            yield Row(f"A step of `{method}`", "Python", " x ".join(map(str, patch)), ours, "Plain loop", theirs, note)
