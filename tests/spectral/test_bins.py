import numpy as np
import pytest

from fewseg import FewsegError
from fewseg.spectral import Bins, SpectralSettings, run
from fewseg.spectral.bins import Image


def prepared(values, air=None, **settings):
    return Image(Bins(values, air), SpectralSettings(**settings)).whole()


def test_energies_are_summed_as_counts():
    counts, air = np.arange(1, 6).reshape(5, 1, 1) * np.ones((5, 2, 2), np.uint8), np.array([10, 20, 10, 20, 10])
    assert prepared(counts, air)[:, 0, 0] == pytest.approx(np.log(air / np.arange(1, 6)))
    assert prepared(counts, air, energy="de")[:, 0, 0] == pytest.approx(np.log([30 / 3, 40 / 12]))
    assert prepared(counts, air, energy="se")[:, 0, 0] == pytest.approx(np.log([70 / 15]))


@pytest.mark.parametrize("method", ["potts", "gmm", "ibgmm", "ward"])
def test_pixels_without_data_are_unclassified_and_harm_nothing(painted, disk, method):
    bins, missing = painted(disk, contrast=14), np.zeros(disk.shape, bool)
    bins[2, 3, 4], bins[0, 11, 13], bins[:, :, 30:], bins[:, 20, 5] = np.nan, np.inf, 0, -9999
    missing[3, 4] = missing[11, 13] = missing[:, 30:] = missing[20, 5] = True
    result = run(bins, SpectralSettings(method=method, no_data=-9999, clusters=2), truth=disk)
    assert np.array_equal(result.labels == -1, missing) and not result.confidence[missing].any()
    assert result.scores["v_measure"] > 0.8 and result.unclassified == missing.sum()
    assert result.table[0]["spectrum"][4] == pytest.approx(50, abs=0.2)


def test_zero_counts_have_no_logarithm():
    counts, air = np.full((2, 3, 3), 5), np.full((2, 3, 3), 9)
    counts[1, 0, 0] = air[0, 2, 2] = 0
    assert np.argwhere(np.isnan(prepared(counts, air)).all(0)).tolist() == [[0, 0], [2, 2]]


def test_repair_mends_dead_and_stuck_pixels_and_leaves_edges(painted, disk):
    bins = painted(disk, contrast=20, noise=0)
    broken = bins.copy()
    broken[:, 2, 30], broken[1, 20, 28] = 0, 900
    assert np.allclose(prepared(broken, repair=True), bins)


def test_cropped_edges_stay_on_the_grid_and_out_of_the_blur():
    bins = np.pad(np.ones((1, 6, 6)), [(0, 0), (2, 2), (2, 2)], constant_values=99)
    values = prepared(bins, crop=2, smooth=1)[0]
    assert np.allclose(values[2:-2, 2:-2], 1) and np.isnan(values).sum() == 100 - 36


def test_a_window_is_as_it_is_in_the_whole(painted, disk):
    image = Image(Bins(painted(disk)), SpectralSettings(smooth=1, repair=True, crop=1))
    assert np.allclose(image[slice(9, 20), slice(0, 17)], image.whole()[:, 9:20, :17], equal_nan=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: run(np.zeros((3, 9, 9))), "valid pixels remain"),
        (lambda: Bins(np.ones((3, 9, 9)), np.ones((2, 9, 9))), "air scan is shaped"),
        (lambda: Bins(np.ones((3, 9, 9), complex)), "real numbers"),
        (lambda: prepared(np.ones((1, 9, 9)), energy="de"), "two bins or more"),
        (lambda: prepared(np.ones((1, 9, 9)), crop=5), "leaves nothing"),
        (lambda: run(np.ones((3, 9, 9)), SpectralSettings(edges="20,30,40")), "3 bins have 4 edges"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(FewsegError, match=message):
        make()
