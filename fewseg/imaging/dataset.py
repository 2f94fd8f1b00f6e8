"""A data set: its cases, classes and split, and everything that is wrong with it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import Field, field_validator

from fewseg.errors import FewsegError
from fewseg.imaging.classes import Choice, ClassTable, build_table, number_segments, segment_key
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.inspection import Facts, Inspector, digest_of
from fewseg.imaging.labels import class_indices, read_label, renumbering
from fewseg.imaging.layouts import Entry, Listing, list_cases
from fewseg.imaging.naming import counted, some
from fewseg.imaging.patients import find_patients
from fewseg.imaging.reading import Source, is_picture, read_scan
from fewseg.imaging.splits import split_patients
from fewseg.settings import Settings


class DataSettings(Settings):
    labelled: int | None = Field(None, ge=1)
    """Train on the labels of this many patients, and never read the other training labels. Default: all."""
    validation: float | None = Field(None, ge=0)
    """Patients held out for validation, unless the data set lists them: a count, or a share below 1."""
    test: float | None = Field(None, ge=0)
    """Patients held out for testing, unless the data set lists them: a count, or a share below 1."""
    split_seed: int = 0
    """Decides who is held out and who is labelled first; the training seed does not."""
    patient_pattern: str | None = None
    """A regular expression that finds the patient in a case's name, such as `^(\\d+)_`."""
    classes: Choice | None = None
    """The classes to learn, by value or name: `[1, 3]` picks two, and `{hips: [2, 3]}` merges and names."""
    not_labelled: int | None = None
    """The label value of voxels that nobody has judged. They count in no loss and no score."""
    sparse: bool = False
    """Take slices with no label at all as not labelled, instead of as background."""
    channels: int | None = Field(None, ge=1)
    """Read the fourth axis of 4D images as this many channels."""

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern


@dataclass(frozen=True)
class Case:
    name: str
    patient: str
    grid: Grid
    channels: int
    modality: str | None
    low: float
    high: float
    digest: str
    image: Source
    label: Source | None = None
    label_digest: str | None = None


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

    def _parts(self) -> dict[str, tuple[Case, ...]]:
        return {part: getattr(self, part) for part in ("labelled", "unlabelled", "validation", "test")}

    def split(self) -> dict[str, list[str]]:
        return {part: [case.name for case in cases] for part, cases in self._parts().items()}

    @property
    def labelled_patients(self) -> int:
        return len({case.patient for case in self.labelled})

    @property
    def fingerprint(self) -> str:
        """A hash of all that a run sees: images, visible labels, split and classes."""
        parts = {part: [(case.digest, case.label_digest) for case in cases] for part, cases in self._parts().items()}
        return digest_of(parts, self.classes.model_dump(exclude={"names"}))

    @property
    def cohort(self) -> str:
        """A hash that runs share if their scores can be ranked together, however many labels they trained on."""
        images = sorted({case.digest for cases in self._parts().values() for case in cases})
        scored = [sorted((case.digest, case.label_digest) for case in cases) for cases in (self.validation, self.test)]
        return digest_of(images, scored, self.classes.model_dump(exclude={"names"}))

    @property
    def basis(self) -> str:
        patients = {case.patient for case in self.validation}
        cases = f"{counted(len(self.validation), 'case')} of {counted(len(patients), 'patient')}"
        if self.held_out:
            return f"Validation scores rest on {cases} held out from training."
        return f"No patient is held out: validation scores rest on the training data ({cases}) and overstate accuracy."

    def require_sound(self) -> None:
        if self.problems:
            lines = "".join(f"\n- {problem}" for problem in self.problems)
            raise FewsegError(f"{self.path} has {counted(len(self.problems), 'problem')}:{lines}")


def read_case(case: Case, classes: ClassTable) -> tuple[Scan, np.ndarray | None]:
    """The image and, if the case has a visible label, its class indices on the same grid."""
    scan = read_scan(case.image)
    return scan, None if case.label is None else class_indices(read_label(case.label, scan.grid), classes)


def class_table(
    labels: Sequence[Facts], names: Mapping[int, str], settings: DataSettings, notes: list[str]
) -> tuple[ClassTable, list[set[int]]]:
    """The classes of some label maps, and the values of each map once named segments share their numbers."""
    numbers = number_segments(dict(facts["segments"]) for facts in labels)
    names = {numbers[segment_key(name)]: name for facts in labels for _, name in facts["segments"]} | dict(names)
    changes = [renumbering(dict(facts["segments"]), numbers) for facts in labels]
    if any(changes):
        notes.append("The files number their segments differently, so segments are matched by name.")
    held = [{new.get(value, value) for value in facts["values"]} for facts, new in zip(labels, changes, strict=True)]
    found = set().union(*held) - {0, settings.not_labelled}
    choice = settings.classes
    if not choice and 255 in found and 255 not in names:
        if found == {255}:
            notes.append("The masks are binary, 0 and 255; predictions will be too.")
        elif found == {1, 255} and not any({1, 255} <= values for values in held):
            choice = {names.get(1, "class 1"): [1, 255]}
            notes.append("Some binary masks use 1 and others 255. They are one class, written as 1.")
        else:
            notes.append("The value 255 is taken as a class. If it means 'not labelled', set data.not_labelled=255.")
    return build_table(found, names, choice, settings.not_labelled, sparse=settings.sparse, segments=numbers), held


