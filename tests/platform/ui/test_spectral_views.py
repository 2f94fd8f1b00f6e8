import pytest

from fewseg.spectral.settings import SpectralSettings


@pytest.mark.parametrize("typed", ["20.5, 33, 50 keV", "20.5keV 33KeV 50kev", "20.5; 33; 50;", "20,5;33;50 keV"])
def test_edges_are_taken_as_people_type_them(typed):
    assert SpectralSettings(edges=typed).edges == (20.5, 33, 50)
