import numpy as np
import pytest

from benchmarks.spectral_accuracy import MEAT, inserts
from fewseg.spectral import SpectralSettings, load_bins, run


def test_the_papers_results(shared):
    data = shared / "spectral"
    assert inserts(data, method="ibgmm")[:3].mean() == pytest.approx(0.71, abs=0.02)
    assert inserts(data, method="bgmm", energy="de")[:3].mean() == pytest.approx(0.69, abs=0.02)
    assert inserts(data, method="bgmm")[3:].mean() == pytest.approx(0.80, abs=0.02)
    single = inserts(data, "_se", method="bgmm")
    assert (single[:3].mean(), single[3:].mean()) == pytest.approx((0.59, 0.84), abs=0.02)


def test_the_default_beats_them_and_leaves_the_blank_whole(shared):
    found = inserts(shared / "spectral")
    assert found[:3].mean() > 0.77 and found[3:].mean() > 0.86
    assert not run(load_bins(shared / "spectral/oconnell2019/npy/PMMA.npy")).labels.any()


def test_the_shard_is_the_only_thing_in_the_chicken(shared):
    bins = np.load(shared / "spectral/oconnell2019/npy/chicken_glass.npy")
    labels = run(bins).labels
    assert labels.max() == 1 and labels[10:16, 51:57].all() and not labels[:, :MEAT].any()
    assert not run(bins[..., :MEAT]).labels.any()


def test_the_micro_cts_vials_are_named(shared):
    result = run(load_bins(shared / "spectral/mrbmd_microct"), SpectralSettings(edges="21,26,33,37,42,47,50,57,70"))
    names = np.array([row["material"] for row in result.table])[result.labels]
    for name, (row, column) in {"iodine": (317, 133), "barium": (452, 172), "gadolinium": (512, 301)}.items():
        assert np.mean(names[row - 30 : row + 30, column - 30 : column + 30] == name) > 0.95
