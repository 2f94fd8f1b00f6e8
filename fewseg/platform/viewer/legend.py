"""The names and values of the classes, and which of them a viewer's segments are.

A viewer numbers segments by their place in its list, which its user can change. So only names say what was drawn.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, filterfalse, zip_longest
from typing import Self

from pydantic import BaseModel, Field

from fewseg.console import printable
from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable, is_background, is_unmarked, name_for, number_segments, segment_key
from fewseg.imaging.data.inspection import Inspector
from fewseg.imaging.naming import some
from fewseg.platform.viewer.contents import Contents

BACKGROUND = "Background"
"""With a capital, as the extension leaves a segment called "background" out of what it submits."""
_BACKGROUND_VALUE, _UNMARKED_VALUE = 254, 253  # out of the way of classes that come later
_LEFTOVER = re.compile(r"(fore|back)ground_scribbles|segment_\d+")  # what Slicer adds by itself


def is_class(name: str) -> bool:
    """The other segments say how much of a scan was looked at."""
    return not (is_background(name) or is_unmarked(name))


def _key(name: str) -> str:
    return segment_key(BACKGROUND if is_background(name) else name)


class Segment(BaseModel):
    name: str = Field(pattern=r"\S")
    idx: int


class LabelParams(BaseModel):
    """What comes with a submitted label."""

    label_info: list[Segment] = []
    model: str | None = None
    """Only the extension sends this, and always does."""

    def names(self, drawn: Collection[int]) -> dict[int, str]:
        """The name of each value of a label map that holds the values `drawn`.

        The extension's `idx` also counts the segments that it leaves out, and the voxels' values do not.
        """
        segments = [segment for segment in self.label_info if segment.idx]
        by_idx = {segment.idx: segment.name for segment in segments}
        by_place = {place: segment.name for place, segment in enumerate(segments, 1)}
        readings = (by_idx, by_place) if self.model is None else (by_place, by_idx)
        return next((names for names in readings if set(drawn) <= names.keys()), readings[0])


@dataclass(frozen=True)
class Legend:
    names: dict[int, str]
    unnamed: frozenset[int] = frozenset()
    """The values that labels hold and nobody has named."""
    reserved: frozenset[int] = frozenset()
    """Values that are no class and must not become one, such as that for "not labelled"."""
    stated: bool = False
    """Whether the user has said what the classes are, so that any other name is a slip."""

    @classmethod
    def of(cls, contents: Contents, given: Sequence[str], model: ClassTable | None) -> Self:
        """From the data set's description and its labels, then the names that the user has `given`, then a `model`."""
        table, described = contents.dataset.classes, contents.listing.names
        jobs = [(case.label, case.grid) for case in contents.cases.values() if case.label]
        labels = [facts for facts in Inspector(contents.root).inspect(jobs, "Reading labels") if "problem" not in facts]
        segments = [dict(facts["segments"]) for facts in labels]
        numbers = number_segments(segments, described)
        spelt = [name for one in segments for name in one.values()]
        names = {numbers[segment_key(name)]: name for name in spelt if is_class(name)}
        names |= {value: name for value, name in described.items() if value}
        bare = (set(facts["values"]) - named.keys() for facts, named in zip(labels, segments, strict=True))
        others = set().union(*bare) - {0, *names}
        unnamed = others & {*table.values, *table.merged} if len(table) > 1 else others
        reserved = (others | {table.not_labelled or 0}) - unnamed
        legend = cls(names, frozenset(unnamed), frozenset(reserved), bool(given or described.keys() - {0}))
        new = [name for name in given if is_class(name) and legend.value_of(name) is None]
        for name, value in zip_longest(new, sorted(unnamed)[: len(new)]):
            legend = legend._with(name, value)
        for name in filterfalse(is_class, [*given, *spelt]):
            legend = legend._with(name, None)
        for value, name in list(zip(model.values, model.names, strict=True))[1:] if model else ():
            legend = legend._with(name, value)
        return legend

    @property
    def offered(self) -> dict[int, str]:
        """The segments that a viewer starts with."""
        names = self.names | {value: name_for(value) for value in self.unnamed}
        return {value: BACKGROUND if is_background(names[value]) else names[value] for value in sorted(names)}

    def value_of(self, name: str) -> int | None:
        """A named class also answers to what its value was called before, as by an earlier model."""
        stand_ins = {name_for(value): value for value in (*self.names, *self.unnamed)}
        return (stand_ins | {_key(own): value for value, own in self.names.items()}).get(_key(name))

    def _with(self, name: str, wanted: int | None) -> Self:
        """With a class of that name, unless there is one; under the `wanted` value, unless that is another's."""
        if self.value_of(name) is not None:
            return self
        value = wanted if is_class(name) else _BACKGROUND_VALUE if is_background(name) else _UNMARKED_VALUE
        taken = {*self.names, *self.reserved, *(() if is_class(name) else self.unnamed)}
        if value is None or value in taken:
            value = next(free for free in count(1) if free not in taken | self.unnamed)
        if name == name_for(value):
            return replace(self, unnamed=self.unnamed | {value})
        return replace(self, names=self.names | {value: printable(name)}, unnamed=self.unnamed - {value})

    def translate(self, sent: Mapping[int, str], drawn: Collection[int]) -> tuple[dict[int, int], dict[int, str]]:
        """For a label that holds the values `drawn` and names those in `sent`: the data set's value for each drawn one,
        and the names to store with it. A label that names nothing is in the data set's values already."""
        if not sent:
            return self._translate_unnamed(drawn)
        if nameless := set(drawn) - sent.keys() - self.reserved:
            raise FewsegError(
                f"It holds the value {min(nameless)}, and names no such segment. Send its label_info too."
            )
        legend, values = self, {value: value for value in drawn}
        for value, name in sorted(sent.items()):
            is_new = self.value_of(name) is None and is_class(name)
            is_closed = self.stated or (self.unnamed and name != name_for(value))
            is_idle = not is_class(name) or (is_new and (is_closed or _LEFTOVER.fullmatch(segment_key(name))))
            if is_idle and value not in drawn:  # an empty class is kept: it says that the scan lacks it
                continue
            if is_new and is_closed:
                raise self._unknown(f"Its segment {name!r}")
            legend = legend._with(name, value)
            values[value] = legend.value_of(name) or 0
        stored = {value: name for value, name in legend.offered.items() if value in values.values()}
        # Names that only stand in for values would keep the user from giving real ones later.
        return values, stored if stored.keys() & legend.names.keys() else {}

    def _translate_unnamed(self, drawn: Collection[int]) -> tuple[dict[int, int], dict[int, str]]:
        if self.stated and (new := set(drawn) - self.offered.keys() - self.reserved):
            raise self._unknown(f"Its value {min(new)}, unless data.not_labelled is set to it,")
        names = {value: name for value, name in self.names.items() if value in drawn or is_class(name)}
        return {value: value for value in drawn}, names

    def _unknown(self, what: str) -> FewsegError:
        return FewsegError(
            f"{what} is none of the classes: {some(self.offered.values(), 20)}. Rename or remove it; "
            "to add or name classes, start `fewseg serve` with all of them in --classes."
        )
