"""Dice on whole labels after training on scribbles or a few slices: `python -m benchmarks.partial_labels DATA`.

DATA is the folder that `benchmarks.accuracy` takes, with acdc_scribbles. Finished runs are kept, as they are there.
"""

import argparse
import csv
import json
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import nibabel
import numpy as np

from benchmarks.accuracy import train_into
from fewseg.files import home
from fewseg.imaging.data.dataset import DataSettings, open_dataset

UNMARKED = 255
# From the index of a labelled scan, and the slices that hold a structure, to the slices that keep their labels.
Slices = Callable[[int, np.ndarray], np.ndarray]


def every_fifth(scan: int, occupied: np.ndarray) -> np.ndarray:
    return occupied[occupied % 5 == 0]


def spread(slices: int, scans: int, scan: int, occupied: np.ndarray) -> np.ndarray:
    """`slices` heights from the bottom of the structures to their top, dealt out to the `scans` in turn."""
    heights = (np.arange(scan, slices, scans) + 0.5) / slices
    return occupied[(heights * len(occupied)).astype(int)]


def thinned(source: Path, scans: int, kept: Slices, blank: int, folder: Path) -> Path:
    """A manifest of `source` in which `scans` are labelled, on the `kept` axial slices; the others are `blank`."""
    dataset, rows = open_dataset(source, DataSettings(labelled=scans)), []
    folder.mkdir(parents=True, exist_ok=True)
    for part, cases in dataset.parts().items():
        for index, case in enumerate(cases):
            label = case.label.paths[0] if case.label else ""
            if part == "labelled":
                whole, label = nibabel.load(label), folder / f"{case.name}.nii.gz"
                values = np.asarray(whole.dataobj).astype(np.uint8)
                occupied = np.flatnonzero(values.any((0, 1)))
                values[..., np.setdiff1d(range(values.shape[2]), kept(index, occupied))] = blank
                nibabel.save(nibabel.Nifti1Image(values, whole.affine), label)
            rows.append([case.image.paths[0], label, case.patient, "train" if "labelled" in part else part])
    with (folder / "cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "label", "patient", "split"], *rows])
    return folder / "cases.csv"


TASKS = {
    "ACDC, scribbles of 70": ("acdc_scribbles/labelled-all.csv", "quick", None, None),
    "ACDC, scribbles of 70, default": ("acdc_scribbles/labelled-all.csv", "default", None, None),
    "ACDC, scribbles of 7": ("acdc_scribbles/labelled-7.csv", "quick", None, None),
    "Hippocampus, 6 whole": ("hippocampus", "quick", 6, None),
    "Hippocampus, every fifth slice of 6": ("hippocampus", "quick", 6, (every_fifth, 0)),
    **{
        f"Head and neck, 25 slices in {scans}": (
            "headneck/labelled-all.csv",
            "quick",
            scans,
            (partial(spread, 25, scans), UNMARKED),
        )
        for scans in (1, 5, 25)
    },
}


def folder_of(task: str, split: str, runs: Path) -> Path:
    return runs / f"{task} {split}".replace(",", "").replace(" ", "-")


def train(task: str, split: str, data: Path, runs: Path) -> None:
    path, preset, labelled, thinning = TASKS[task]
    source, folder = data.resolve() / path, folder_of(task, split, runs)
    if thinning:
        source, labelled = thinned(source, labelled, *thinning, folder.resolve() / "data"), None
    train_into(folder, source, split, preset=preset, labelled=labelled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--split", default="test", choices=["test", "validation"], help="validation leaves test unseen")
    parser.add_argument("--runs", type=Path, default=home() / "accuracy", help="where the runs are kept")
    given = parser.parse_args()

    files = {task: folder_of(task, given.split, given.runs) / "result.json" for task in given.tasks}
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn"), max_tasks_per_child=1) as pool:
        missing = [task for task, file in files.items() if not file.exists()]
        for future in [pool.submit(train, task, given.split, given.data, given.runs) for task in missing]:
            future.result()
    print("| Labels | Validation | Test | CPU seconds |\n|---|--:|--:|--:|")
    for task, file in files.items():
        result = json.loads(file.read_bytes())
        dice = [f"{100 * result[part]['mean']['dice']:.1f}" if result[part] else "" for part in ("validation", "test")]
        print(f"| {task} | {' | '.join(dice)} | {result['cpu_seconds']:.0f} |")


if __name__ == "__main__":
    main()
