"""The classes that nobody looked for in a scan. A label that lacks a class does not show whether the scan does."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fewseg.errors import unknown
from fewseg.imaging.classes import ClassTable, name_for, segment_key
from fewseg.imaging.data.inspection import Facts
from fewseg.imaging.data.label_checks import values_of
from fewseg.imaging.data.partial.marks import Doubt, Marks
from fewseg.imaging.io.labels import renumbering
from fewseg.imaging.naming import some

# A class whose volume stays within this factor in that many scans is an organ, which is seldom absent.
_STEADY, _ENOUGH = 2.5, 3
_NAMED = 3  # classes in a message

Name = int | str


class Undrawn:
    """Judges one set of labels; what it cannot tell is left in `doubts`."""

    def __init__(self, labels: Mapping[str, Facts], classes: ClassTable, names: Mapping[int, str]) -> None:
        self._labels, self._classes = labels, classes
        self._held = {name: values_of(facts, classes.segments) for name, facts in labels.items()}
        values = set().union(*self._held.values(), names, classes.segments.values()) - {0}
        self._known = {key: {value} for value in values for key in (str(value), segment_key(name_for(value)))}
        self._known |= {key: {value} for key, value in classes.segments.items()}
        self._known |= {segment_key(name): {value} for value, name in names.items() if value}
        for index, name in enumerate(classes.names[1:], 1):
            self._known[segment_key(name)] = {value for value in values if classes.index(value) == index}
        self.doubts: list[Doubt] = []
        self.notes: list[str] = []

    def find(
        self, marks: Mapping[str, Marks], by_case: Mapping[str, Sequence[str]], anywhere: Sequence[Name] | None
    ) -> dict[str, tuple[int, ...]]:
        """The indices for each case. `by_case` holds a manifest's cells, and `anywhere` is `data.undrawn`."""
        found = {}
        lacking = self._values(anywhere or (), "data.undrawn", list(self._labels))
        for name, held in self._held.items():
            stated = self._values(by_case.get(name, ()), f"The manifest's undrawn cell for {name}", [name])
            if drawn := [value for values in stated for value in values & held]:
                message = f"The manifest gives the value {drawn[0]} as undrawn in {name}, but its label holds it."
                self.doubts.append(Doubt([name], f"{message} Correct the cell, or the label."))
            absent = [values for values in (stated if by_case.get(name) else lacking) if not values & held]
            found[name] = tuple(sorted(self._indices(value for values in absent for value in values)))
        if anywhere is None:
            unstated = [name for name in found if name not in by_case]
            self._judge([name for name in unstated if marks[name].marking != "scribbles"], marks)
            # Training grows the background's strokes over all that has none, so a class with no stroke is left open.
            for name in unstated:
                if marks[name].marking == "scribbles" and self._indices(self._held[name]):
                    found[name] = tuple(self._unmentioned(name))
        return found

    def _unmentioned(self, case: str) -> list[int]:
        """The classes that a label neither holds nor lists as an empty segment."""
        listed = (self._classes.segments.get(segment_key(name), 0) for _, name in self._labels[case]["segments"])
        return sorted(set(range(1, len(self._classes))) - self._indices([*self._held[case], *listed]))

    def _values(self, members: Sequence[Name], where: str, cases: list[str]) -> list[set[int]]:
        keys = [segment_key(str(member)) for member in members]
        for key in (key for key in keys if key not in self._known):
            self.doubts.append(Doubt(cases, f"{where}: {unknown('class', key, self._known)}"))
        return [self._known[key] for key in keys if key in self._known]

    def _indices(self, values: Iterable[int]) -> set[int]:
        return {index for index in map(self._classes.index, values) if 0 < index < len(self._classes)}

    def _organs(self, marks: Mapping[str, Marks]) -> set[int]:
        sizes: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for name, facts in self._labels.items():
            changes = renumbering(dict(facts["segments"]), self._classes.segments)
            for value, size in facts["volumes"] if marks[name].marking == "whole" else ():
                sizes[self._classes.index(changes.get(value, value))][name] += size
        spans = {index: list(each.values()) for index, each in sizes.items()}
        return {index for index, each in spans.items() if len(each) >= _ENOUGH and max(each) <= _STEADY * min(each)}

    def _judge(self, cases: list[str], marks: Mapping[str, Marks]) -> None:
        unlisted, unlikely, absent = (defaultdict[int, list[str]](list) for _ in range(3))
        organs = self._organs(marks)
        for name in cases:
            facts, held = self._labels[name], self._indices(self._held[name])
            for index in self._unmentioned(name):
                if facts["segments"]:
                    unlisted[index].append(name)
                elif held and marks[name].marking == "whole":
                    (unlikely if index in organs and facts["volumes"] else absent)[index].append(name)
        causes = "Some labels have no segment for a class", "Some labels lack a class of steady size in the others"
        for cause, found in zip(causes, (unlisted, unlikely), strict=True):
            if found:
                message = (
                    f"{cause}: {self._listed(found)}. If it is absent from those scans, set data.undrawn=[]. If it "
                    f"was not drawn, set {self._setting(found)} (for evaluate, --undrawn), or name it for each scan "
                    "in a manifest's undrawn column."
                )
                self.doubts.append(Doubt([name for names in found.values() for name in names], message))
        if absent:
            self.notes.append(
                f"Taken as absent from the scan: {self._listed(absent)}. If it was not drawn there, "
                f"set {self._setting(absent)} (for evaluate, --undrawn)."
            )

    def _listed(self, found: Mapping[int, list[str]]) -> str:
        each = [f"{self._classes.names[index]} in {some(cases, 3)}" for index, cases in sorted(found.items())]
        return "; ".join(each[:_NAMED]) + (f"; and {len(each) - _NAMED} more" if each[_NAMED:] else "")

    def _setting(self, found: Mapping[int, list[str]]) -> str:
        return f"data.undrawn='{json.dumps([self._classes.values[index] for index in sorted(found)[:_NAMED]])}'"
