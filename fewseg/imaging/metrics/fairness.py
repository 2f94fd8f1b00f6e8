"""Which pairs of prediction and truth would flatter a model."""

from collections.abc import Mapping
from dataclasses import dataclass

from fewseg.console import warn
from fewseg.errors import FewsegError
from fewseg.imaging.data.inspection import label_voxels
from fewseg.imaging.data.own_output import OwnOutput
from fewseg.imaging.io.labels import LabelMap
from fewseg.imaging.io.sources import Source
from fewseg.imaging.metrics.ground_truth import Reference, no_truth
from fewseg.imaging.naming import some


@dataclass(frozen=True)
class Verdict:
    model_labelled: bool
    """Whether the truth is itself a prediction."""
    learnt: bool
    """Whether the model was trained on the labels of the case's patient."""


def judge(own: OwnOutput, name: str, source: Source, truth: Reference, found: LabelMap, true: LabelMap) -> Verdict:
    def clues(label: LabelMap) -> dict[str, str]:
        # All blank label maps of a size are equal, so those go by their case's name as well.
        return {"labels": label_voxels(label.array, label.grid), "name": name if label.values == [0] else ""}

    origin = own.origin(source, **clues(found))
    # The labels of a data set were judged when it was opened, with their scans at hand.
    return Verdict(not truth.split and own.made(truth.source, **clues(true)), bool(origin and origin.learnt))


def fair_cases(verdicts: Mapping[str, Verdict]) -> list[str]:
    """The cases to score. Training cases count only if there are no others, and so are what was asked for."""
    if made := [name for name, verdict in verdicts.items() if verdict.model_labelled]:
        if len(made) == len(verdicts):
            raise FewsegError(no_truth(made))
        warn(f"Not scored. {no_truth(made)}")
    drawn = [name for name, verdict in verdicts.items() if not verdict.model_labelled]
    unseen = [name for name in drawn if not verdicts[name].learnt]
    if not unseen:
        warn("The model was trained on all of these cases, so the scores overstate its accuracy. Score other scans.")
    elif len(unseen) < len(drawn):
        warn(f"Not scored, as the model was trained on them: {some(name for name in drawn if verdicts[name].learnt)}.")
    return unseen or drawn
