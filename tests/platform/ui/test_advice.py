import pytest

from fewseg.platform.ui.advice import for_the_page


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Seeds set them. Leave out --method and --clusters.", "Seeds set them. Reset “Method” and “Clusters (k)”."),
        (
            "Which? Name one with --variable, or as a.mat:NAME.",
            "Which? Name one with “Variable” (under “Air scan, mask, layout”).",
        ),
        ("It is thin. Try --set crop=2.", "It is thin. With the command line: Try --set crop=2."),
        ("Run `fewseg train --method pict`.", "Run `fewseg train --method pict`."),
        ("Cannot read a--air.tif or --air.tif.", "Cannot read a--air.tif or --air.tif."),
    ],
)
def test_options_become_controls(message, shown):
    assert for_the_page(message) == shown
