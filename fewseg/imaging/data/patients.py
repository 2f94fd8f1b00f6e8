"""Which cases are one patient's, so that nothing of a held-out patient is trained on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from fewseg.imaging.data.inspection import Facts
from fewseg.imaging.data.layouts.listing import Entry
from fewseg.imaging.data.stacks import find_stacks
from fewseg.imaging.naming import composed, counted, patient_of, some


def _merged(patients: Sequence[str], groups: Iterable[Collection[int]]) -> list[str]:
    """Each case's patient, once the cases of every group (of indices) count as one patient's."""
    leader = {patient: patient for patient in patients}

    def top(patient: str) -> str:
        while leader[patient] != patient:
            patient = leader[patient]
        return patient

    for group in groups:
        tops = {top(patients[index]) for index in group}
        leader.update(dict.fromkeys(tops, min(tops)))
    return [top(patient) for patient in patients]


def _grouped(keys: Iterable[object]) -> list[list[int]]:
    """The indices of each key that occurs, None aside."""
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        if key is not None:
            groups[key].append(index)
    return list(groups.values())


def _with_stacks(found: Sequence[tuple[Entry, Facts]], patients: list[str], notes: list[str]) -> list[str]:
    """Once the slices of each scan are one patient's. Pictures that already share a patient need no guess."""
    alone = [group[0] for group in _grouped(patients) if len(group) == 1]
    loose = [index for index in alone if found[index][1]["thumbnail"] and not found[index][0].patient]
    names = [found[index][0].name for index in loose]
    stacks = find_stacks(names, [found[index][1]["thumbnail"] for index in loose])
    if stacks:
        notes.append(
            f"{sum(map(len, stacks))} pictures are taken for the slices of {counted(len(stacks), 'scan')}, such as "
            f"{names[stacks[0][0]]} to {names[stacks[0][-1]]}, and each scan for one patient. "
            "If that is wrong, name the patients with data.patient_pattern or in a manifest."
        )
    return _merged(patients, ([loose[index] for index in stack] for stack in stacks))


def find_patients(
    found: Sequence[tuple[Entry, Facts]], pattern: str | None, problems: list[str], notes: list[str]
) -> list[str]:
    """Each case's patient. Whatever would leak from one given split into another is a problem."""

    def leakage(group: list[int]) -> str:
        splits = {"train" if e.split == "unlabelled" else e.split: e.name for e, _ in map(found.__getitem__, group)}
        splits.pop(None, None)
        return " and ".join(f"{split} ({name})" for split, name in splits.items()) if len(splits) > 1 else ""

    patients = [entry.patient or patient_of(entry.name, pattern) for entry, _ in found]
    patients = _merged(patients, _grouped(map(composed, patients)))
    hints = [(None, None) if entry.patient or pattern else (facts["patient"], entry.folder) for entry, facts in found]
    for groups in map(_grouped, zip(*hints, strict=True)):
        if len(groups) > 1:  # one id or folder for all is an anonymiser's or an archive's
            patients = _merged(patients, groups)
    if not pattern:
        patients = _with_stacks(found, patients, notes)
    for group in _grouped(patients):
        if where := leakage(group):  # by their cases, as a failed run's message goes to MLflow
            problems.append(f"One patient is in two splits: {where}. Keep each patient in one.")
    copies = [group for group in _grouped(f["voxels"] if f["low"] < f["high"] else None for _, f in found) if group[1:]]
    for group in copies:
        if where := leakage(group):
            problems.append(f"One image is duplicated in two splits: {where}. Remove one copy.")
        else:
            notes.append(f"{some(found[i][0].name for i in group)} are copies of one image; they stay in one split.")
    if {"validation", "test"} <= {entry.split for entry, _ in found}:  # nothing is left to split: keep the count
        copies = [group for group in copies if not all(found[index][0].split for index in group)]
    return _merged(patients, copies)
