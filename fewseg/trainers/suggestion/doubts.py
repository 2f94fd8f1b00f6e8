"""With a model: the scans that it doubts most and that are least like the labelled ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fewseg.console import track
from fewseg.imaging.data.dataset import Case, Dataset
from fewseg.trainers.data.cache import prepare_cases
from fewseg.trainers.inference.flags import misfits
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.sliding_window import Segmenter
from fewseg.trainers.inference.study import Study
from fewseg.trainers.suggestion.intruders import find_intruders, without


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


def unfit_cases(model: Model, dataset: Dataset, keep_odd: bool = False) -> dict[Case, str]:
    """The candidates that `predict` would hold back, and the set's intruders, each with the cause."""
    causes = {case: " ".join(found) for case in dataset.unlabelled if (found := misfits(model, case.traits))}
    return causes | find_intruders(without(dataset, causes), keep_odd)


def rank_cases(model: Model, dataset: Dataset, count: int) -> list[tuple[Case, float, float]]:
    """Up to `count` unlabelled cases to label first, each with its uncertainty and novelty. No label is read.

    The `unfit_cases` should be taken out of `dataset` first.
    """
    count = min(count, len(dataset.unlabelled))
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
