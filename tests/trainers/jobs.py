"""Tiny jobs for the trainer's tests."""

from safetensors.torch import load_file

from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.job import run_job
from fewseg.trainers.spec import resolve_spec

TINY = {
    "steps": 12,
    "batch": 2,
    "precision": "fp32",
    "device": "cpu",
    "network.width": 4,
    "plan.patch_2d": 24,
    "warmup": {"start": 0.25, "fit": 0},
    "scoring": {"validations": 2, "keep": "last"},
}


class Recorder(Reporter):
    def __init__(self, stop_at=None):
        self.stop_at, self.step, self.facts, self.rows = stop_at, 0, None, []

    def started(self, facts):
        self.facts = facts

    def stepped(self, step):
        self.step = step

    def metrics(self, step, values):
        self.rows.append(values)

    def should_stop(self):
        return self.step == self.stop_at


def tiny_spec(data, method="pict", **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    return resolve_spec(data, method=method, preset="quick", labelled=2, settings=TINY | settings)


def train(spec, folder, reporter=None, **options):
    """The outcome, and the saved weights."""
    outcome = run_job(spec, folder, reporter or Reporter(), **options)
    return outcome, load_file(folder / "model" / "weights.safetensors")


def same(a, b):
    return a.keys() == b.keys() and all(a[key].equal(b[key]) for key in a)
