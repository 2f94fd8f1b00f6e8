"""All that a visit keeps: choices, uploads and results. The page's address mirrors its choices.

Streamlit forgets a widget once it is not drawn, so a widget only shows what is kept here. Its `bind="query-params"`
would put an option's title, such as a patient's file name, in the address. Its `st.query_params` adds to the browser's
history at each change, so that Back would undo work instead of leading to the page before. The address is therefore
read once, as a visit begins, and from then on replaced in place.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import streamlit as st

T = TypeVar("T")

_JS = """
export default function ({ data }) {
  const before = new URLSearchParams(location.search), address = new URL(location);
  address.search = new URLSearchParams(
    data.query.flatMap(([name, words]) => (words ?? before.getAll(name)).map((word) => [name, word])));
  history.replaceState(history.state, "", address);
}
"""


@dataclass
class _Visit:
    asked: dict[str, list[str]]
    """The address with which the visit began, until its page has been drawn."""
    address: dict[str, list[str] | None] = field(default_factory=dict)
    values: dict[Hashable, Any] = field(default_factory=dict)


def _visit() -> _Visit:
    if "visit" not in st.session_state:
        st.session_state["visit"] = _Visit({name: st.query_params.get_all(name) for name in st.query_params})
    return st.session_state["visit"]


def values() -> dict[Hashable, Any]:
    """This visitor's alone, until the visit ends. Streamlit's caches are shared by all visitors."""
    return _visit().values


def cached(name: str, key: object, make: Callable[[], T], doing: str) -> T:
    """`make()`, kept until `key` changes."""
    kept = values()
    if (found := kept.get(name)) is None or found[0] != key:
        found = kept[name] = None  # or the old one and the new would be in memory together
        with st.spinner(doing, show_time=True):
            found = kept[name] = key, make()
    return found[1]


def forget(*names: str) -> None:
    for name in names:
        values().pop(name, None)


def asked(name: str, read: Callable[[list[str]], T], usual: T) -> T:
    """What the visit's first address gave for `name`, once; else `usual`. `read` raises if the words do not fit."""
    if words := _visit().asked.pop(name, None):
        try:
            return read(words)
        except (ValueError, LookupError):
            st.toast(f"The address has a choice for “{name}” that is not on offer here.", duration="infinite")
    return usual


def share(name: str, words: list[str] | None) -> None:
    """Put a choice in the address. None leaves it as the browser has written it."""
    _visit().address[name] = words


@contextmanager
def mirrored(page: str) -> Iterator[None]:
    """Give the address the choices of the page that is drawn within."""
    visit = _visit()
    visit.address = {}
    yield
    visit.asked = {}
    st.components.v2.component("address", js=_JS)(key="address", data={"page": page, "query": [*visit.address.items()]})
