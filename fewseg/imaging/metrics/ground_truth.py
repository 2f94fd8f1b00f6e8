"""Finding the true label maps of a file, folder or data set, and the prediction that goes with each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Case, open_dataset
from fewseg.imaging.data.layouts import find_layout
from fewseg.imaging.data.layouts.description import describe
from fewseg.imaging.data.layouts.folders import LABEL_FOLDERS
from fewseg.imaging.data.layouts.listing import Listing
from fewseg.imaging.data.partial.marks import Doubt, Marks
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.finding import by_name, list_scans, pair_labels, with_spacings
from fewseg.imaging.io.formats import stem_of
from fewseg.imaging.io.sources import Input, Source, natural
from fewseg.imaging.naming import counted, patient_of, some

_MAPS = ("_probabilities", "_uncertainty")


@dataclass(frozen=True)
class Reference:
    """The true label map of one case."""

    source: Source
    patient: str
    grid: Grid | None = None
    split: str = ""
    marks: Marks | None = None
    """What a data set took it for. Here its undrawn classes go by value."""


@dataclass(frozen=True)
class GroundTruth:
    cases: dict[str, Reference]
    names: dict[int, str]
    not_labelled: int | None
    segments: dict[str, int] = field(default_factory=dict)
    """The numbers that training gives to named segments."""
    model_labelled: tuple[str, ...] = ()
    """Cases of a data set that are left out, as their label is a prediction."""
    rois: tuple[str, ...] | None = None
    """Those to read of a structure set that cannot be read whole."""
    doubts: tuple[Doubt, ...] = ()


class Matched(NamedTuple):
    pairs: dict[str, Source]
    """The prediction of each case that has one."""
    extra: list[str]
    """The predictions that have no truth."""


def no_truth(names: Sequence[str]) -> str:
    return (
        f"The truth of {some(names)} is fewseg's own prediction, unedited. Give labels that a person drew or corrected."
    )


def label_maps(path: Path) -> dict[str, Source]:
    if not path.exists():
        raise FewsegError(f"{path} does not exist. Give two label maps, or two folders of them.")
    scans = list_scans(path, labels=True) if path.is_dir() else [Input(stem_of(path), Source((path,)))]
    problems: list[str] = []
    # Probabilities and uncertainty may lie beside the label maps that `predict` wrote.
    maps = [item for item in scans if path.is_file() or not item.name.endswith(_MAPS)]
    sources = by_name(with_spacings(maps), problems)
    if problems or not sources:
        raise FewsegError("\n".join(problems) or f"{path} holds no label maps. Check the path.")
    return sources


def _of_dataset(path: Path, listing: Listing, settings: DataSettings) -> GroundTruth:
    dataset = open_dataset(path, settings.model_copy(update={"keep_odd": True}))
    parts = {"validation": dataset.validation, "labelled": dataset.labelled, "test": dataset.test}

    def marks(case: Case) -> Marks:
        undrawn = tuple(dataset.classes.values[index] for index in case.undrawn)
        return Marks(marking=case.marking, undrawn=undrawn, unmarked=case.unmarked, gaps=case.gaps)

    cases = {
        case.name: Reference(case.label, case.patient, case.grid, part, marks(case))
        for part in parts
        for case in parts[part]
        if case.label
    }
    kept = {case.name for case in dataset.unlabelled} | cases.keys()
    if listing.problems or any(entry.label and entry.name not in kept for entry in listing.cases):
        dataset.require_sound()  # a case was lost to a missing or unreadable file
    if made := dataset.model_labelled:
        if not cases:
            raise FewsegError(no_truth(made))
        warn(f"Not scored. {no_truth(made)}")
    return GroundTruth(
        cases, listing.names, listing.not_labelled, dataset.classes.segments, made, doubts=dataset.doubts
    )


def find_ground_truth(path: Path, settings: DataSettings, predicted: Mapping[str, Source]) -> GroundTruth:
    if path.exists() and (listing := find_layout(path)):
        return _of_dataset(path, listing, settings)
    maps, listing = label_maps(path), Listing("")
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    if folder.name.casefold() in LABEL_FOLDERS and describe(listing, folder.parent).problems:
        raise FewsegError(listing.problems[0])
    matched, spare = pair_labels(predicted, maps)
    own = set(maps.values())
    gathered = {name: source for name, source in matched.items() if source not in own}  # a folder with a file a class
    kept = {*matched.values(), *spare.values()}
    maps = {name: source for name, source in maps.items() if source in kept} | gathered
    cases = {name: Reference(source, patient_of(name)) for name, source in maps.items()}
    return GroundTruth(cases, listing.names, listing.not_labelled)


def match(predicted: Mapping[str, Source], cases: Mapping[str, Reference], partial: bool) -> Matched:
    """The prediction for each case. A data set may be scored on its held-out splits alone, each of them whole."""
    pairs, extra = pair_labels(cases, predicted)
    if not pairs:
        raise FewsegError(f"No prediction ({some(predicted, 3)}) is named like a true label map ({some(cases, 3)}).")
    splits = {cases[name].split for name in pairs}
    absent = [name for name in cases if name not in pairs]
    missing = [name for name in absent if splits & {"labelled", cases[name].split}]
    if missing and not partial:
        raise FewsegError(
            f"There is no prediction for {counted(len(missing), 'case')}: {some(missing)}. "
            "Predict them, or score only the others with --partial."
        )
    if extra:
        warn(f"Not scored, having no truth: {some(extra)}.")
    if absent:
        say(f"Scoring {len(pairs)} of {len(cases)} labelled cases; there is no prediction for {some(absent, 3)}.")
    return Matched(dict(sorted(pairs.items(), key=lambda item: natural(item[0]))), list(extra))
