import numpy as np
import pytest

from fewseg import FewsegError, spectral
from fewseg.spectral import Bins, SpectralSettings, run


def attenuation(phantom, index=None, value=None):
    values = np.log(phantom.air / phantom.counts).astype(np.float32)
    if index is not None:
        values[index] = value
    return values


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: p.counts, "look like counts.*--air"),
        (lambda p: p.counts * 1.01, "look like counts"),
        (lambda p: p.counts / p.air, "or transmission"),
        (lambda p: attenuation(p, 2, 0), "Bin 3 holds only zeros"),
        (lambda p: attenuation(p, 0, np.nan), "Bin 1 holds only zeros or no data"),
        (lambda p: Bins(p.counts, p.air * np.array([1, 0, 1, 1, 1])[:, None, None]), "Bin 2 of the air scan"),
        (lambda p: attenuation(p, 4, 1e38), r"Bin 5 holds values of 1e\+38"),
        (lambda p: attenuation(p, (1, 7, 7), -1e38), "Bin 2 holds values.*no_data"),
        (lambda p: Bins(p.counts, p.counts.astype(float)), "air scan is the scan itself"),
    ],
)
def test_bins_that_would_get_wrong_names_are_refused(phantom, make, message):
    with pytest.raises(FewsegError, match=message):
        run(make(phantom), SpectralSettings(edges=phantom.edges))


def test_a_comparison_refuses_them_too(phantom):
    with pytest.raises(FewsegError, match="Bin 3 holds only zeros"):
        spectral.compare(attenuation(phantom, 2, 0), phantom.mask, methods="kmeans")


def test_scaled_attenuation_and_a_huge_mark_of_no_data_are_accepted(phantom):
    values = 1000 * attenuation(phantom)
    values[1, :3], values[2, 9, 9] = 1e38, np.inf
    result = run(values, SpectralSettings(edges=phantom.edges, no_data=1e38))
    assert {row["material"] for row in result.table} == set(phantom.names) and (result.labels[:3] == -1).all()
