import shlex

import pytest

from fewseg import spectral
from fewseg.platform.ui import spectral_views
from fewseg.platform.ui.uploads import SpectralInput
from fewseg.spectral.settings import SpectralSettings


@pytest.mark.parametrize("typed", ["20.5, 33, 50 keV", "20.5keV 33KeV 50kev", "20.5; 33; 50;", "20,5;33;50 keV"])
def test_edges_are_taken_as_people_type_them(typed):
    assert SpectralSettings(edges=typed).edges == (20.5, 33, 50)


def test_a_box_on_a_slice_becomes_a_region_of_the_volume():
    shape = (30, 40, 5)
    region = spectral_views.region(2, (-3, 10), (8, 99), shape, 4)
    assert region == (2, [0, 10, 4], [8, 40, 5])
    assert spectral_views.regions_on([region], shape, 4) == [(2, [0, 10], [8, 40])]
    assert spectral_views.regions_on([region], shape, 3) == []
    assert spectral_views.region(2, (31, 0), (35, 5), shape, 4) is None


@pytest.mark.parametrize("word", ["0-1-1-2-2", "1-5-5-5-9", "1-0-0-31-4", "1-2-3", "one"])
def test_an_address_gives_only_regions_of_the_image(word):
    with pytest.raises(ValueError):
        spectral_views.regions_from([word], (30, 40))


def test_the_command_keeps_inputs_of_one_name_apart():
    bins = spectral.phantom((16, 24)).bins
    result = spectral.run(bins, SpectralSettings(method="kmeans", clusters=2))
    source = SpectralInput(bins, None, ["1.tif", "2.tif"], ["1.TIF", "3.tif"], "seeds.npy")
    words = shlex.split(spectral_views.command(result, source, None))
    assert words[3:8] == ["1.tif", "2.tif", "--air", "air/1.TIF", "air/3.tif"] and "mask/seeds.npy" in words
    assert "the air scan in a folder “air”" in spectral_views.where_to_put(source)
