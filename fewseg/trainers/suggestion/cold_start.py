"""With no model: the scans that stand best for the rest, which makes them both typical and varied."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from fewseg.imaging.data.dataset import Case, Dataset
from fewseg.imaging.io.reading import read_scan
from fewseg.trainers.suggestion.intruders import find_intruders, without
from fewseg.trainers.suggestion.likeness import Likeness, looks_of
from fewseg.trainers.suggestion.results import Suggestions, described, require_count, summary
from fewseg.trainers.suggestion.slices import slices_to_draw

_OWN_WEIGHT = 0.01


def choose(likeness: Likeness, patients: Sequence[str], known: int) -> Iterator[int]:
    """Greedily, the scan that brings the others nearest to one that is labelled or chosen (facility location).

    The first `known` scans are the labelled ones. A patient has a second turn only when all have had their first.
    """
    distances, owners = likeness.distances, np.unique(patients, return_inverse=True)[1]
    # A freak stands for itself better than any scan stands for another, so a patient's own scans only break ties.
    weights = np.where(likeness.strangers, 1, _OWN_WEIGHT).astype(np.float32)
    nearest = np.vstack([distances[:known], distances.max(0)]).min(0)
    turns, free = np.bincount(owners[:known], minlength=owners.max() + 1), np.arange(known, len(owners))
    while len(free):
        due = free[turns[owners[free]] == turns[owners[free]].min()]
        index = int(due[((nearest - distances[due]).clip(0) * weights[due]).sum(1).argmax()])
        yield index
        nearest, free = np.minimum(nearest, distances[index]), free[free != index]
        turns[owners[index]] += 1


def _ranked(dataset: Dataset) -> Iterator[Case]:
    if dataset.unlabelled:
        labelled = (case for case in dataset.labelled if len(case.traits["scales"]) == case.channels)
        cases = *labelled, *dataset.unlabelled
        patients = [case.patient for case in cases]
        likeness = Likeness.of(looks_of(cases, dataset.path), patients)
        yield from (cases[index] for index in choose(likeness, patients, len(cases) - len(dataset.unlabelled)))


def rank_unlabelled(dataset: Dataset, keep_odd: bool = False) -> Iterator[Case]:
    """The unlabelled cases that belong in the set, the most useful first. Each is found only when it is asked for."""
    return _ranked(without(dataset, find_intruders(dataset, keep_odd)))


def suggest_without_model(dataset: Dataset, count: int, slices: int | None, keep_odd: bool) -> Suggestions:
    intruders = find_intruders(dataset, keep_odd)
    dataset = without(dataset, intruders)
    require_count(count, dataset, intruders)
    cases = islice(_ranked(dataset), count)
    return summary(
        [described(case, slices_to_draw(read_scan(case.image), slices)) for case in cases], dataset, intruders
    )
