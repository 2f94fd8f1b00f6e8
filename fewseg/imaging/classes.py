"""The user's label values, and the class indices that networks and metrics work on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import count
from typing import Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from fewseg.console import printable
from fewseg.errors import FewsegError, unknown
from fewseg.imaging.naming import composed
from fewseg.settings import Settings

IGNORE = 255
_CACHED = 1 << 19  # voxels that stay in the processor's cache
COLOUR = 1 << 24
"""In a colour mask a grey pixel has its level as value, and any other COLOUR + 0xRRGGBB."""

_BACKGROUND = ("background", "bg", "_background_", "__background__")
_UNMARKED = ("ignore", "unannotated", "unlabeled", "unlabelled", "unmarked", "not labeled", "not labelled")

Group = int | str | list[int | str]
Choice = list[Group] | dict[str, Group]


class ClassTable(Settings):
    """Class i is written as `values[i]`. A value that the table does not mention is background."""

    values: tuple[int, ...]
    names: tuple[str, ...]
    merged: dict[int, int] = Field(default_factory=dict)
    """Further values, each with the member of `values` that it counts as."""
    not_labelled: int | None = None
    """The value that becomes IGNORE."""
    sparse: bool = False
    """Whether `data.sparse` was true. Which slices are not labelled is for each case to say."""
    segments: dict[str, int] = Field(default_factory=dict)
    """The value of each named segment, whichever number a file stores it under."""

    @field_validator("names")
    @classmethod
    def _printable(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(printable, names))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.values[:1] != (0,) or not len(set(self.values)) == len(self.names) == len(self.values) <= IGNORE:
            raise ValueError(f"classes need distinct values, 0 first and at most {IGNORE}, and a name each")
        return self

    def __len__(self) -> int:
        return len(self.values)

    def index(self, value: int) -> int:
        if value == self.not_labelled:
            return IGNORE
        value = self.merged.get(value, value)
        return self.values.index(value) if value in self.values else 0

    def encode(self, raw: np.ndarray, renumbered: Mapping[int, int] | None = None) -> np.ndarray:
        """The user's values as uint8 class indices, once those in `renumbered` are replaced."""
        known = {value: self.index(value) for value in (*self.values, *self.merged, self.not_labelled or 0)}
        known |= {value: self.index(other) for value, other in (renumbered or {}).items()}
        if raw.dtype == np.uint8:
            table = np.array([known.get(value, 0) for value in range(256)], np.uint8)
            return table[np.ascontiguousarray(raw)]
        values, lengths = runs(np.ascontiguousarray(raw).reshape(-1))
        distinct, places = np.unique(values, return_inverse=True)
        indices = np.array([known.get(value, 0) for value in distinct.tolist()], np.uint8)
        return indices[places].repeat(lengths).reshape(raw.shape)

    def decode(self, indices: np.ndarray) -> np.ndarray:
        """Class indices as the user's values, in the smallest type that holds them."""
        table = np.zeros(256, np.min_scalar_type(max(self.values)))
        table[: len(self)] = self.values
        return table[np.ascontiguousarray(indices)]


def members_of(choice: Choice | None) -> list[int | str]:
    """Every value and name that a choice of classes mentions."""
    groups = choice.values() if isinstance(choice, dict) else choice or ()
    return [member for group in groups for member in (group if isinstance(group, list) else [group])]


