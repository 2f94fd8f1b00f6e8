"""What the values of a set of label maps mean: which is the background, and whether the others are classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.classes import is_background, is_unmarked, name_for, segment_key
from fewseg.imaging.data.inspection import Facts
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.naming import family_of, some

_SURELY, _PERHAPS = 0.9, 0.5  # of the rim
_OBJECTS = 5  # fewer in a case say too little about their places
# The log of the ratio of a distance in two cases: about 0.5 for objects strewn at random.
_WANDERING = 0.25
_AS_CLASSES = "name them in a dataset.json or list them in data.classes (for evaluate, --classes)"


def _stated_background(names: Mapping[int, str]) -> int | None:
    value = next((value for value, name in names.items() if is_background(name)), None)
    if value and 0 in names and not (is_background(names[0]) or is_unmarked(names[0])):
        raise FewsegError(
            f"The background is given as {name_for(value)}, and 0 (black) as {names[0]!r}, but 0 cannot be a class. "
            "Save the masks with 0 for the background."
        )
    return value


def find_background(labels: Sequence[Facts], names: Mapping[int, str], settings: DataSettings) -> int | None:
    """The background's value, if that is not 0: the one that is called so, or surrounds all else in place of 0."""
    if stated := _stated_background(names):
        return stated
    filled = [facts for facts in labels if 0 not in facts["values"]]
    judged = [facts for facts in filled or labels if not facts["segments"]]
    if len({value for facts in judged for value in facts["values"]}) < 2:
        return None
    value = Counter(facts["rim"][0] for facts in judged).most_common(1)[0][0]
    share = fmean(facts["rim"][1] * (facts["rim"][0] == value) for facts in judged)
    is_class = value in names or (filled and any(value in facts["values"] for facts in labels if 0 in facts["values"]))
    if value in (0, settings.not_labelled) or is_class or share < (_PERHAPS if filled else 0.99):
        return None
    if filled and share >= _SURELY:
        return value
    if settings.classes:
        return None
    found = f"lines {share:.0%} of their edges, and they hold no 0" if filled else "surrounds all that is 0 in them"
    raise FewsegError(
        f"The background of the masks may be {name_for(value)}, which {found}. If so, save them with 0 (black) for "
        f"the background. If it means 'not labelled', set data.not_labelled={value}. To take the values as classes, "
        f"{_AS_CLASSES}."
    )


def _distances(places: np.ndarray) -> np.ndarray:
    """Between each two centres."""
    first, second = np.triu_indices(len(places), 1)
    return np.linalg.norm(places[first, 1:4] - places[second, 1:4], axis=1)


def _count_objects(labels: Sequence[Facts]) -> bool:
    """Whether values are small things that come and go or change places, as the parts of a body do not."""
    cases = [np.array(facts["places"]) for facts in labels if len(facts["places"]) > 2]
    cases = [places for places in cases if np.median(places[:, 4]) < 0.3 * np.median(_distances(places))]
    if len(cases) < 2 or max(map(len, cases)) < _OBJECTS:
        return False
    uses = Counter(value for facts in labels for value in facts["values"])
    if len(cases) > 2 and fmean(count == 1 for count in uses.values()) > 0.8:
        return True
    changes = []
    for one, other in pairwise(cases):
        _, ours, theirs = np.intersect1d(one[:, 0], other[:, 0], return_indices=True)
        if len(ours) > 2:
            ratios = np.log((_distances(one[ours]) + 1e-6) / (_distances(other[theirs]) + 1e-6))
            changes += np.abs(ratios - np.median(ratios)).tolist()  # whatever the size of the patient or the picture
    return len(changes) >= 10 and bool(np.median(changes) > _WANDERING)


def require_classes(labels: Sequence[Facts], names: Mapping[int, str], settings: DataSettings) -> None:
    """Refuse values and names that count objects or strokes, unless the user has said what the classes are."""
    if settings.classes:
        return
    segments = {segment_key(name) for facts in labels for _, name in facts["segments"] if not is_background(name)}
    families = defaultdict(list)
    for name in sorted(segments - set(map(segment_key, names.values()))):
        families[family_of(name)].append(name)
    for family, members in families.items():
        if members[1:]:
            raise FewsegError(
                f"The segments {some(members, 3)} differ only in a number, so they may be strokes or objects of one "
                f"class. To merge them, set data.classes='[\"{family}*\"]', with the other classes in that list. "
                f"To keep them apart, {_AS_CLASSES}."
            )
    named = names.keys() - {0} or len({re.sub(r"\d+", "", name) for name in segments}) > 1
    if not named and _count_objects(labels):
        raise FewsegError(
            "The label values seem to count objects (instances), not to name classes: each is one small thing that "
            "lies elsewhere in every case. To take all objects as one class, set data.classes='[\"*\"]'. "
            f"To take the values as classes, {_AS_CLASSES}."
        )
