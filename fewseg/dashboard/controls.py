"""Widgets whose values last the visit, and are mirrored in the address under their labels' first words.

Each keeps a value for every `scope`, such as the data set that a filter belongs to. Options that are `stored` are the
user's own runs, cases and folders: the address has only a digest of them, and the first one shown stays chosen when
newer ones appear. A `private` value is about an upload, and stays out of the address.
"""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import streamlit as st
from streamlit.typing import UploadedFile

from fewseg.dashboard import parts, privacy, visit
from fewseg.files import digest
from fewseg.imaging.naming import counted

T = TypeVar("T")


def _control(
    label: str,
    usual: T,
    draw: Callable[[T, str], T],
    read: Callable[[list[str]], T],
    write: Callable[[T], list[str]] = lambda value: [str(value)],
    offered: Callable[[T], T] = lambda value: value,
    *,
    options: object = None,
    scope: Hashable = None,
    stored: bool = False,
    private: bool = False,
) -> T:
    """`draw` makes the widget from its value and key. `offered` fits a kept value to today's `options`."""
    name = "-".join(re.split(r"[,(]", label)[0].lower().split())
    kept, place = visit.values(), (name, scope)
    wanted = kept.get(place, usual)
    wanted = wanted if private else visit.asked(name, read, wanted)
    if stored or wanted != usual:
        kept[place] = wanted
    shown = offered(wanted)
    # With other options it is another widget, which starts from `shown`.
    value = draw(shown, f"{name} {digest(scope, options)}")
    if value != shown:
        kept[place] = value
    if not private and (value != usual or (stored and value)):
        visit.share(name, write(value))
    return value


def _titles(options: Iterable[T]) -> dict[T, str]:
    return dict(options) if isinstance(options, Mapping) else {option: str(option) for option in options}


def _word(option: object, scope: Hashable, stored: bool) -> str:
    return digest(scope, option)[:8] if stored else str(option)


def _one(
    label: str,
    titles: Mapping[T, str],
    usual: T | None,
    draw: Callable[[T, str], Any],
    scope: Hashable = None,
    stored: bool = False,
    private: bool = False,
) -> T:
    first: Any = next(iter(titles), None) if usual is None else usual
    word = partial(_word, scope=scope, stored=stored)
    return _control(
        label,
        first,
        draw,
        lambda words: {word(option): option for option in titles}[words[0]],
        lambda value: [word(value)],
        lambda value: value if value in titles else first,
        options=titles,
        scope=scope,
        stored=stored,
        private=private,
    )


def select(label: str, options: Iterable[T], widget: Callable[..., Any] = st.selectbox, **keeping: Any) -> T:
    """One of `options`, which may map each to its title; None if there are none. `widget` takes an `index`."""
    titles = _titles(options)

    def draw(shown: T, key: str) -> T:
        return widget(label, titles, [*titles].index(shown) if titles else 0, format_func=titles.get, key=key)

    return _one(label, titles, None, draw, **keeping)


def buttons(label: str, options: Iterable[T], usual: T | None = None, scope: Hashable = None, **look: Any) -> T:
    """A row of buttons of which one is always pressed. The options must be our own words."""
    titles, look = _titles(options), {"label_visibility": "collapsed"} | look

    def draw(shown: T, key: str) -> T:
        return st.segmented_control(label, titles, default=shown, required=True, key=key, **look) or shown

    return _one(label, titles, usual, draw, scope)


def tabs(contents: Mapping[str, Callable[[], object]]) -> None:
    """Only the open one is drawn."""
    names = list(contents)

    def draw(shown: str, key: str) -> str:
        if key not in st.session_state:  # with another default, Streamlit would make new tabs
            visit.values()[key] = shown
        made.extend(st.tabs(names, default=visit.values().get(key, shown), key=key, on_change="rerun"))
        return next(name for name, tab in zip(names, made, strict=True) if tab.open)

    made: list[Any] = []
    name = _one("Tab", _titles(names), None, draw, scope=tuple(names))
    with made[names.index(name)], parts.explained():
        contents[name]()