def runs(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and the length of each run of equal voxels."""
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), len(flat) - 1)[: len(flat)]
    return flat[ends], np.diff(ends, prepend=-1)


def values_in(labels: np.ndarray) -> list[int]:
    """The distinct values. Label maps are long runs, so only the voxels at which a run starts are sorted."""
    flat = labels.ravel("K")
    parts = (flat[start : start + _CACHED + 1] for start in range(0, len(flat), _CACHED))
    starts = np.concatenate([flat[:1], *(part[1:].compress(part[1:] != part[:-1]) for part in parts)])
    return (np.flatnonzero(np.bincount(starts)) if starts.dtype == np.uint8 else np.unique(starts)).tolist()


def name_for(value: int) -> str:
    """What a value that nobody has named is called."""
    return f"#{value - COLOUR:06x}" if COLOUR <= value < 2 * COLOUR else f"class {value}"


def segment_key(name: str) -> str:
    return " ".join(composed(printable(name)).split()).casefold()


def is_background(name: str) -> bool:
    return segment_key(name) in _BACKGROUND


def is_unmarked(name: str) -> bool:
    return segment_key(name) in _UNMARKED


def number_segments(files: Iterable[Mapping[int, str]], names: Mapping[int, str]) -> dict[str, int]:
    """One value for each segment name: that of `names`, else the files' own if they agree, else the next free one."""
    pairs = {(segment_key(name), value) for segments in files for value, name in segments.items()}
    pairs = {(name, value) for name, value in pairs if name not in _BACKGROUND + _UNMARKED}
    numbers, stated = dict(sorted(pairs)), {segment_key(name): value for value, name in names.items()}
    stated = {name: value for name, value in stated.items() if name in numbers}
    if len(pairs) == len(numbers) == len(set(numbers.values())) and stated.items() <= numbers.items():
        return numbers
    free = (value for value in count(1) if value not in (names if stated else ()))
    return {name: stated[name] if name in stated else next(free) for name in numbers}


def build_table(
    found: Collection[int],
    names: Mapping[int, str],
    choice: Choice | None = None,
    not_labelled: int | None = None,
    background: int | None = None,
    **rest: object,
) -> ClassTable:
    """The table for labels that hold the values `found`, after picking and merging as `choice` says.

    `background` is a value that stands for 0, and is a class only if `choice` names it.
    """
    known = sorted(set(found) - {0, not_labelled})
    classes = [value for value in known if value != background]

    def name_of(value: int) -> str:
        return names.get(value) or name_for(value)

    by_name = {segment_key(name_of(value)): value for value in [*names, *known]}

    def values_of(member: int | str) -> list[int]:
        if not isinstance(member, str):
            return [member]
        if (key := segment_key(member)) in by_name:
            return [by_name[key]]
        if "*" in key and (alike := [value for value in classes if fnmatchcase(segment_key(name_of(value)), key)]):
            return alike
        raise FewsegError(f"data.classes: {unknown('class', member, by_name)}")

    wanted: Sequence[tuple[str | None, Group]]
    wanted = list(choice.items()) if isinstance(choice, dict) else [(None, group) for group in choice or classes]
    values, titles, merged = [0], ["background"], dict[int, int]()
    for title, group in wanted:
        members = [value for member in (group if isinstance(group, list) else [group]) for value in values_of(member)]
        if members == [0]:
            continue
        if not set(members) & set(known) or 0 in members:
            raise FewsegError(f"data.classes: {group} is not a class of these labels. Choose among {known}.")
        if twice := set(members) & {*values, *merged}:
            raise FewsegError(f"data.classes names {min(twice)} twice. A value can belong to one class only.")
        values.append(members[0])
        if not title and isinstance(group, str) and segment_key(group) not in by_name:
            title = group.strip("*_- ") or "object"
        titles.append(title or " + ".join(map(name_of, members)))
        merged |= dict.fromkeys(members[1:], members[0])
    if background and rest.get("sparse") and background not in (*values, *merged):
        merged[background] = 0  # it changes no index, but is in the fingerprint of stopped runs
    if min(values) < 0:
        raise FewsegError(
            f"The labels hold the negative value {min(values)}. "
            f"If it means 'not labelled', set data.not_labelled={min(values)}; otherwise renumber it."
        )
    if len(values) > IGNORE:
        raise FewsegError(
            f"The labels hold {len(values) - 1} values, and at most {IGNORE - 1} classes are possible. "
            "Check that they are label maps, or pick some with data.classes."
        )
    table = {"values": values, "names": titles, "merged": merged, "not_labelled": not_labelled}
    return ClassTable.model_validate(table | rest)
