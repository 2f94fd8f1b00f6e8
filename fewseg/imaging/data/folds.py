"""Cross-validation: who takes part, and whom each fold scores.

A fold's run is an ordinary one whose test cases are the fold's. So nothing of them, not even their images, reaches its
plan, its training or the choice of its weights.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fewseg.imaging.data.inspection import digest_of
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.data.splits import HELD_OUT
from fewseg.imaging.naming import counted, some

if TYPE_CHECKING:
    from fewseg.imaging.data.dataset import Dataset, Parts

USUAL_FOLDS = 5
# Scores that rest on fewer held-out patients are a rough guide at best.
_ENOUGH_SCORED = 5


def released(drawn: Mapping[str, str], settings: DataSettings) -> list[str]:
    """The patients who join the folds because only fewseg's defaults, and not the user, held them out."""
    if not settings.folds or settings.labelled:
        return []
    return [patient for patient, role in drawn.items() if role in HELD_OUT and getattr(settings, role) is None]


def with_fold(parts: "Parts", settings: DataSettings, problems: list[str]) -> "Parts":
    """`parts` with the patients of `settings.fold`, if any, as the only test cases."""
    if not (settings.folds and parts["labelled"]):
        return parts
    patients = sorted({case.patient for case in parts["labelled"]}, key=lambda one: digest_of(settings.split_seed, one))
    if len(patients) < settings.folds:
        mend = f"Give --folds {len(patients)}" if len(patients) > 1 else "Label another patient, or drop --folds"
        problems.append(
            f"--folds {settings.folds}: every fold needs a patient to score, and the training labels are those of "
            f"{counted(len(patients), 'patient')}. {mend}."
        )
        return parts
    problems += _copies(parts)
    if settings.fold is None:
        return parts
    scored = set(patients[settings.fold - 1 :: settings.folds])
    rest = {part: [case for case in cases if case.patient not in scored] for part, cases in parts.items()}
    return rest | {"test": [case for case in parts["labelled"] if case.patient in scored]}


def _copies(parts: "Parts") -> list[str]:
    """A data set that gives its whole split may list one image under two training patients."""
    owners: dict[str, dict[str, str]] = defaultdict(dict)
    for case in (*parts["labelled"], *parts["unlabelled"]):
        if case.low < case.high:
            owners[case.voxels][case.patient] = case.name
    labelled = {case.patient for case in parts["labelled"]}
    return [
        f"{some(names.values())} are copies of one image, so a fold would train on what it scores. Remove all but one."
        for names in owners.values()
        if len(names) > 1 and not labelled.isdisjoint(names)
    ]


def advised_folds(dataset: "Dataset", settings: DataSettings) -> int | None:
    """A number of folds, if they would score more patients than the few that `dataset` holds out."""
    held = {case.patient for case in (*(dataset.validation if dataset.held_out else ()), *dataset.test)}
    by_default = dataset.draws_hold_out and settings.labelled is settings.validation is settings.test is None
    patients = dataset.labelled_patients + len(held) * by_default
    worthwhile = not settings.folds and len(held) < min(patients, _ENOUGH_SCORED) and patients > 1
    return min(patients, USUAL_FOLDS) if worthwhile else None
