"""Dividing patients among training, validation and test, without a look at their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fewseg.errors import FewsegError

_MAX_VALIDATION = 20


@dataclass(frozen=True)
class Split:
    """Lists of patients. `note` says so if the hold-out had to shrink."""

    labelled: list[str]
    validation: list[str]
    test: list[str]
    note: str | None = None


def _count(size: float | None, total: int, default: int) -> int:
    if size is None:
        return default
    return int(size) if size >= 1 or size == 0 else max(1, round(size * total))


def split_patients(
    patients: Sequence[str],
    given: Mapping[str, str],
    labelled: int | None = None,
    validation: float | None = None,
    test: float | None = None,
) -> Split:
    """Split the labelled `patients`. Hold-outs that are not `given` come off the end, and training takes the start.

    So the first N are nested as N grows, and the hold-out stays the same until N reaches into it.
    """
    fixed = {part: [patient for patient in patients if given.get(patient) == part] for part in ("validation", "test")}
    pool = [patient for patient in patients if given.get(patient) not in fixed]
    pool.sort(key=lambda patient: patient not in given)  # those given for training are the last to be held out
    total = len(pool)
    if labelled is not None and labelled > total:
        where = " for training" if total < len(patients) else ""
        raise FewsegError(f"--labelled {labelled}: only {total} patients have labels{where}. Ask for fewer.")
    usual = 0 if total < 3 else 1 if total < 6 else min(_MAX_VALIDATION, max(2, round(total / 10)))
    checking = 0 if fixed["validation"] else _count(validation, total, usual)
    testing = 0 if fixed["test"] else _count(test, total, round(total / 5) if total >= 10 and not given else 0)
    if total and checking + testing >= total:
        raise FewsegError(
            f"Holding out {checking + testing} of {total} labelled patients leaves none to train on. "
            "Lower data.validation or data.test."
        )
    share = total - checking - testing
    count = labelled or share
    end = max(count, total - checking)
    held, tested = fixed["validation"] or pool[end:], fixed["test"] or pool[max(count, share) : end]
    note = None
    if count > share:
        note = (
            f"Training on {count} of {total} labelled patients leaves {len(held)} for validation "
            f"and {len(tested)} for testing, fewer than usual."
        )
    return Split(pool[:count], held, tested, note)