def _read_images(listing: Listing, settings: DataSettings, inspector: Inspector) -> list[tuple[Entry, Facts]]:
    """The cases whose image can be read, all with one number of channels."""
    channels = settings.channels or listing.channels
    sources = [replace(entry.image, channels=channels, modality=listing.modality) for entry in listing.cases]
    inspected = inspector.inspect([(source, None) for source in sources], "Reading images")
    counts = Counter(facts["channels"] for facts in inspected if "problem" not in facts)
    usual = (
        3
        if counts.keys() == {1, 3} and all(map(is_picture, sources))
        else max(counts, key=counts.__getitem__, default=1)
    )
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
        found.append((replace(entry, image=replace(source, channels=usual), label=label), facts | {"channels": usual}))
    return found


def _check_labels(
    labels: Mapping[Case, Facts], training: set[Case], listing: Listing, settings: DataSettings, notes: list[str]
) -> ClassTable:
    problems = listing.problems
    try:
        classes, held = class_table(list(labels.values()), listing.names, settings, notes)
    except FewsegError as error:
        problems.append(str(error))
        return build_table((), {})
    present = {case: set(map(classes.index, values)) for case, values in zip(labels, held, strict=True)}
    if labels and len(classes) == 1:
        problems.append("The labels hold nothing but background. Check that they were exported with their contents.")
    elif blank := [case.name for case, indices in present.items() if indices == {0}]:
        notes.append(f"These labels are all background: {some(blank)}. If they are placeholders, remove them.")
    if training <= labels.keys():  # an unreadable label may hold the class
        for index in sorted(set(range(1, len(classes))).difference(*(present[case] for case in training))):
            problems.append(
                f"Class {classes.values[index]} ({classes.names[index]}) is absent from the training labels; it is "
                f"only in {some(case.name for case in labels if index in present[case])}. Label it in a "
                "training case, try another data.split_seed, or leave it out with data.classes."
            )
    renumbered = any(renumbering(dict(facts["segments"]), classes.segments) for facts in labels.values())
    if renumbered and (bare := [case.name for case, facts in labels.items() if not facts["segments"]]):
        problems.append(f"Segments are matched by name here, and {some(bare)} have no names. Save them as .seg.nrrd.")
    return classes


def open_dataset(path: Path | str, settings: DataSettings | None = None) -> Dataset:
    """Find, inspect and split the cases at `path`. Faults in them are gathered in `problems`, not raised."""
    path, settings = Path(path).expanduser().absolute(), settings or DataSettings()
    listing, inspector = list_cases(path), Inspector(path.resolve())
    if settings.not_labelled is None:
        settings = settings.model_copy(update={"not_labelled": listing.not_labelled})
    problems, notes = listing.problems, listing.notes
    found = _read_images(listing, settings, inspector)
    patients = find_patients(found, settings.patient_pattern, problems, notes)
    rows = [(entry, facts, patient) for (entry, facts), patient in zip(found, patients, strict=True)]
    if repaired := [entry.name for entry, facts in found if facts["repaired"]]:
        notes.append(f"NaN or infinite voxels in {some(repaired)} are read as the image's lowest value.")
    if twice := [name for name, count in Counter(entry.name for entry, _ in found).items() if count > 1]:
        problems.append(f"Listed more than once: {some(twice)}. List each case once.")

    candidates = list(dict.fromkeys(patient for entry, _, patient in rows if entry.label))
    if not listing.ordered:
        candidates.sort(key=lambda patient: digest_of(settings.split_seed, patient))
    given = {patient: entry.split for entry, _, patient in rows if entry.split and entry.split != "unlabelled"}
    wanted = min(settings.labelled, len(candidates)) if settings.labelled and problems else settings.labelled
    split = split_patients(candidates, given, wanted if candidates else None, settings.validation, settings.test)
    notes += [split.note] if split.note else []
    if not split.labelled:
        problems.append(
            f"No training case in {path} has a label. Give at least one image a label map of the same name."
        )

    roles = {patient: part for patient, part in given.items() if part != "train"}
    roles |= {patient: part for part in ("labelled", "validation", "test") for patient in getattr(split, part)}
    cases: list[tuple[str, Case]] = []
    for entry, facts, patient in rows:
        about = {key: facts[key] for key in ("channels", "modality", "low", "high")}
        digest = digest_of(facts["voxels"], facts["grid"], facts["channels"])
        case = Case(entry.name, patient, Grid(**facts["grid"]), **about, digest=digest, image=entry.image)
        role = roles.get(patient, "unlabelled")
        if entry.label and role != "unlabelled":
            cases.append((role, replace(case, label=entry.label)))
        else:
            cases.append(("unlabelled" if role in ("labelled", "unlabelled") else "unused", case))
    if unused := [case.name for role, case in cases if role == "unused"]:
        notes.append(f"Not used, as they have no label and their patients are held out: {some(unused)}.")

    visible = [case for _, case in cases if case.label]
    inspected = inspector.inspect([(case.label, case.grid) for case in visible if case.label], "Reading labels")
    problems += [facts["problem"] for facts in inspected if "problem" in facts]
    labels = {case: facts for case, facts in zip(visible, inspected, strict=True) if "problem" not in facts}
    classes = _check_labels(labels, {case for role, case in cases if role == "labelled"}, listing, settings, notes)

    def part(name: str) -> tuple[Case, ...]:
        return tuple(
            replace(case, label_digest=labels.get(case, {}).get("digest")) for role, case in cases if role == name
        )

    with_label = sum(entry.label is not None for entry, _ in found)
    return Dataset(
        path,
        listing.layout,
        labelled=part("labelled"),
        unlabelled=part("unlabelled"),
        validation=part("validation" if split.validation else "labelled"),
        test=part("test"),
        classes=classes,
        held_out=bool(split.validation),
        label_files=(with_label, len(found) - with_label),
        problems=problems,
        notes=notes,
    )
