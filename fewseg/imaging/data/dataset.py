"""A data set: its cases, classes and split, and everything that is wrong with it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.data.inspection import Facts, Inspector, digest_of, label_digest, voxel_digest
from fewseg.imaging.data.label_checks import check_labels
from fewseg.imaging.data.layouts import list_cases
from fewseg.imaging.data.layouts.listing import Entry, Listing
from fewseg.imaging.data.patients import find_patients
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.data.splits import split_patients
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.io.labels import class_indices, read_label
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.io.sources import Source, is_picture, stamp_of
from fewseg.imaging.naming import counted, some

PARTS = ("labelled", "unlabelled", "validation", "test")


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
    stamps: tuple[str, ...] = field(default=(), compare=False)
    """Of the image and label files, when the digests were taken."""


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
        parts = {part: [(case.digest, case.label_digest) for case in cases] for part, cases in self.parts().items()}
        return digest_of(parts, self.classes.model_dump(exclude={"names"}))

    @property
    def cohort(self) -> str:
        """A hash that runs share if their scores can be ranked together, however many labels they trained on."""
        images = sorted({case.digest for cases in self.parts().values() for case in cases})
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
    label = case.label and read_label(case.label, scan.grid)
    # What is made of a case is cached under its digests, so it must be what they were taken of.
    if case.stamps != tuple(stamp_of(source) for source in (case.image, case.label) if source):
        forms = scan.array, scan.array[:1]  # a grey picture among coloured ones is hashed as one channel
        images = (digest_of(voxel_digest(array, scan.grid), scan.grid.as_dict(), case.channels) for array in forms)
        if case.digest not in images or (label and label_digest(label) != case.label_digest):
            raise FewsegError(f"The files of {case.name} have changed since the data set was checked. Start again.")
    return scan, class_indices(label, classes) if label else None


def _read_images(listing: Listing, settings: DataSettings, inspector: Inspector) -> list[tuple[Entry, Facts]]:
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
        found.append((replace(entry, image=replace(source, channels=usual), label=label), facts | {"channels": usual}))
    return found


def _roles(rows: list[tuple[Entry, str]], listing: Listing, settings: DataSettings) -> dict[str, str]:
    """The part of each patient, given as (case, patient), who is labelled or held out."""
    candidates = list(dict.fromkeys(patient for entry, patient in rows if entry.label))
    if not listing.ordered:
        candidates.sort(key=lambda patient: digest_of(settings.split_seed, patient))
    given = {patient: entry.split for entry, patient in rows if entry.split and entry.split != "unlabelled"}
    # Asking for more patients than there are is no mistake of its own if some could not be read.
    wanted = min(settings.labelled, len(candidates)) if settings.labelled and listing.problems else settings.labelled
    split = split_patients(candidates, given, wanted if candidates else None, settings.validation, settings.test)
    listing.notes += [split.note] if split.note else []
    roles = {patient: part for patient, part in given.items() if part != "train"}
    return roles | {patient: part for part in ("labelled", "validation", "test") for patient in getattr(split, part)}


def _case(entry: Entry, facts: Facts, patient: str) -> Case:
    about = {key: facts[key] for key in ("channels", "modality", "low", "high")}
    digest = digest_of(facts["voxels"], facts["grid"], facts["channels"])
    grid = Grid(**facts["grid"]).or_else(facts["other"])
    return Case(entry.name, patient, grid, **about, digest=digest, image=entry.image, stamps=(facts["stamp"],))


def open_dataset(path: Path | str, settings: DataSettings | None = None) -> Dataset:
    """Find, inspect and split the cases at `path`. Faults in them are gathered in `problems`, not raised."""
    path, settings = Path(path).expanduser().absolute(), settings or DataSettings()
    listing, inspector = list_cases(path), Inspector(path.resolve())
    if settings.not_labelled is None:
        settings = settings.model_copy(update={"not_labelled": listing.not_labelled})
    problems, notes = listing.problems, listing.notes
    found = _read_images(listing, settings, inspector)
    patients = find_patients(found, settings.patient_pattern, problems, notes)
    if repaired := [entry.name for entry, facts in found if facts["repaired"]]:
        notes.append(f"NaN or infinite voxels in {some(repaired)} are read as the image's lowest value.")
    if 0 < len(bare := [entry.name for entry, facts in found if not facts["grid"]["affine"]]) < len(found):
        notes.append(f"No spacing is known for {some(bare)}, so the plan uses none. See that cases.csv lists them.")
    if twice := [name for name, count in Counter(entry.name for entry, _ in found).items() if count > 1]:
        problems.append(f"Listed more than once: {some(twice)}. List each case once.")
    roles = _roles([(entry, patient) for (entry, _), patient in zip(found, patients, strict=True)], listing, settings)
    if "labelled" not in roles.values():
        problems.append(
            f"No training case in {path} has a label. Give at least one image a label map of the same name."
        )

    parts: dict[str, list[Case]] = {part: [] for part in (*PARTS, "unused")}
    visible: list[tuple[Case, Source]] = []
    for (entry, facts), patient in zip(found, patients, strict=True):
        case, role = _case(entry, facts, patient), roles.get(patient, "unlabelled")
        if entry.label and role != "unlabelled":
            visible.append((case, entry.label))
        else:
            parts["unlabelled" if role in ("labelled", "unlabelled") else "unused"].append(case)
    if unused := [case.name for case in parts["unused"]]:
        notes.append(f"Not used, as they have no label and their patients are held out: {some(unused)}.")

    labels: dict[str, Facts] = {}
    inspected = inspector.inspect([(label, case.grid) for case, label in visible], "Reading labels")
    for (case, label), facts in zip(visible, inspected, strict=True):
        stamps = *case.stamps, facts["stamp"]
        parts[roles[case.patient]].append(replace(case, label=label, label_digest=facts.get("digest"), stamps=stamps))
        if "problem" in facts:
            problems.append(facts["problem"])
        else:
            labels[case.name] = facts
    classes = check_labels(labels, [case.name for case in parts["labelled"]], listing, settings)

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
        problems=problems,
        notes=notes,
    )
