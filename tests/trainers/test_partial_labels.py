"""Training on scribbles, a few slices, and scans in which only some classes were drawn."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.geometry import Grid
from fewseg.trainers.data.prepare import prepare_labels
from fewseg.trainers.data.undrawn import Undrawn
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.inference.pseudo_labels import keep_to_marks
from fewseg.trainers.job import build_loop, inspect_job
from fewseg.trainers.methods import METHODS
from fewseg.trainers.spec import resolve_spec
from tests.trainers.data.test_sampling import plan_for
from tests.trainers.jobs import TINY, train

SIDE, UNMARKED = 32, 9


def write_pairs(folder, drawings):
    """Pictures of a bright and a dark disc. Each of `drawings` turns the truth into a label and its undrawn class."""
    rng, (y, x), rows = np.random.default_rng(0), np.indices((SIDE, SIDE)), ["image,label,split,undrawn"]
    for number, draw in enumerate([*drawings, *[None] * 3]):
        radii = [np.hypot(y - row - rng.uniform(-1, 1), x - rng.uniform(9, 23)) for row in (8, 24)]
        truth = np.select([radius < 5 for radius in radii], [1, 2]).astype(np.uint8)
        label, undrawn = draw(truth, np.minimum(*radii)) if draw else (truth, "")
        np.save(folder / f"{number}.npy", np.array([0.5, 0.9, 0.1])[truth] + rng.normal(0, 0.03, truth.shape))
        np.save(folder / f"{number}_label.npy", label.astype(np.uint8))
        rows.append(f"{number}.npy,{number}_label.npy,{'train' if draw else 'validation'},{undrawn}")
    (folder / "cases.csv").write_text("\n".join(rows))
    return folder / "cases.csv"


def scribbled(truth, radius):
    return np.where((radius < 1.5) | (abs(radius - 7) < 0.5), truth, UNMARKED), ""


def without(index):
    return lambda truth, radius: (np.where(truth == index, 0, truth), index)


def spec_for(data, method, **settings):
    own = {"steps": 120, "batch": 4, "network.width": 8, "plan.patch_2d": SIDE, "ema.decay": 0.9}
    own |= {"data.not_labelled": UNMARKED, "plan.flips": ["x"]}
    return resolve_spec(data, method=method, preset="quick", settings=TINY | own | settings)


@pytest.mark.parametrize("drawings", [[scribbled] * 4, [without(1), without(2), without(2), without(2)]])
def test_partial_labels_alone_teach_whole_shapes(tmp_path, drawings):
    outcome = train(spec_for(write_pairs(tmp_path, drawings), "supervised"), tmp_path / "run")[0]
    assert min(row["dice"] for row in outcome["validation"]["classes"].values()) > 0.85


@pytest.mark.parametrize("method", [name for name in METHODS if name != "supervised"])
def test_every_method_takes_partly_labelled_scans_as_unlabelled_too(tmp_path, method):
    data = write_pairs(tmp_path, [scribbled, without(1), lambda truth, radius: (truth, "")])
    rival = {"method.rival": "unet"} if method == "cross-teaching" else {}
    spec = spec_for(data, method, **{"warmup.start": 0, "batch": 2} | rival)
    loop = build_loop(spec, inspect_job(spec), tmp_path, Reporter())
    loop.take_step()
    losses = loop.step.mean_losses()
    assert [case.name for case in loop.sampler.unlabelled.cases] == ["0", "1"]
    assert losses.keys() > {"supervised", "total"}
    assert np.isfinite(list(losses.values())).all()


def test_scribbles_that_are_scored_are_never_grown(tmp_path):
    data = write_pairs(tmp_path, [scribbled] * 2)
    data.write_text("\n".join(data.read_text().splitlines()[:3]).replace("1_label.npy,train", "1_label.npy,validation"))
    job = inspect_job(spec_for(data, "supervised"))
    assert np.mean(job.labelled[0].labels() == IGNORE) < 0.2
    assert np.mean(job.validation[0].labels() == IGNORE) > 0.8


@given(seed=st.integers(0, 999), zoom=st.sampled_from([0.2, 0.45, 0.7, 1.6]))
def test_resampling_neither_loses_a_mark_nor_spreads_it(seed, zoom):
    labels = np.full((30, 30, 30), IGNORE, np.uint8)
    place = np.random.default_rng(seed).integers(0, 10, 3)
    labels[*place], labels[*place + 20] = 0, 2
    found = prepare_labels(labels, Grid(labels.shape), plan_for((8, 8, 8), zoom=(zoom,) * 3))
    for index in (0, 2):
        assert 1 <= np.count_nonzero(found == index) <= np.ceil(zoom) ** 3
    assert set(np.unique(found)) == {0, 2, IGNORE}


def test_the_background_of_a_scan_stands_for_its_undrawn_classes():
    logits, classes = torch.randn(2, 4, 5, 5), torch.zeros(2, IGNORE, dtype=torch.bool)
    classes[0, 2] = True
    undrawn = Undrawn(torch.eye(5, dtype=torch.uint8).expand(2, 5, 5), classes)
    p, merged = logits.softmax(1), undrawn.marginal(logits).softmax(1)
    torch.testing.assert_close(merged[0], torch.stack([p[0, 0] + p[0, 2], p[0, 1], 0 * p[0, 2], p[0, 3]]))
    torch.testing.assert_close(merged[1], p[1])
    assert [labels.unique().tolist() for labels in undrawn.certain()] == [[1, IGNORE], [0, 1]]


def test_pseudo_labels_keep_to_what_was_drawn():
    marks, predicted = np.array([[IGNORE, 1, 0, 0, 1], [2, 0, 1, 2, 2]], np.uint8)
    keep_to_marks(predicted, marks, undrawn=(2,))
    assert predicted.tolist() == [2, 1, 0, 2, 1]
