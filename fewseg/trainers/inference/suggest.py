"""Which unlabelled scans to label next: those that the model doubts most and that are least like the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypedDict

import numpy as np

from fewseg.console import track, warn
from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Case, Dataset
from fewseg.imaging.data.own_output import note, origin_of
from fewseg.imaging.io.reading import Input, read_scan
from fewseg.imaging.io.writing import new_file, write_labels
from fewseg.imaging.naming import counted, some
from fewseg.trainers.data.cache import prepare_cases
from fewseg.trainers.inference.flags import misfits
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.sliding_window import Segmenter
from fewseg.trainers.inference.study import Study

_NOTICE = """These label maps are model-labelled drafts, written by `fewseg suggest`. Nobody has checked them.
Open each over its scan, correct it, and only then save it among the data set's labels.
"""


class Suggestion(TypedDict):
    name: str
    image: str
    uncertainty: float
    """The Dice that the model expects to lose on the scan."""
    novelty: float
    """How unlike it is to the nearest scan that is labelled or was chosen before it."""
    draft: str
    """The model's label map, to be corrected."""


class Suggestions(TypedDict):
    cases: list[Suggestion]
    candidates: int
    """How many unlabelled scans there were to choose from."""
    out: str
    """The folder of the drafts."""
    drafts: Literal["model-labelled"]


@dataclass(frozen=True)
class Choice:
    index: int
    novelty: float


def _study(segmenter: Segmenter, image: np.ndarray) -> tuple[float, np.ndarray]:
    """A scan's uncertainty, which is the Dice that the model expects to lose on it, and its description."""
    study = Study.of(segmenter, image)
    return 1 - float(study.soft_dice.mean()), study.description(background=True).ravel()


def choose(
    uncertainty: np.ndarray, descriptions: np.ndarray, patients: Sequence[str], known: int, count: int
) -> list[Choice]:
    """Greedily, the highest uncertainty times distance from the nearest scan that is labelled or chosen.

    The first `known` scans are the labelled ones. Scans of one patient count as almost alike.
    """
    table = np.ma.masked_invalid(descriptions)
    points = ((table - table.mean(0)) / (table.std(0) + 1e-3)).filled(0).clip(-3, 3)
    owners, nearest, free = np.array(patients), np.full(len(points), np.inf), np.ones(len(points), bool)

    def take(index: int) -> None:
        distances = np.sqrt(((points - points[index]) ** 2).mean(1))
        np.minimum(nearest, np.where(owners == owners[index], distances / 100, distances), out=nearest)
        free[index] = False

    for index in range(known):
        take(index)
    chosen = []
    for _ in range(count):
        novelty = np.where(np.isinf(nearest), 1, nearest)
        index = int(np.where(free, (uncertainty + 1e-6) * (novelty + 1e-6), -1).argmax())
        chosen.append(Choice(index, float(novelty[index])))
        take(index)
    return chosen


def _refuse_folder(out: Path, dataset: Dataset) -> None:
    """A draft among the data would be taken for a checked label, or for a scan."""
    cases = *dataset.labelled, *dataset.unlabelled, *dataset.validation, *dataset.test
    sources = (source for case in cases for source in (case.image, case.label) if source)
    folders = {source.paths[0].parent.resolve() for source in sources}
    inside = out.resolve().is_relative_to(dataset.path.resolve()) or out.absolute().is_relative_to(dataset.path)
    if inside or out.resolve() in folders:
        raise FewsegError(f"--out {out} is part of the data set, where drafts would pass for labels. Choose another.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FewsegError(f"--out {out} is not an empty folder, and nothing is overwritten. Choose another.")


def _write_draft(model: Model, case: Case, out: Path) -> Path:
    scan = read_scan(case.image)
    values = model.classes.decode(model.segment(scan).labels)
    note(origin := origin_of(values, scan.grid, case.voxels, model.learnt, case.name))
    return write_labels(values, Input(case.name, case.image), out, scan.grid, model.classes, origin.mark)


def _fitting(model: Model, dataset: Dataset) -> Dataset:
    """Without the candidates that `predict` would hold back: they would come first, with useless drafts."""
    causes = {case: misfits(model, case.traits) for case in dataset.unlabelled}
    if odd := [case for case, found in causes.items() if found]:
        message = f"The model cannot label {some(case.name for case in odd)}. {odd[0].name}: {' '.join(causes[odd[0]])}"
        if len(odd) == len(causes):
            raise FewsegError(message)
        warn(message)
    return replace(dataset, unlabelled=tuple(case for case, found in causes.items() if not found))


def rank_cases(model: Model, dataset: Dataset, count: int) -> list[tuple[Case, float, float]]:
    """The `count` unlabelled cases to label first, each with its uncertainty and novelty. No label is read."""
    if not 1 <= count <= len(dataset.unlabelled):
        found = counted(len(dataset.unlabelled), "unlabelled training scan")
        raise FewsegError(
            f"--count is {count}, and {dataset.path} has {found}. "
            "Ask for between one and that many, add scans, or hide labels with --labelled."
        )
    cases = [replace(case, label=None, label_digest=None) for case in (*dataset.labelled, *dataset.unlabelled)]
    segmenter, prepared = (
        Segmenter(model.network, model.plan, model.runtime),
        prepare_cases(cases, model.classes, model.plan),
    )
    doubts, descriptions = zip(
        *(_study(segmenter, case.image()) for case in track(prepared, "Studying scans")), strict=True
    )
    patients = [case.patient for case in cases]
    chosen = choose(np.array(doubts), np.array(descriptions), patients, len(dataset.labelled), count)
    return [(cases[choice.index], doubts[choice.index], choice.novelty) for choice in chosen]


def suggest_cases(model: Model, dataset: Dataset, count: int, out: Path) -> Suggestions:
    _refuse_folder(out, dataset)
    dataset = _fitting(model, dataset)
    ranked = rank_cases(model, dataset, count)
    with new_file(out / "README.txt") as draft:
        draft.write_text(_NOTICE)
    rows: list[Suggestion] = [
        {
            "name": case.name,
            "image": str(case.image),
            "uncertainty": uncertainty,
            "novelty": novelty,
            "draft": str(_write_draft(model, case, out)),
        }
        for case, uncertainty, novelty in track(ranked, "Writing drafts")
    ]
    return {"cases": rows, "candidates": len(dataset.unlabelled), "out": str(out), "drafts": "model-labelled"}