def several(
    label: str,
    options: Iterable[T],
    usual: Sequence[T] = (),
    *,
    most: int | None = None,
    scope: Hashable = None,
    stored: bool = False,
    **look: Any,
) -> list[T]:
    titles, word = _titles(options), partial(_word, scope=scope, stored=stored)

    def draw(shown: list[T], key: str) -> list[T]:
        return st.multiselect(label, titles, shown, titles.__getitem__, key, max_selections=most, **look)

    def read(words: list[str]) -> list[T]:
        by_word = {word(option): option for option in titles}
        return [by_word[one] for one in dict.fromkeys(words) if one][:most]

    return _control(
        label,
        list(usual),
        draw,
        read,
        lambda chosen: [*map(word, chosen)] or [""],
        lambda chosen: [option for option in chosen if option in titles],
        options=titles,
        scope=scope,
        stored=stored,
    )


def toggle(label: str, usual: bool = False, widget: Callable[..., bool] = st.toggle, **keeping: Any) -> bool:
    def draw(shown: bool, key: str) -> bool:
        return widget(label, shown, key=key)

    return _control(label, usual, draw, lambda words: {"True": True, "False": False}[words[0]], **keeping)


def text(label: str, usual: str = "", placeholder: str = "", **keeping: Any) -> str:
    def draw(shown: str, key: str) -> str:
        return st.text_input(label, shown, key=key, placeholder=placeholder)

    return _control(label, usual, draw, lambda words: words[0], **keeping).strip()


def number(
    label: str, usual: Any, least: float | None = None, widget: Callable[..., Any] = st.number_input, **keeping: Any
) -> Any:
    def read(words: list[str]) -> float:
        if not math.isfinite(value := float(words[0])) or (least is not None and value < least):
            raise ValueError(value)
        return value

    return _control(label, usual, lambda shown, key: widget(label, least, value=shown, key=key), read, **keeping)


def slider(label: str, count: int, usual: int, **keeping: Any) -> int:
    """From 1 to `count`."""

    def draw(shown: int, key: str) -> int:
        return st.slider(label, 1, count, shown, key=key)

    return _one(label, _titles(range(1, count + 1)), usual, draw, **keeping)


def page_of(label: str, count: int, size: int, widget: Callable[..., Any] = st.selectbox, **keeping: Any) -> range:
    """`size` of `count` things at a time."""
    firsts = {first: f"{first} to {min(first + size - 1, count)}" for first in range(1, count + 1, size)}
    start = select(label, firsts, widget, **keeping) - 1 if len(firsts) > 1 else 0
    return range(start, min(start + size, count))


@dataclass
class _Received:
    files: list[UploadedFile] = field(default_factory=list)
    changes: int = 0

    def hold(self, files: Iterable[UploadedFile]) -> None:
        self.files = list(files)
        self.changes += 1


def files(label: str, key: str, many: bool = True) -> list[UploadedFile]:
    """The files sent so far. They are taken out of the uploader, which would lose them once it is not drawn."""
    received: _Received = visit.values().setdefault(key, _Received())
    if sent := st.session_state.get(f"{key} {received.changes}"):
        received.hold([*received.files, *sent] if many else [sent])
        privacy.take_over(received.files)
    elif unwanted := st.session_state.get(f"remove {key} {received.changes}"):
        received.hold(file for file in received.files if file.file_id != unwanted)
    with st.container(key=key):
        st.file_uploader(label, accept_multiple_files=many, key=f"{key} {received.changes}")
        if names := {file.file_id: file.name for file in received.files}:
            first, *others = names.values()
            parts.note(f"{first} and {counted(len(others), 'more file')}" if others else first)
            with st.container(horizontal=True, wrap=False):
                st.button("Clear", key=f"clear {key}", on_click=received.hold, args=[[]])
                if others:
                    titles = {one: f"{number}. {name}" for number, (one, name) in enumerate(names.items(), 1)}
                    look: dict[str, Any] = {"placeholder": "Remove one", "label_visibility": "collapsed"}
                    look["key"] = f"remove {key} {received.changes}"
                    st.selectbox("Remove one", titles, None, titles.__getitem__, **look)
    return received.files
