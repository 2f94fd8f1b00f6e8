"""Dividing patients among training, validation and test."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from fewseg.errors import FewsegError

_MAX_VALIDATION = 20
HELD_OUT = "validation", "test"


@dataclass(frozen=True)
class Split:
    """Lists of patients. `note` says so if the hold-out had to shrink."""

    labelled: list[str]
    validation: list[str]
    test: list[str]
    drawn: dict[str, str]
    """The roles that a later split should keep, whatever number of labels this one was asked to use."""
    note: str | None = None


def _count(size: float | None, total: int, default: int) -> int:
    if size is None:
        return default
    return int(size) if size >= 1 or size == 0 else max(1, round(size * total))


def _sizes(total: int, wanted: Callable[[int], tuple[int, int]]) -> tuple[int, int]:
    """The sizes of validation and test: as `wanted`, unless fewer patients would have left more to train."""
    checking, testing = wanted(total)
    if total and checking + testing >= total:
        raise FewsegError(
            f"Holding out {checking + testing} of {total} labelled patients leaves none to train on. "
            "Lower data.validation or data.test."
        )
    spare = total - max(fewer - sum(wanted(fewer)) for fewer in range(total + 1))
    return min(checking, spare), max(0, spare - checking)


def _draw(
    pool: Sequence[str], new: list[str], earlier: Mapping[str, str], checking: int, testing: int
) -> dict[str, str]:
    """Each patient's role: training first, then test, then validation. Only the `new` fill a hold-out, from the end."""
    held: dict[str, str] = {}
    for part, size in zip(HELD_OUT, (checking, testing), strict=True):
        kept = [patient for patient in pool if earlier.get(patient) == part][:size]
        added = [new.pop() for _ in range(min(size - len(kept), len(new)))]
        held = dict.fromkeys([*kept, *reversed(added)], part) | held
    return {patient: "train" for patient in pool if patient not in held} | held


def split_patients(
    patients: Sequence[str],
    given: Mapping[str, str],
    labelled: int | None = None,
    validation: float | None = None,
    test: float | None = None,
    earlier: Mapping[str, str] | None = None,
    partial: Collection[str] = (),
) -> Split:
    """Split the labelled `patients`. Whoever has no `given` role keeps their `earlier` one; training takes the start.

    So the first N are nested as N grows, and the hold-out stays the same until N reaches into it. Those with
    `partial` labels are held out only for want of others.
    """
    fixed = {part: [patient for patient in patients if given.get(patient) == part] for part in HELD_OUT}
    pool = [patient for patient in patients if given.get(patient) not in fixed]
    pool.sort(key=lambda patient: patient not in given)  # those given for training are the last to be held out
    if labelled is not None and labelled > len(pool):
        where = " for training" if len(pool) < len(patients) else ""
        raise FewsegError(f"--labelled {labelled}: only {len(pool)} patients have labels{where}. Ask for fewer.")

    def wanted(total: int) -> tuple[int, int]:
        usual = 0 if total < 3 else 1 if total < 6 else min(_MAX_VALIDATION, max(2, round(total / 10)))
        checking = 0 if fixed["validation"] else _count(validation, total, usual)
        testing = 0 if fixed["test"] else _count(test, total, round(total / 5) if total >= 10 and not given else 0)
        return checking, testing

    new = [patient for patient in pool if patient not in (earlier or {})]
    new.sort(key=lambda patient: (patient not in given, patient not in partial))
    drawn = _draw(pool, new, earlier or {}, *_sizes(len(pool), wanted))
    pool, share = list(drawn), list(drawn.values()).count("train")
    count = labelled or share
    held, tested = (fixed[part] or [patient for patient in pool[count:] if drawn[patient] == part] for part in HELD_OUT)
    note = None
    if count > share:
        note = (
            f"Training on {count} of {len(pool)} labelled patients leaves {len(held)} for validation "
            f"and {len(tested)} for testing, fewer than usual."
        )
    return Split(pool[:count], held, tested, drawn, note)
