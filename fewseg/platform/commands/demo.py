"""`fewseg demo`: the whole product on synthetic data, in minutes on a laptop."""

from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict

from fewseg import spectral
from fewseg.console import say
from fewseg.files import home
from fewseg.imaging.data.dataset import DataSettings, open_dataset
from fewseg.imaging.phantom import write_phantom
from fewseg.platform import spectral_runs
from fewseg.platform.commands.training import Training, train
from fewseg.platform.sweeps.tuning import Search, tune
from fewseg.spectral.segmentation import Segmentation
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.scoring import draw_cases

CASES, LABELLED = 40, 2
METHODS = ("supervised", "pict")


class Demo(TypedDict):
    """All that the demo made."""

    data: str
    """The folder of synthetic scans."""
    labelled: int
    """The patients whose labels were used."""
    runs: dict[str, Training]
    """By method."""
    overlay: str
    """A picture of both models on some test cases."""
    search: Search
    spectral: Segmentation


def demo(steps: int = 500) -> Demo:
    """Try everything on synthetic data, in a few minutes.

    It trains with and without the unlabelled scans, runs a small search on Ray Tune, and clusters a spectral phantom.

    Args:
        steps: The length of each training; a trial of the search has half as many.

    Returns:
        The results of each part, which `fewseg.ui()` shows too.

    Example:
        >>> fewseg.demo()["runs"]["pict"]["test"]["mean"]["dice"]  # doctest: +SKIP
    """
    data = home() / "demo" / "synthetic-pelvis"
    folder = data.with_name(datetime.now().strftime("%Y-%m-%d-%H%M%S"))
    if not data.exists():
        say(f"Making {CASES} synthetic pelvic CT scans in {data}")
        write_phantom(data, CASES)
    job: dict[str, Any] = {"preset": "quick", "labelled": LABELLED}
    runs = {method: train(data, method=method, steps=steps, **job) for method in METHODS}

    models = {method: Model.load(run["model"]) for method, run in runs.items()}
    cases = open_dataset(data, DataSettings(labelled=LABELLED)).test[:4]
    draw_cases(folder / "overlay.png", models, cases, f"Synthetic test cases, {LABELLED} labelled patients")

    small = {"network.width": 8, "plan.patch_2d": 48}
    search = tune(data, trials=3, method="pict", steps=max(2, steps // 2), settings=small, out=folder / "search", **job)
    return {
        "data": str(data),
        "labelled": LABELLED,
        "runs": runs,
        "overlay": str(folder / "overlay.png"),
        "search": search,
        "spectral": _spectral(folder / "spectral"),
    }


def _spectral(folder: Path) -> Segmentation:
    phantom = spectral.phantom()
    spectral_runs.compare(phantom.bins, phantom.mask, methods="potts,kmeans,bgmm", reductions="pca", energies="me")
    return spectral.segment(phantom.bins, folder, truth=phantom.mask, edges=phantom.edges)
