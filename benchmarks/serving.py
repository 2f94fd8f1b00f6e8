"""The labelling loop, through MONAI Label's client alone.    python -m benchmarks.serving DATA

DATA must be labelled throughout. `fewseg serve` gets a copy of some scans and no label; the data set's own labels stand
in for a person's drawing and corrections. After each round, other scans are uploaded, segmented and scored.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import SimpleITK as sitk

from benchmarks.monai_label import Slicer
from fewseg.imaging.data.layouts.folders import from_folders, places
from fewseg.imaging.data.layouts.listing import Entry
from fewseg.imaging.metrics.evaluation import evaluate


def truth(entry: Entry, names: list[str]) -> dict[str, np.ndarray]:
    values = sitk.GetArrayFromImage(sitk.ReadImage(entry.label.paths[0]))
    return {name: values == value for value, name in enumerate(names, 1)}


def score(slicer: Slicer, server: psutil.Process, scans: list[Entry], folder: Path) -> str:
    (model,), walls, cpus = slicer.client.info()["models"], [], []
    for part in ("predicted", "true"):
        (folder / part).mkdir(parents=True)
    for entry in scans:
        wall, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
        file, _ = slicer.client.infer(model, "", {"result_extension": ".nrrd"}, file=str(entry.image.paths[0]))
        walls.append(time.perf_counter() - wall)
        cpus.append(sum(server.cpu_times()[:2]) - cpu)
        Path(file).rename(folder / "predicted" / f"{entry.name}.nrrd")
        shutil.copy(entry.label.paths[0], folder / "true")
    dice = evaluate(folder / "predicted", folder / "true")["mean"]["dice"]
    return (
        f"Dice {100 * dice:.2f} on {len(scans)} other scans; a prediction takes {statistics.median(walls):.2f} s "
        f"(slowest {max(walls):.2f} s) and {statistics.median(cpus):.2f} CPU s (most {max(cpus):.2f})"
    )


def loop(slicer: Slicer, server: psutil.Process, pool: dict[str, Entry], scored: list[Entry], rounds: int) -> None:
    names = slicer.client.info()["labels"]
    for _ in range(3):
        slicer.submit(truth(pool[slicer.next_sample()], names))
    for number in range(1, rounds + 1):
        if number > 1:
            name = slicer.next_sample()
            predicted, corrected = slicer.segment(), truth(pool[name], names)
            assert slicer.labels.GetSize() == slicer.volume.GetSize()
            wrong = np.any([predicted[one] != corrected[one] for one in names], axis=0)
            print(f"corrected {wrong.sum()} voxels of {name}")
            slicer.submit(corrected)
        slicer.train()
        if (status := slicer.watch()[0])["status"] != "DONE":
            sys.exit("\n".join(status["details"]))
        print(f"round {number}: {score(slicer, server, scored, slicer.folder / str(number))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="NIfTI scans, with labels numbered from 1")
    parser.add_argument("--classes", required=True, help="their names, as for `fewseg serve`")
    parser.add_argument("--served", type=int, default=30, help="scans in the served folder")
    parser.add_argument("--scored", type=int, default=20, help="other scans to score on")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    entries = from_folders("", list(places(given.data))).cases
    entries = random.Random(given.seed).sample(entries, given.served + given.scored)
    pool = {entry.name: entry for entry in entries[: given.served]}
    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "data", "images")).mkdir(parents=True)
        for entry in pool.values():
            shutil.copy(entry.image.paths[0], images)
        command = [sys.executable, "-m", "fewseg", "serve", images.parent, "--json", "--port=0"]
        command += [f"--classes={given.classes}", f"--steps={given.steps}", f"--seed={given.seed}"]
        env = {key: value for key, value in os.environ.items() if key not in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS")}
        os.environ["FEWSEG_HOME"] = env["FEWSEG_HOME"] = f"{scratch}/home"
        with psutil.Popen(command, stdout=subprocess.PIPE, env=env) as server:
            try:
                slicer = Slicer(json.loads(server.stdout.readline())["address"], Path(scratch))
                loop(slicer, server, pool, entries[given.served :], given.rounds)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
