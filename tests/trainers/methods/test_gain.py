"""The unlabelled scans teach what the labelled ones cannot."""

import numpy as np
import pytest

from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.job import build_loop, inspect_job
from fewseg.trainers.spec import resolve_spec
from tests.trainers.jobs import TINY, train

SIDE = 24


def write_discs(folder, looks):
    """For each (split, brightness, stripes), a picture of a disc that is that bright and that strongly striped."""
    rng, (y, x), rows = np.random.default_rng(0), np.indices((SIDE, SIDE)), ["image,label,split"]
    for number, (split, brightness, stripes) in enumerate(looks):
        disc = np.hypot(y - rng.uniform(7, 17), x - rng.uniform(7, 17)) < rng.uniform(5, 6.5)
        image = rng.normal(0.3, 0.02, disc.shape) + disc * (brightness + stripes * np.sin(x * np.pi / 2))
        image[0, :8], image[-1, :8] = 0, 1  # so that all are scaled alike
        np.save(folder / f"{number}.npy", image.astype(np.float32))
        np.save(folder / f"{number}_truth.npy", disc.astype(np.uint8))
        rows.append(f"{number}.npy,{'' if split == 'unlabelled' else f'{number}_truth.npy'},{split}")
    (folder / "cases.csv").write_text("\n".join(rows))
    return folder / "cases.csv"


def spec_for(data, method, **settings):
    own = {"steps": 240, "batch": 4, "network.width": 8, "plan.clean": False, "data.keep_odd": True, "ema.decay": 0.9}
    return resolve_spec(data, method=method, preset="quick", settings=TINY | own | settings)


def test_unlabelled_scans_beat_the_matched_baseline(tmp_path):
    """The labelled discs are bright and the held-out ones striped. Only unlabelled ones lie in between."""
    between = [("unlabelled", brightness, 0.25) for brightness in np.linspace(0.5, 0, 24)]
    data = write_discs(tmp_path, [("train", 0.5, 0)] * 3 + between + [("validation", 0, 0.25)] * 4)
    alone, helped = (
        train(spec_for(data, method), tmp_path / method)[0]["validation"]["mean"]["dice"]
        for method in ("supervised", "relabel")
    )
    assert helped > max(0.7, alone + 0.2)


@pytest.mark.parametrize(("least_size", "adopted"), [(0, 8), (0.5, 5)])
def test_scans_in_which_the_teacher_missed_the_structure_are_left_out(tmp_path, least_size, adopted):
    looks = [("train", 0.5, 0)] * 3 + [("unlabelled", 0.5, 0)] * 5 + [("unlabelled", 0, 0)] * 3
    settings = {"steps": 80, "warmup.start": 0.9, "method.rounds": 2, "method.effort": 99}
    spec = spec_for(write_discs(tmp_path, looks), "relabel", **settings, **{"method.least_size": least_size})
    loop = build_loop(spec, inspect_job(spec), tmp_path, Reporter())
    for _ in range(spec.steps):
        loop.take_step()
    assert len(loop.sampler.unlabelled.pseudo_labels) == adopted
