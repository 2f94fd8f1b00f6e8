"""Unlabelled scans that do not belong in their set. Any search for the unusual would put them first."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fewseg.imaging.data.dataset import Case, Dataset
from fewseg.imaging.data.profile import odd_ones
from fewseg.imaging.naming import counted
from fewseg.trainers.suggestion.likeness import Likeness, looks_of

_FEWEST_PATIENTS = 6
# In reaches of a typical scan. Chosen on the training scans of five data sets, with each other's as intruders.
_FAR = 2.1


def without(dataset: Dataset, intruders: Mapping[Case, str]) -> Dataset:
    return replace(dataset, unlabelled=tuple(case for case in dataset.unlabelled if case not in intruders))


def _of_another_kind(dataset: Dataset) -> dict[Case, str]:
    """In modality, units or size: those that training leaves out."""
    cases = list(dict.fromkeys(case for part in dataset.parts().values() for case in part))
    return {cases[index]: cause for index, cause in odd_ones([case.traits for case in cases]).items()}


def _of_another_look(dataset: Dataset) -> dict[Case, str]:
    cases = *dataset.labelled, *dataset.unlabelled
    if len({case.patient for case in cases}) < _FEWEST_PATIENTS:
        return {}
    likeness = Likeness.of(looks_of(cases, dataset.path), [case.patient for case in cases])
    distances = likeness.distances
    reach = likeness.reach(distances)
    limit = _FAR * np.median(reach)
    far = reach > limit
    # Whoever labelled a far scan has shown that its kind belongs.
    vouched = (distances[:, far[likeness.peers] & (likeness.peers < len(dataset.labelled))] <= limit).any(1)
    aspects = {aspect: likeness.reach(one) for aspect, one in likeness.aspects.items()}

    def cause(index: int) -> str:
        furthest = sorted(aspects, key=lambda aspect: -aspects[aspect][index])[:2]
        return (
            f"It looks unlike the other scans, most of all in {' and '.join(furthest)}. "
            "Check that it shows the same body part, scanned in the same way."
        )

    return {cases[index]: cause(index) for index in np.flatnonzero(far & ~vouched).tolist()}


def find_intruders(dataset: Dataset, keep_odd: bool = False) -> dict[Case, str]:
    """Each with the cause. In a set that is mixed on purpose (`keep_odd`), only those that no network could take."""
    found = {
        case: f"It has {counted(channels, 'channel')}, and most scans have {case.channels}."
        for part in dataset.parts().values()
        for case in part
        if (channels := len(case.traits["scales"])) != case.channels
    }
    for search in () if keep_odd else (_of_another_kind, _of_another_look):
        rest = {part: tuple(case for case in cases if case not in found) for part, cases in dataset.parts().items()}
        found |= search(replace(dataset, **rest))  # type: ignore[arg-type]
    return {case: found[case] for case in dataset.unlabelled if case in found}
