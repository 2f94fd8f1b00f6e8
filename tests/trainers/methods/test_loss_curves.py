"""A short seeded loss curve for each method, so that a change to what it computes cannot pass unnoticed.

To store new curves on purpose: `python -m tests.trainers.methods.test_loss_curves`.
"""

import json
import tempfile
from pathlib import Path

import pytest

from fewseg.imaging.phantom import write_phantom
from fewseg.trainers.job import Reporter, build_loop, inspect_job
from fewseg.trainers.methods import METHODS
from tests.trainers.jobs import tiny_spec

STORED = Path(__file__).with_name("loss_curves.json")
STEPS = 8


def write_data(folder):
    return write_phantom(folder / "data", cases=8, shape=(8, 32, 32))


def curves(data, name):
    """Each term at each step. Machines round differently, so the run is short and its optimiser is SGD."""
    own = {"cross-teaching": {"method.rival": "vnet", "method.rival_width": 4}, "unimatch": {"method.threshold": 0.5}}
    settings = {
        "steps": STEPS,
        "batch": 4,
        "plan.patch": [32, 32],
        "plan.window": [300, 1000],
        "warmup.shape": "constant",
    }
    spec = tiny_spec(data, name, optimiser={"name": "sgd", "rate": 0.1}, **settings | own.get(name, {}))
    loop, found = build_loop(spec, inspect_job(spec), data.parent, Reporter()), {}
    for _ in range(STEPS):
        loop.take_step()
        for term, value in loop.step.mean_losses().items():
            found.setdefault(term, []).append(float(f"{value:.5g}"))
    return found


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("curves"))


@pytest.mark.parametrize("name", METHODS)
def test_a_method_follows_its_stored_curve(data, name):
    stored = json.loads(STORED.read_text())[name]
    assert curves(data, name) == {term: pytest.approx(values, rel=0.02, abs=1e-6) for term, values in stored.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        phantoms = write_data(Path(scratch))
        lines = [f" {json.dumps(name)}: {json.dumps(curves(phantoms, name))}" for name in METHODS]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
