"""The stored runs, read once for all visitors, and the choice of a data set."""

from collections.abc import Iterable, Sequence

import streamlit as st

from fewseg.dashboard import controls, parts
from fewseg.platform import results
from fewseg.platform.results import Record
from fewseg.platform.tracking.leaderboard import Row
from fewseg.platform.ui import overview

REFRESH_SECONDS = 5


@st.cache_resource(ttl=REFRESH_SECONDS - 1, show_spinner=False)
def _stored() -> list[Record]:
    return results.list_runs()


def of_kind(kind: str) -> list[Record]:
    return [record for record in _stored() if record["kind"] == kind]


def states(records: Iterable[Record]) -> int:
    """Changes when a run begins or ends."""
    return hash(tuple((record["id"], record["status"], record["cohort"]) for record in records))


@st.cache_resource(max_entries=8, show_spinner=False)
def _ranking(key: int, _records: Sequence[Record]) -> list[Row]:
    return overview.ranking(_records)


def ranking(records: Sequence[Record]) -> list[Row]:
    return _ranking(states(records), records)


@st.fragment(run_every=REFRESH_SECONDS)
@parts.explained()
def watch(kind: str, shown: int) -> None:
    """Draw the page again once the runs of `kind` are no longer in the `states` that it shows."""
    if states(of_kind(kind)) != shown:
        st.rerun()


def pick_data(records: Sequence[Record]) -> list[Record]:
    """The runs of one data set and split. The choice holds from page to page."""
    groups = overview.cohorts(records)
    return groups[controls.select("Data set", overview.cohort_names(groups), stored=True)]


def pick_run(label: str, records: Sequence[Record]) -> Record:
    names = {record["id"]: f"{record['name']} ({record['id'][:6]})" for record in records}
    chosen = controls.select(label, names, stored=True)
    return next(record for record in records if record["id"] == chosen)


def title(record: Record) -> str:
    return f"{record['method']}, {record['labelled']} labelled, seed {record['seed']} ({record['id'][:6]})"
