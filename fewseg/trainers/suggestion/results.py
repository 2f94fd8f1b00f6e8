"""What `suggest` returns, and the count that it may be asked for."""

from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Case, Dataset
from fewseg.imaging.naming import counted, some
from fewseg.trainers.suggestion.slices import Slices


class Suggestion(Slices):
    name: str
    image: str
    uncertainty: NotRequired[float]
    """With a model: the Dice that it expects to lose on the scan."""
    novelty: NotRequired[float]
    """With a model: how unlike the scan is to the nearest one that is labelled or was chosen before it."""
    draft: NotRequired[str]
    """With a model: its label map, to be corrected."""


class Intruder(TypedDict):
    name: str
    image: str
    cause: str
    """Why it does not seem to belong, in sentences."""


class Suggestions(TypedDict):
    cases: list[Suggestion]
    candidates: int
    """How many unlabelled scans there were to choose from."""
    intruders: list[Intruder]
    """The unlabelled scans that do not seem to belong in the set. They are no candidates."""
    out: NotRequired[str]
    """With a model: the folder of the drafts."""
    drafts: NotRequired[Literal["model-labelled"]]


def require_count(count: int, dataset: Dataset, intruders: Mapping[Case, str]) -> None:
    if 1 <= count <= len(dataset.unlabelled):
        return
    found = counted(len(dataset.unlabelled), "unlabelled training scan")
    odd = next(iter(intruders), None)
    left_out = f" Left out: {some(case.name for case in intruders)}. {odd.name}: {intruders[odd]}" if odd else ""
    raise FewsegError(
        f"--count is {count}, and {dataset.path} has {found}. "
        f"Ask for between one and that many, add scans, or hide labels with --labelled.{left_out}"
    )


def described(case: Case, slices: Slices) -> Suggestion:
    return {"name": case.name, "image": str(case.image), **slices}


def summary(cases: list[Suggestion], dataset: Dataset, intruders: Mapping[Case, str]) -> Suggestions:
    odd = [Intruder(name=case.name, image=str(case.image), cause=cause) for case, cause in intruders.items()]
    return {"cases": cases, "candidates": len(dataset.unlabelled), "intruders": odd}
