import importlib
import shutil
import sys

import pytest

from fewseg.platform.tracking import provenance
from fewseg.trainers.methods import METHODS
from fewseg.trainers.spec import resolve_spec

OWN = """
from fewseg.trainers.methods import METHODS
from fewseg.trainers.networks import NETWORKS
HELPER = {}
class Method(METHODS["pict"]): pass
class Network(NETWORKS["unet"]): pass
"""


def code(**options):
    return provenance.training_code(resolve_spec("data", **options))


def test_the_key_follows_settings_data_and_code_but_not_the_place():
    key = provenance.run_key({"source": "a", "seed": 0}, "data", "code")
    assert key == provenance.run_key({"seed": 0, "source": "b"}, "data", "code")
    for seed, *others in ((1, "data", "code"), (0, "other", "code"), (0, "data", "other")):
        assert key != provenance.run_key({"seed": seed}, *others)


@pytest.mark.parametrize(
    ("file", "counts"), [("trainers/losses.py", True), ("imaging/geometry.py", True), ("cli/train.py", False)]
)
def test_only_the_code_that_trains_counts(file, counts, tmp_path, monkeypatch):
    before = code()
    copy = shutil.copytree(provenance._PACKAGE, tmp_path / "fewseg", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / file).write_text("edited = True")
    monkeypatch.setattr(provenance, "_PACKAGE", copy)
    assert (code() != before) == counts


@pytest.mark.parametrize("options", [{"method": "my_own:Method"}, {"network": "my_own:Network"}])
def test_the_module_of_a_users_method_or_network_counts(options, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FEWSEG_TRUST", "my_own")
    codes = []
    for helper in (1, 1, 100):
        (tmp_path / "my_own.py").write_text(OWN.format(helper))
        importlib.invalidate_caches()
        codes.append(code(**options))
        del sys.modules["my_own"]
    assert codes[0] == codes[1] != codes[2]


def test_a_notebooks_method_counts_by_its_members(monkeypatch):
    def supervised(self, batch):
        return {}

    codes = []
    for members in ({"weight": 1}, {"weight": 1}, {"weight": 2}, {"weight": 1, "supervised": supervised}):
        monkeypatch.setitem(METHODS, "mine", type("Mine", (METHODS["pict"],), members | {"__module__": "__main__"}))
        codes.append(code(method="mine"))
    assert codes[0] == codes[1] and len(set(codes)) == 3


def test_a_run_that_other_code_began_passes_for_neither():
    assert provenance.resumed_code("a", "a") == "a"
    assert provenance.resumed_code("a", "b") not in ("a", "b")
