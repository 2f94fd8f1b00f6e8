import re
from pathlib import Path

import pytest

from docs import write_settings

ROOT = Path(__file__).parents[1]


def test_the_settings_reference_is_current():
    assert write_settings.PAGE.read_text() == write_settings.page(), "run `make docs`"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
