"""Each patient's role in a data set. It is remembered under FEWSEG_HOME, so that it stays as labels are added."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fewseg.files import home
from fewseg.imaging.cache import read_cached, write_cached
from fewseg.imaging.data.folds import released
from fewseg.imaging.data.inspection import Facts, digest_of
from fewseg.imaging.data.layouts.listing import Entry, Listing
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.data.splits import HELD_OUT, split_patients
from fewseg.imaging.naming import counted, some

Row = tuple[Entry, Facts, str]
"""A case, the facts of its image, and its patient."""


def _keys(entry: Entry, facts: Facts) -> list[str]:
    """A case is known again by its voxels if it was renamed, and by its name if it was exported anew."""
    name = hashlib.sha256(ascii(entry.name).encode()).hexdigest()[:32]
    return [facts["voxels"], name] if facts["low"] < facts["high"] else [name]


class RoleBook:
    """The roles that were drawn for the data set at `place`, under one choice of the settings that bear on them."""

    def __init__(self, place: str, rows: Sequence[Row], settings: DataSettings) -> None:
        choice = settings.split_seed, settings.validation, settings.test, settings.patient_pattern
        images = sorted({facts["voxels"] for _, facts, _ in rows})
        self._place, self._rows = place, rows
        self._files = [home() / "splits" / f"{digest_of(key, choice)}.json" for key in (place, images)]
        self._record = read_cached(self._files[0])
        if not self._record and (twin := read_cached(self._files[1])) and not Path(twin["place"]).exists():
            self._record = twin  # the data set has moved

    def earlier(self) -> dict[str, str]:
        """The remembered roles, in the order of their draw. Of two patients found to be one, training wins."""
        known = {key: (rank, role) for rank, (key, role) in enumerate(self._record["roles"] if self._record else ())}
        found: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for entry, facts, patient in self._rows:
            found[patient] += [known[key] for key in _keys(entry, facts) if key in known][:1]
        chosen = {
            patient: min(roles, key=lambda pair: (pair[1] != "train", pair[0]))
            for patient, roles in found.items()
            if roles
        }
        return {patient: chosen[patient][1] for patient in sorted(chosen, key=chosen.__getitem__)}

    def keep(self, roles: Mapping[str, str]) -> None:
        keys: dict[str, list[str]] = defaultdict(list)
        for entry, facts, patient in self._rows:
            keys[patient] += _keys(entry, facts)
        absent = dict(self._record["roles"] if self._record else ())  # their labels may come back
        present = {key: role for patient, role in roles.items() for key in keys[patient]}
        pairs = [*present.items(), *((key, role) for key, role in absent.items() if key not in present)]
        record = {"place": self._place, "roles": [list(pair) for pair in pairs]}
        for file in self._files:
            if read_cached(file) != record:
                write_cached(file, record)


@dataclass(frozen=True)
class Roles:
    parts: dict[str, str]
    """The part of each patient who is labelled or held out."""
    lasting: dict[str, str]
    """What to remember."""
    draws_hold_out: bool


def assign_roles(
    rows: Sequence[Row],
    listing: Listing,
    settings: DataSettings,
    earlier: Mapping[str, str],
    learnt: Collection[str],
    partly_labelled: Callable[[Sequence[Row]], Collection[str]],
) -> Roles:
    """Nobody is held out who has a scan among `learnt`, the digests of what an earlier model was trained on.

    `partly_labelled` reads the labels of some rows, and gives the patients who have a partial one.
    """
    candidates = list(dict.fromkeys(patient for entry, _, patient in rows if entry.label))
    if not listing.ordered:
        ranks = {patient: rank for rank, patient in enumerate(earlier)}
        candidates.sort(key=lambda patient: (ranks.get(patient, len(ranks)), digest_of(settings.split_seed, patient)))
    given = {patient: entry.split for entry, _, patient in rows if entry.split and entry.split != "unlabelled"}
    seen = {patient: "train" for _, facts, patient in rows if facts["voxels"] in learnt}
    if leaks := [entry.name for entry, _, patient in rows if patient in seen and given.get(patient) in HELD_OUT]:
        listing.problems.append(
            f"The model in network.start_from has learnt from the patients of {some(leaks)}, which this data set "
            "holds out. Move them to training, or start from another model."
        )
    # Asking for more patients than there are is no mistake of its own if some could not be read.
    wanted = min(settings.labelled, len(candidates)) if settings.labelled and listing.problems else settings.labelled
    sizes = wanted if candidates else None, settings.validation, settings.test
    split = split_patients(candidates, given, *sizes, {**earlier, **seen})
    held = {patient for patient, role in split.drawn.items() if role in HELD_OUT and patient not in earlier}
    # While those drawn have whole labels, the others need not be read.
    if partial := partly_labelled([row for row in rows if row[2] in held]) and partly_labelled(rows):
        split = split_patients(candidates, given, *sizes, {**earlier, **seen}, partial)
    listing.notes += [split.note] if split.note else []
    usual = split_patients(candidates, given, *sizes, earlier, partial).drawn if seen else split.drawn
    if moved := [patient for patient in seen if usual.get(patient) in HELD_OUT]:
        listing.notes.append(
            f"The model in network.start_from has learnt from {counted(len(moved), 'patient')} who would otherwise "
            "be held out, so this run trains on them too."
        )
    parts = {patient: part for patient, part in given.items() if part != "train"}
    parts |= {patient: part for part in ("labelled", *HELD_OUT) for patient in getattr(split, part)}
    parts |= dict.fromkeys(released(split.drawn, settings), "labelled")
    if settings.folds and (known := [e.name for e, _, one in rows if one in seen and parts.get(one) == "labelled"]):
        listing.problems.append(
            f"The model in network.start_from has learnt from the patients of {some(known)}, so no fold can score "
            "them. Start from nothing or from a model of other scans, or drop --folds."
        )
    # That one run had to train on a held-out patient does not take them from the runs that start from nothing.
    lasting = split.drawn | {patient: earlier[patient] for patient in moved if patient in earlier}
    draws = bool(settings.folds) or any(patient in split.drawn for patient in (*split.validation, *split.test))
    return Roles(parts, lasting, draws)
