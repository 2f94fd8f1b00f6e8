import re
from pathlib import Path

import pytest

from docs import write_python, write_settings

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("writer", [write_settings, write_python], ids=lambda writer: writer.PAGE.name)
def test_the_reference_is_current(writer):
    assert writer.PAGE.read_text() == writer.page(), "run `make docs`"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
