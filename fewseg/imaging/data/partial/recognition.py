"""What each label of a set is taken for: whole, a few slices or scribbles."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from statistics import median

from fewseg.imaging.classes import ClassTable, is_background, is_unmarked, members_of, name_for, segment_key
from fewseg.imaging.data.inspection import Facts
from fewseg.imaging.data.label_checks import values_of
from fewseg.imaging.data.layouts.listing import Entry
from fewseg.imaging.data.partial.marks import Doubt, Marking, Marks
from fewseg.imaging.data.partial.slices import Evidence
from fewseg.imaging.data.partial.undrawn import Undrawn
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.data.splits import HELD_OUT
from fewseg.imaging.naming import counted, some

_MOST, _NEARLY_ALL, _ALL_BUT_DABS = 0.5, 0.8, 0.97  # of a label's voxels
_STANDS_OUT = 0.5  # contrast
_LOOKED_AT = 5  # scans
_NAMED = 8  # cases in a note
_BY_SCAN = "A manifest's marking column says it for each scan."
_ADD_BACKGROUND = (
    "Paint some in a segment called 'background'. If one of the values already stands for it, give it that name in a "
    'dataset.json: {"labels": {"background": 1, "liver": 2}}.'
)


def _filling(facts: Facts, value: int) -> tuple[float, str]:
    """The share of a label that `value` fills, if that is large, and the form of the rest."""
    return next(((share, form) for filler, share, form in facts["fillers"] if filler == value), (0, "solid"))


def _marking(facts: Facts, unmarked: int) -> Marking:
    share, form = _filling(facts, unmarked)
    return "slices" if form == "slices" else "scribbles" if share >= _MOST else "regions"


class Recognition:
    """First `labels`, from which to find the classes; then `marks`. What cannot be told is left in `doubts`.

    `entries` hold what a manifest says. `contrast` measures how a case's label stands out in its image.
    """

    def __init__(
        self,
        labels: Mapping[str, Facts],
        names: Mapping[int, str],
        settings: DataSettings,
        entries: Collection[Entry] = (),
        contrast: Callable[[str], float] | None = None,
    ) -> None:
        self._facts, self._names, self._settings, self._contrast = labels, names, settings, contrast
        self._entries = [entry for entry in entries if entry.name in labels]
        self._stated = {entry.name: entry.marking for entry in self._entries if entry.marking}
        self.doubts: list[Doubt] = []
        self.notes: list[str] = []
        self._unmarked = self._find_unmarked()
        self.labels = {name: only_marked(facts, self._unmarked.get(name)) for name, facts in labels.items()}

    def marks(self, classes: ClassTable, training: Collection[str] = ()) -> dict[str, Marks]:
        found = {name: self._by_value(name) for name in self._facts}
        # Only where the rest is drawn on background can that background be what nobody looked at.
        plain = [
            name
            for name, facts in self.labels.items()
            if found[name].marking in ("whole", "regions")
            and found[name].unmarked != facts["ground"]
            and classes.index(facts["ground"]) == 0
        ]
        strokes = self._strokes([name for name in plain if name not in self._stated])
        for name in self._in_slices([name for name in plain if name not in strokes]):
            found[name] = replace(found[name], marking="slices", gaps=True)
        undrawn = Undrawn(self.labels, classes, self._names)
        cells = {entry.name: entry.undrawn for entry in self._entries if entry.undrawn is not None}
        for name, indices in undrawn.find(found, cells, self._settings.undrawn).items():
            found[name] = replace(found[name], undrawn=indices)
        self.doubts += undrawn.doubts
        self.notes += self._described(found, classes) + ([] if self.doubts else undrawn.notes)
        self._require_background(found, classes, [name for name in training if name in found])
        return found

    def _find_unmarked(self) -> dict[str, int]:
        """For each label that has one, the value that means "not labelled", other than `data.not_labelled`."""
        labels = {name: facts for name, facts in self._facts.items() if self._stated.get(name) != "whole"}
        fillers = {value for facts in labels.values() for value, _, _ in facts["fillers"]}
        fillers = {value for value in sorted(fillers - {0, self._settings.not_labelled}) if self._is_unmarked(value)}
        found = {}
        for name, facts in labels.items():
            names = dict(facts["segments"]) or self._names
            held = [value for value in facts["values"] if value != self._settings.not_labelled]
            called = [value for value in held if value and (is_unmarked(names.get(value, "")) or value in fillers)]
            if called:
                found[name] = called[0]
            elif 0 in held and any(value and is_background(names.get(value, "")) for value in held):
                found[name] = 0
            elif self._stated.get(name) == "scribbles" and len(held) == len(facts["values"]):
                found[name] = max(facts["fillers"], key=lambda filler: filler[1], default=[0])[0]
        return found

    def _is_unmarked(self, value: int) -> bool:
        """Whether a value fills the room between strokes or slices that show both background and a class."""
        name, picked = self._names.get(value, ""), {segment_key(str(one)) for one in members_of(self._settings.classes)}
        if is_background(name) or is_unmarked(name) or picked & {str(value), segment_key(name or name_for(value))}:
            return False
        holders = {case: facts for case, facts in self._facts.items() if value in facts["values"]}
        holders = {case: facts for case, facts in holders.items() if self._stated.get(case) != "whole"}
        fills = {case: _filling(facts, value) for case, facts in holders.items()}
        rich = {case: fills[case] for case, facts in holders.items() if 0 in facts["values"] and facts["values"][2:]}
        forms = [form for share, form in rich.values() if share >= _MOST or form == "slices"]
        shaped, most = bool(set(forms) - {"solid"}), max((share for share, _ in rich.values()), default=0)
        is_class = (
            bool(name)
            or any(share < _MOST and form != "slices" for share, form in fills.values())
            or any(value in dict(facts["segments"]) for facts in holders.values())
        )
        if not is_class and ("slices" in forms or most >= (_NEARLY_ALL if shaped else _ALL_BUT_DABS)):
            return True
        if (all if is_class else any)([shaped, most >= _NEARLY_ALL]):
            cases = [case for case, (share, form) in fills.items() if share >= _MOST or form == "slices"]
            message = (
                f"The value {value} fills most of {some(cases)}. If it means 'not labelled', set "
                f"data.not_labelled={value}. If it is a class, list it with the others in data.classes (for "
                "evaluate, --not-labelled or --classes). If it is the background, save the labels with 0 for it."
            )
            self.doubts.append(Doubt(cases, message))
        return False

    def _by_value(self, name: str) -> Marks:
        facts, stated = self._facts[name], self._settings.not_labelled
        if name in self._unmarked:
            return Marks(marking=_marking(facts, self._unmarked[name]), unmarked=self._unmarked[name])
        return Marks(marking=_marking(facts, stated)) if stated is not None and stated in facts["values"] else Marks()

    def _strokes(self, cases: list[str]) -> list[str]:
        """Those that seem strokes on a background that nobody drew. Only the image tells them from vessels."""
        if self._settings.sparse is not None:
            return []
        fills = {name: _filling(self._facts[name], self._facts[name]["ground"]) for name in cases}
        thin = [name for name, (share, form) in fills.items() if form == "strokes" and share >= _NEARLY_ALL]
        sliced = {name for name in cases if self._facts[name]["evidence"] == Evidence.SURE}
        if sliced.difference(thin):  # then the thin ones among them only cut a structure lengthwise
            thin = [name for name in thin if name not in sliced]
        if not thin:
            return []
        if self._contrast and median(map(self._contrast, thin[:: -(-len(thin) // _LOOKED_AT)])) < _STANDS_OUT:
            message = (
                f"The labels of {some(thin)} look like scribbles, but have no stroke on the background. "
                f"{_ADD_BACKGROUND} If they are thin structures, set data.sparse=false, or true if they were drawn on "
                f"only a few slices. {_BY_SCAN}"
            )
            self.doubts.append(Doubt(thin, message))
            return thin
        if whole := [name for name in thin if not self._facts[name]["evidence"]]:
            self.notes.append(f"Taken for thin structures, not for scribbles with no background: {some(whole)}.")
        return []

    def _in_slices(self, cases: list[str]) -> list[str]:
        cases = [name for name in cases if self._facts[name]["has_gaps"]]
        stated = [name for name in cases if self._stated.get(name) == "slices"]
        evidence = {name: self._facts[name]["evidence"] for name in cases if name not in self._stated}
        sure = [name for name, level in evidence.items() if level == Evidence.SURE]
        if self._settings.sparse:
            return stated + self._all_in_slices(evidence)
        if self._settings.sparse is False:
            if sure:
                self.notes.append(f"{some(sure)} seem to be drawn on a few slices, but data.sparse=false says whole.")
            return stated
        least = Evidence.FAINT if sure or stated else Evidence.DOUBTFUL
        unsure = [name for name, level in evidence.items() if least <= level < Evidence.SURE]
        if len(unsure) > len(sure) + len(stated):
            message = (
                f"The labels of {some(unsure)} lie on very few slices. If only those slices were drawn, set "
                "data.sparse=true; if the structures are that thin, data.sparse=false (for evaluate, --sparse or "
                f"--no-sparse). {_BY_SCAN}"
            )
            self.doubts.append(Doubt(unsure, message))
            return stated + sure
        return stated + sure + unsure

    def _all_in_slices(self, evidence: Mapping[str, int]) -> list[str]:
        """A data set may train on slices and keep whole labels to score on."""
        solid = [name for name, level in evidence.items() if not level and self._facts[name]["values"][1:]]
        held_out = {entry.name for entry in self._entries if entry.split in HELD_OUT}
        if held_out.issuperset(solid) and any(evidence[name] for name in evidence.keys() - held_out):
            return [name for name in evidence if evidence[name] or name not in held_out]
        if solid:
            self.notes.append(f"{some(solid)} look whole, but with data.sparse=true their blank slices do not count.")
        return list(evidence)

    def _require_background(self, found: Mapping[str, Marks], classes: ClassTable, training: list[str]) -> None:
        def has_background(name: str) -> bool:
            held = values_of(self._facts[name], classes.segments, without=found[name].unmarked)
            return found[name].marking != "scribbles" or any(classes.index(value) == 0 for value in held)

        if training and not any(map(has_background, training)):
            message = f"No training label has a stroke on the background ({some(training)}). {_ADD_BACKGROUND}"
            self.doubts.append(Doubt([], message))

    def _described(self, found: Mapping[str, Marks], classes: ClassTable) -> list[str]:
        kinds = defaultdict(list)
        for name, marks in found.items():
            value = classes.not_labelled if marks.unmarked is None else marks.unmarked
            blank = "blank slices are" if marks.gaps else f"the value {value} is"
            if marks.marking != "whole":
                kinds[f"Taken for {marks.marking}, in which {blank} not labelled"].append(name)
            if marks.undrawn:
                kinds[f"Taken as drawn without {some(classes.names[index] for index in marks.undrawn)}"].append(name)
        return [f"{kind}: {counted(len(names), 'label')} ({some(names, _NAMED)})." for kind, names in kinds.items()]


def only_marked(facts: Facts, unmarked: int | None) -> Facts:
    """The facts of a label as they bear on its classes, which its `unmarked` value is not among."""
    if unmarked is None:
        return facts
    values = sorted({0, *facts["values"]} - {unmarked or None})
    segments = [(value, name) for value, name in facts["segments"] if value != unmarked]
    return facts | {"values": values, "segments": segments, "rim": (0, 1), "places": []}
