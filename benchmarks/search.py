"""A small search against stock Ray Tune with Optuna, and the leaderboard's interval against SciPy's bootstrap."""

import logging
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

import fewseg
from benchmarks.measure import seconds
from fewseg.imaging.phantom import write_phantom
from fewseg.platform import leaderboard
from fewseg.platform.environment import variables

TRIALS = 3
JOB = {"method": "pict", "preset": "quick", "steps": 20}
SETTINGS = {"network.width": 4, "scoring.test": False}


def _search() -> dict:
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    from fewseg.platform.on_ray import cluster

    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, variables({"FEWSEG_HOME": folder, "MLFLOW_TRACKING_URI": None}):
        data = write_phantom(Path(folder, "data"), cases=10, labelled=6, shape=(6, 32, 32))
        fewseg.train(data, **JOB, settings=SETTINGS)  # neither side pays for the cache or the store

        def trial(params: dict) -> dict:
            return {"dice": fewseg.train(data, **JOB, settings=SETTINGS | params)["validation"]["mean"]["dice"]}

        def stock() -> None:
            with cluster.connected(), redirect_stdout(sys.stderr):
                search = OptunaSearch({"method.alpha": tune.loguniform(0.1, 4)}, metric="dice", mode="max")
                tune.run(trial, search_alg=search, num_samples=TRIALS, storage_path=folder, verbose=0)

        space = {"method.alpha": {"low": 0.1, "high": 4, "log": True}}
        ours = seconds(lambda: fewseg.tune(data, trials=TRIALS, space=space, **JOB, settings=SETTINGS))
        return {
            "task": f"A search of {TRIALS} trials of {JOB['steps']} steps",
            "ours": ours,
            "peer": "Ray Tune with OptunaSearch",
            "theirs": seconds(stock),
            "note": "The same trainings. This is the overhead of a short search; a long one runs on Ray Tune too.",
        }


def _interval() -> dict:
    from scipy.stats import bootstrap

    seeds, patients, classes = 3, 100, 13
    dice = np.random.default_rng(0).uniform(0.5, 1, (2, seeds, patients, classes))

    def report(scores: np.ndarray) -> dict:
        cases = [{"patient": n, "classes": [{"dice": one} for one in row]} for n, row in enumerate(scores.tolist())]
        return {"classes": range(classes), "cases": cases}

    def gain(drawn: np.ndarray, axis: int) -> np.ndarray:
        first, second = np.nanmean(dice[:, :, drawn], axis=-2).mean(axis=(1, -1))
        return first - second

    def theirs() -> object:
        options = {"n_resamples": leaderboard.RESAMPLES, "method": "percentile", "batch": 100}
        return bootstrap((np.arange(patients),), gain, vectorized=True, **options)

    sides = [list(map(report, side)) for side in dice]
    return {
        "task": f"The gain's interval: {patients} patients, {classes} classes, {seeds} seeds",
        "ours": seconds(lambda: leaderboard.gain_interval(*sides), 3),
        "peer": "scipy.stats.bootstrap",
        "theirs": seconds(theirs, 3),
        "note": f"{leaderboard.RESAMPLES} resamples each.",
    }


def run() -> list[dict]:
    return [_search(), _interval()]
