"""The references of a model that has just been trained, from a few seconds of passes over its training scans."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fewseg.console import track, warn
from fewseg.errors import FewsegError
from fewseg.imaging.classes import values_in
from fewseg.imaging.data.dataset import Case, Dataset
from fewseg.trainers.data.cache import prepare_cases
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.references import ENOUGH, References
from fewseg.trainers.inference.sliding_window import Segmenter
from fewseg.trainers.inference.study import Study

T = TypeVar("T")

_MOST = 32
# About three seconds' worth of each. Counting voxels, not seconds, lets a run repeat exactly.
_PASSES, _VOXELS_READ = 250, 1e8


def _spread(items: Sequence[T], count: int) -> list[T]:
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))]


def _sample(model: Model, segmenter: Segmenter, cases: Sequence[Case]) -> list[Case]:
    """As many as a few seconds allow. Scans that it was trained on are in the cache, and need not be read."""
    some, cached = _spread(cases, _MOST), model.learnt.scans
    passed = np.mean([segmenter.voxels_passed(model.plan.prepared_shape(case.grid)) for case in some])
    read = np.mean([math.prod(case.grid.shape) * (case.voxels not in cached) for case in some])
    affordable = min(_PASSES * model.runtime.pass_voxels / passed, _VOXELS_READ / (read + 1))
    return _spread(cases, int(np.clip(affordable, ENOUGH, _MOST)))


def with_references(model: Model, dataset: Dataset) -> Model:
    """With what is usual for the training scans of `dataset`, labelled or not."""
    segmenter = Segmenter(model.network, model.plan, model.runtime, tta=False)
    try:
        cases = _sample(model, segmenter, (*dataset.labelled, *dataset.unlabelled))
        images = prepare_cases(cases, model.classes, model.plan)
        labelled = prepare_cases(_spread(dataset.labelled, _MOST), model.classes, model.plan)
    except (FewsegError, OSError) as error:  # which must not cost a finished run its scores
        warn(f"The model will not flag unusual scans or sizes, as its training scans could not be read again: {error}")
        return model
    studies = [Study.of(segmenter, one.image()) for one in track(images, "Studying scans")]
    drawn = [values_in(np.asarray(one.labels())) for one in labelled]
    presence = [round(sum(index in values for values in drawn) / len(drawn), 3) for index in range(len(model.classes))]
    return replace(model, references=References.of(studies, [case.grid for case in cases], model.plan, presence[1:]))
