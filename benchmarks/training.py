"""Seconds a step of each method beside the plain loop of `baseline.py`, with the same U-Net, batch and optimiser.

In 2D, validation of 20 volumes every 200 steps is included, as in the ACDC protocol. On a GPU the sizes are the
literature's (256 x 256 with batch 8; 112 cubed with batch 4) and the graph's weights are checked against the eager
step's; on a CPU the 3D patch is 48 cubed.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context, set_start_method
from pathlib import Path

import h5py
import numpy as np
import torch

from benchmarks.baseline import Baseline, Files
from benchmarks.measure import seconds
from fewseg.imaging.phantom import make_case
from fewseg.trainers.job import build_loop, inspect_job
from fewseg.trainers.loop import Loop
from fewseg.trainers.networks import unet
from fewseg.trainers.networks.base import conv
from fewseg.trainers.reporting import Reporter
from fewseg.trainers.spec import resolve_spec

GPU = torch.cuda.is_available()
STEPS = 200 if GPU else 3
VALIDATED = 20 if GPU else 2


def _save(path: Path, image: np.ndarray, label: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("image", data=image, compression="gzip")
        file.create_dataset("label", data=label, compression="gzip")
    return path


def _write(folder: Path, shape: tuple[int, ...], dims: int) -> tuple[list[Path], list[Path]]:
    """An SSL4MIS folder of phantoms; returns the baseline's training files and the validation volumes."""
    image, label, _ = make_case(shape, np.random.default_rng(0))
    image = np.clip((image + 200) / 800, 0, 1).astype(np.float32)
    counts = {"train": 8, "val": VALIDATED if dims == 2 else 1}
    names = {part: [f"patient{part}{n}" for n in range(count)] for part, count in counts.items()}
    volumes = {}
    for shift, name in enumerate([*names["train"], *names["val"]]):
        volumes[name] = _save(folder / "data" / f"{name}.h5", np.roll(image, shift, -1), np.roll(label, shift, -1))
    for part, members in names.items():
        (folder / f"{part}.list").write_text("\n".join(members))
    files = [volumes[name] for name in names["train"]]
    if dims == 2:
        files = [_save(folder.with_name("slices") / f"{z}.h5", image[z], label[z]) for z in range(shape[0])]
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


def _plain_pace(method: str, settings, frame, files: list[Path], volumes: list[Path], batch: int) -> float:
    # As a script would have it: forked loaders, and torch's own convolutions of size one.
    set_start_method("fork", force=True)
    unet.Pointwise = lambda before, after: conv(frame.dims, before, after, 1)
    networks = [unet.UNet(settings, frame) for _ in range(2)]
    plain = Baseline(method, networks, Files(files, frame.patch), batch, "cuda" if GPU else "cpu")
    return _pace(plain.step, partial(plain.validate, volumes), frame.dims)


def _graph_gap(folder: Path, method: str, patch: tuple[int, ...]) -> float:
    """The largest difference in the weights after ten steps with and without the graph."""
    weights = []
    for graph in (True, False):
        loop = _loop(folder, method, patch, graph=graph, precision="fp32")
        _timed(loop.take_step, 10)
        assert loop.runner.graphed == graph, loop.runner.failure
        weights.append(torch.cat([weight.flatten() for weight in loop.step.parameters]))
    return (weights[0] - weights[1]).abs().max().item()


def run() -> list[dict]:
    side = 112 if GPU else 48
    cases = [
        ((10, 256, 216), (256, 256), ("supervised", "ict", "pict", "cps")),
        ((side + 16,) * 3, (side,) * 3, ("ict",)),
    ]
    rows = []
    for shape, patch, methods in cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "data"
            files, volumes = _write(folder, shape, len(patch))
            for method in methods:
                loop = _loop(folder, method, patch)
                ours = _pace(loop.take_step, partial(loop.validator, loop.network), len(patch))
                # A process of its own, which has none of fewseg's settings for the allocator.
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    parts = method, loop.spec.network, loop.method.kit.frame, files, volumes, loop.sampler.batch
                    theirs = process.submit(_plain_pace, *parts).result()
                note = ", ".join(loop.step.runtime.describe().values())
                if GPU:
                    note += f"; graph and eager weights differ by {_graph_gap(folder, method, patch):.1e}"
                task = f"train step: {method}, {' x '.join(map(str, patch))}"
                rows.append({"task": task, "ours": ours, "peer": "plain loop", "theirs": theirs, "note": note})
    return rows
