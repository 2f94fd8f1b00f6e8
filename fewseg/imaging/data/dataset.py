"""A data set: its cases, classes and split, and everything that is wrong with it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable, build_table
from fewseg.imaging.data.folds import with_fold
from fewseg.imaging.data.inspection import Facts, Inspector, digest_of, label_digest, voxel_digest
from fewseg.imaging.data.label_checks import check_labels
from fewseg.imaging.data.layouts import list_cases
from fewseg.imaging.data.layouts.listing import Entry, Listing
from fewseg.imaging.data.layouts.structure_sets import choosing_rois
from fewseg.imaging.data.own_output import OwnOutput
from fewseg.imaging.data.partial.marks import Doubt, Marks, marked_indices
from fewseg.imaging.data.partial.recognition import Recognition
from fewseg.imaging.data.partial.strokes import contrast
from fewseg.imaging.data.patients import find_patients
from fewseg.imaging.data.profile import Profile, odd_ones
from fewseg.imaging.data.roles import RoleBook, Row, assign_roles
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.data.splits import HELD_OUT
from fewseg.imaging.data.traits import Traits
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.io.sources import Source, is_picture, stamp_of
from fewseg.imaging.naming import counted, some

PARTS = ("labelled", "unlabelled", "validation", "test")
Names = Mapping[str, Sequence[str]]
"""The cases of each part."""
_EXPLAINED = 10
_ONLY_MARKS = " Their labels are partial, so only marked voxels count. For a scan's Dice, hold out whole labels."
Found = list[tuple[Entry, Facts]]


@dataclass(frozen=True)
class Case(Marks):
    name: str
    patient: str
    grid: Grid
    channels: int
    modality: str | None
    low: float
    high: float
    digest: str
    voxels: str
    """Unlike `digest`, the same in any format and with any geometry."""
    traits: Traits = field(compare=False, repr=False)
    image: Source
    label: Source | None = None
    label_digest: str | None = None
    label_voxels: str | None = None
    stamps: tuple[str, ...] = field(default=(), compare=False)
    """Of the image and label files, when the digests were taken."""

    @property
    def label_key(self) -> str | None:
        """With the class table, this decides what the label says. It is `label_digest` unless the case adds to that."""
        added = self.unmarked, self.gaps, self.undrawn
        return self.label_digest if added == (None, False, ()) else digest_of(self.label_digest, added)


@dataclass(frozen=True)
class Dataset:
    path: Path
    layout: str
    labelled: tuple[Case, ...]
    unlabelled: tuple[Case, ...]
    validation: tuple[Case, ...]
    test: tuple[Case, ...]
    classes: ClassTable
    held_out: bool
    """False if there are too few labels to spare any, so that `validation` is `labelled`."""
    label_files: tuple[int, int]
    """How many cases have a label and how many have none, whatever the split hides."""
    problems: list[str]
    notes: list[str]
    model_labelled: tuple[str, ...] = ()
    """The cases whose label is fewseg's unedited output, and does not count."""
    draws_hold_out: bool = False
    """Whether fewseg chose any of the held-out patients, as it does for folds."""
    doubts: tuple[Doubt, ...] = ()
    """Those of the `problems` that leave open what some labels mean."""

    def parts(self) -> dict[str, tuple[Case, ...]]:
        return {part: getattr(self, part) for part in PARTS}

    def split(self) -> dict[str, list[str]]:
        return {part: [case.name for case in cases] for part, cases in self.parts().items()}

    @property
    def labelled_patients(self) -> int:
        return len({case.patient for case in self.labelled})

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a run sees: images, visible labels, split and classes."""
        parts = {part: [(case.digest, case.label_key) for case in cases] for part, cases in self.parts().items()}
        return digest_of(parts, self.classes.model_dump(exclude={"names"}))

    @property
    def cohort(self) -> str:
        """A hash that runs share if their scores can be ranked together, however many labels they trained on."""
        images = sorted({case.digest for cases in self.parts().values() for case in cases})
        scored = [sorted((case.digest, case.label_key) for case in cases) for cases in (self.validation, self.test)]
        return digest_of(images, scored, self.classes.model_dump(exclude={"names"}))

    @property
    def profile(self) -> Profile:
        """What the training scans are like."""
        return Profile.of([case.traits for case in (*self.labelled, *self.unlabelled)])

    @property
    def validated(self) -> tuple[Case, ...]:
        """The validation cases that the scores are of: those with unmarked voxels only if there are no others."""
        return tuple(case for case in self.validation if case.marking == "whole") or self.validation

    @property
    def validates_on_marks(self) -> bool:
        return any(case.marking != "whole" for case in self.validated)

    @property
    def basis(self) -> str:
        patients = {case.patient for case in self.validated}
        cases = f"{counted(len(self.validated), 'case')} of {counted(len(patients), 'patient')}"
        text = f"No patient is held out: validation scores rest on the training data ({cases}) and overstate accuracy."
        if self.held_out:
            text = f"Validation scores rest on {cases} held out from training."
        return text + _ONLY_MARKS * self.validates_on_marks

    def require_sound(self) -> None:
        if self.problems:
            lines = "".join(f"\n- {problem}" for problem in self.problems)
            raise FewsegError(f"{self.path} has {counted(len(self.problems), 'problem')}:{lines}")


Parts = dict[str, list[Case]]


def read_case(case: Case, classes: ClassTable) -> tuple[Scan, np.ndarray | None]:
    """The image and, if the case has a visible label, its class indices on the same grid."""
    scan = read_scan(case.image)
    label = case.label and read_label(case.label, scan.grid)
    # What is made of a case is cached under its digests, so it must be what they were taken of.
    if case.stamps != tuple(stamp_of(source) for source in (case.image, case.label) if source):
        forms = scan.array, scan.array[:1]  # a grey picture among coloured ones is hashed as one channel
        images = (digest_of(voxel_digest(array, scan.grid), scan.grid.as_dict(), case.channels) for array in forms)
        if case.digest not in images or (label and label_digest(label) != case.label_digest):
            raise FewsegError(f"The files of {case.name} have changed since the data set was checked. Start again.")
    return scan, marked_indices(label, classes, case) if label else None


def _read_images(listing: Listing, settings: DataSettings, inspector: Inspector) -> Found:
    """The cases whose image can be read, all with one number of channels."""
    channels = settings.channels or listing.channels
    sources = [replace(entry.image, channels=channels, modality=listing.modality) for entry in listing.cases]
    inspected = inspector.inspect([(source, None) for source in sources], "Reading images")
    counts = Counter(facts["channels"] for facts in inspected if "problem" not in facts)
    some_grey = counts.keys() == {1, 3} and all(map(is_picture, sources))
    usual = 3 if some_grey else max(counts, key=counts.__getitem__, default=1)
    found = []
    for entry, source, facts in zip(listing.cases, sources, inspected, strict=True):
        if "problem" in facts:
            listing.problems.append(facts["problem"])
            continue
        if facts["channels"] != usual and not (is_picture(source) and (facts["channels"], usual) == (1, 3)):
            listing.problems.append(
                f"{source} has {counted(facts['channels'], 'channel')} and most cases have {usual}. "
                "Give every case the same channels."
            )
        absent = entry.label == entry.image and not facts["holds_label"]
        label = None if absent or entry.split == "unlabelled" else entry.label
        if label and facts["turned"]:
            listing.problems.append(
                f"{source} has an EXIF rotation, which some programs apply and others do not, so its mask may lie "
                "either way. Save it without the tag, the way round that its mask is."
            )
        copies = usual if facts["channels"] == 1 else 1  # grey among coloured pictures
        traits = facts["traits"] | {key: facts["traits"][key] * copies for key in ("scales", "quantiles")}
        entry = replace(entry, image=replace(source, channels=usual), label=label)
        found.append((entry, facts | {"channels": usual, "traits": traits}))
    return found


def _grid(facts: Facts) -> Grid:
    return Grid(**facts["grid"]).or_else(facts["other"])


def _case(entry: Entry, facts: Facts, patient: str) -> Case:
    about = {key: facts[key] for key in ("channels", "modality", "low", "high", "voxels", "traits")}
    digest = digest_of(facts["voxels"], facts["grid"], facts["channels"])
    return Case(entry.name, patient, _grid(facts), **about, digest=digest, image=entry.image, stamps=(facts["stamp"],))


def _model_labelled(found: Found, inspector: Inspector) -> list[str]:
    """The cases whose label a model made, and nobody has edited."""
    own = OwnOutput()
    labelled = [(entry.name, replace(entry.label, rois=None), facts) for entry, facts in found if entry.label]
    suspects = [(name, label, facts) for name, label, facts in labelled if own.may_be(label, facts["voxels"])]
    inspected = inspector.inspect([(label, _grid(facts)) for _, label, facts in suspects], "Reading labels")
    return [
        name
        for (name, label, facts), about in zip(suspects, inspected, strict=True)
        if "problem" not in about and own.made(label, about["voxels"], scan=facts["voxels"])
    ]


def _check_images(found: Found, listing: Listing) -> None:
    notes = listing.notes
    if repaired := [entry.name for entry, facts in found if facts["repaired"]]:
        notes.append(f"NaN or infinite voxels in {some(repaired)} are read as the image's lowest value.")
    if 0 < len(bare := [entry.name for entry, facts in found if not facts["traits"]["steps"]]) < len(found):
        notes.append(f"No spacing is known for {some(bare)}, so the plan uses none. See that cases.csv lists them.")
    if twice := [name for name, count in Counter(entry.name for entry, _ in found).items() if count > 1]:
        listing.problems.append(f"Listed more than once: {some(twice)}. List each case once.")


def _parts_by_role(rows: Sequence[Row], roles: Mapping[str, str], listing: Listing) -> Parts:
    parts: Parts = {part: [] for part in PARTS}
    unused = []
    for entry, facts, patient in rows:
        case, role = _case(entry, facts, patient), roles.get(patient, "unlabelled")
        if entry.label and role != "unlabelled":
            parts[role].append(replace(case, label=entry.label))
        elif role in ("labelled", "unlabelled"):
            parts["unlabelled"].append(case)
        else:
            unused.append(case.name)
    if unused:
        listing.notes.append(f"Not used, as they have no label and their patients are held out: {some(unused)}.")
    return parts


def _parts_as_saved(rows: Sequence[Row], split: Names, listing: Listing) -> Parts:
    cases = {entry.name: replace(_case(entry, facts, patient), label=entry.label) for entry, facts, patient in rows}
    parts = {part: [cases[name] for name in split.get(part, ()) if name in cases] for part in PARTS}
    parts["unlabelled"] = [replace(case, label=None) for case in parts["unlabelled"]]
    if parts["validation"] == parts["labelled"]:
        parts["validation"] = []
    trained = {case.patient for case in (*parts["labelled"], *parts["unlabelled"])}
    if leaks := [case.name for part in HELD_OUT for case in parts[part] if case.patient in trained]:
        listing.notes.append(f"The run's split also trains on the patients of {some(leaks)}, so their scores flatter.")
    lost = [name for names in split.values() for name in names if name not in cases]
    if lost := lost + [case.name for part in ("labelled", *HELD_OUT) for case in parts[part] if not case.label]:
        listing.problems.append(f"The run began with {some(dict.fromkeys(lost))}. Restore their scans and labels.")
    return parts


def _without_odd_ones(parts: Parts, listing: Listing) -> Parts:
    """An odd scan that has a label stops training: to drop it would waste a label, or change who is scored."""
    cases = [case for part in parts.values() for case in part]
    odd = {cases[index]: cause for index, cause in odd_ones([case.traits for case in cases]).items()}
    for case, cause in odd.items():
        if case.label:
            listing.problems.append(
                f"{case.name} is unlike the rest. {cause} To use it as it is, set data.keep_odd=true."
            )
    if bare := [case for case in odd if not case.label]:
        listing.notes += [f"{case.name} is unlike the rest, and is not used. {odd[case]}" for case in bare[:_EXPLAINED]]
        if others := [case.name for case in bare[_EXPLAINED:]]:
            listing.notes.append(f"Also unlike the rest, and not used: {some(others, len(others))}.")
    return {part: [case for case in members if case not in odd] for part, members in parts.items()}


def _read_labels(parts: Parts, listing: Listing, inspector: Inspector) -> tuple[Parts, dict[str, Facts]]:
    """The cases with the digests of their visible labels, and the facts of each label that can be read."""
    visible = [(case, case.label) for part in parts.values() for case in part if case.label]
    inspected = inspector.inspect([(label, case.grid) for case, label in visible], "Reading labels")
    read, labels = {}, {}
    for (case, _), facts in zip(visible, inspected, strict=True):
        stamps = *case.stamps, facts["stamp"]
        read[case] = replace(case, label_digest=facts.get("digest"), label_voxels=facts.get("voxels"), stamps=stamps)
        if "problem" in facts:
            listing.problems.append(facts["problem"])
        else:
            labels[case.name] = facts
    ordered = {entry.name: labels[entry.name] for entry in listing.cases if entry.name in labels}
    return {part: [read.get(case, case) for case in members] for part, members in parts.items()}, ordered


def _interpret(
    labels: Mapping[str, Facts],
    images: Mapping[str, Source],
    training: Sequence[str],
    listing: Listing,
    settings: DataSettings,
    begun: bool = False,
) -> tuple[ClassTable, dict[str, Marks], list[Doubt]]:
    """The classes, what each label leaves open, and the doubts. A run that has `begun` is past asking."""
    sources = {entry.name: entry.label for entry in listing.cases if entry.label}

    def contrast_of(name: str) -> float:
        scan = read_scan(images[name])
        return contrast(scan.array, read_label(sources[name], scan.grid))

    recognition = Recognition(labels, listing.names, settings, listing.cases, contrast_of)
    classes, marks = build_table((), {}), {}
    if begun or not recognition.doubts:  # or the classes are in doubt too
        classes = check_labels(recognition.labels, training, listing, settings)
    if len(classes) > 1:
        marks = recognition.marks(classes, training)
    listing.notes += recognition.notes
    doubts = [] if begun else recognition.doubts
    listing.problems += [doubt.message for doubt in doubts]
    return classes, marks, doubts


def _partly_labelled(rows: Sequence[Row], listing: Listing, settings: DataSettings, inspector: Inspector) -> set[str]:
    """The patients of `rows` who have a label that is partial, or may be."""
    jobs = {entry.name: (entry.label, _grid(facts)) for entry, facts, _ in rows if entry.label}
    inspected = zip(jobs, inspector.inspect(list(jobs.values()), "Reading labels"), strict=True)
    labels = {name: facts for name, facts in inspected if "problem" not in facts}
    images, aside = {entry.name: entry.image for entry, _, _ in rows}, replace(listing, problems=[], notes=[])
    _, marks, doubts = _interpret(labels, images, (), aside, settings)
    names = {name for name in marks if marks[name].partial}.union(*(doubt.cases for doubt in doubts))
    return {patient for entry, _, patient in rows if entry.name in names}


def open_dataset(
    path: Path | str,
    settings: DataSettings | None = None,
    *,
    split: Names | None = None,
    learnt: Collection[str] = (),
    place: str | None = None,
    needs_labels: bool = True,
) -> Dataset:
    """Find, inspect and split the cases at `path`. Faults in them are gathered in `problems`, not raised.

    With the `split` that a run saved, exactly those cases take those parts. Otherwise nobody is held out who has a
    scan among `learnt`. If `path` is only a copy, `place` names the data set itself. Unless it `needs_labels`,
    a mere folder of scans will do.
    """
    path, settings = Path(path).expanduser().absolute(), settings or DataSettings()
    listing, inspector = choosing_rois(list_cases(path, needs_labels), settings.classes), Inspector(path.resolve())
    if settings.not_labelled is None:
        settings = settings.model_copy(update={"not_labelled": listing.not_labelled})
    if split is not None:
        named = {name for names in split.values() for name in names}
        listing = replace(listing, cases=[entry for entry in listing.cases if entry.name in named], problems=[])
    found = _read_images(listing, settings, inspector)
    if made := dict.fromkeys(_model_labelled(found, inspector) if split is None else ()):
        found = [(replace(entry, label=None) if entry.name in made else entry, facts) for entry, facts in found]
        listing.notes.append(
            f"The labels of {some(made)} are fewseg's own predictions, unedited, so those scans count as unlabelled. "
            "Correct a prediction to make it a label."
        )
    # A saved split is past mending, so what leaks in it is only noted.
    patients = find_patients(found, settings.patient_pattern, listing.problems if split is None else [], listing.notes)
    rows = [(entry, facts, patient) for (entry, facts), patient in zip(found, patients, strict=True)]
    _check_images(found, listing)

    book, roles = RoleBook(place if place and "://" in place else str(path.resolve()), rows, settings), None
    if split is None:
        partly = partial(_partly_labelled, listing=listing, settings=settings, inspector=inspector)
        roles = assign_roles(rows, listing, settings, book.earlier(), learnt, partly)
        parts = _parts_by_role(rows, roles.parts, listing)
        if needs_labels and not parts["labelled"]:
            listing.problems.append(
                "No training case has a label. Give at least one image a label map of the same name; "
                "`fewseg suggest` names the scans to start with."
            )
        parts = parts if settings.keep_odd else _without_odd_ones(parts, listing)
        parts = with_fold(parts, settings, listing.problems)
    else:
        parts = _parts_as_saved(rows, split, listing)
    parts, labels = _read_labels(parts, listing, inspector)
    images = {case.name: case.image for cases in parts.values() for case in cases}
    training = [case.name for case in parts["labelled"]]
    classes, marks, doubts = _interpret(labels, images, training, listing, settings, begun=split is not None)
    for cases in parts.values():
        cases[:] = [replace(case, **vars(marks.get(case.name, Marks()))) for case in cases]
    if roles and not listing.problems:  # until then, no run can have used them
        book.keep(roles.lasting)

    with_label = sum(entry.label is not None for entry, _ in found)
    return Dataset(
        path,
        listing.layout,
        labelled=tuple(parts["labelled"]),
        unlabelled=tuple(parts["unlabelled"]),
        validation=tuple(parts["validation"] or parts["labelled"]),
        test=tuple(parts["test"]),
        classes=classes,
        held_out=bool(parts["validation"]),
        label_files=(with_label, len(found) - with_label),
        problems=listing.problems,
        notes=listing.notes,
        model_labelled=tuple(made),
        draws_hold_out=bool(roles and roles.draws_hold_out),
        doubts=tuple(doubts),
    )
