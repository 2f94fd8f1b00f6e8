import pytest

from fewseg.platform import results
from fewseg.platform.environment import variables
from fewseg.platform.tracking import store, tracker
from fewseg.platform.ui import overview


@pytest.fixture
def home(tmp_path):
    with variables({"FEWSEG_HOME": str(tmp_path)}):
        yield


def test_the_listing_follows_the_store_and_reads_an_ended_run_once(home, monkeypatch):
    listing = overview.Listing()
    assert listing.current() == []
    with tracker.start("spectral", "first") as first:
        assert [record["status"] for record in listing.current()] == ["RUNNING"]
    with tracker.start("spectral", "second") as second:
        pass
    assert listing.current() == results.list_runs() and len(listing.current()) == 2
    store.client().delete_run(second.id)
    store.client().update_run(first.id, name="renamed")
    assert [record["name"] for record in listing.current()] == ["renamed"]
    monkeypatch.setattr(results, "_read_database", None)
    assert [record["status"] for record in listing.current()] == ["FINISHED"]
