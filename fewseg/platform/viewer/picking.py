"""Which scan to label next."""

import random
from dataclasses import replace
from itertools import chain

from fewseg.console import warn
from fewseg.imaging.data.dataset import Case
from fewseg.platform.viewer.contents import Contents
from fewseg.trainers.inference.model import Model
from fewseg.trainers.suggestion.cold_start import rank_unlabelled
from fewseg.trainers.suggestion.doubts import rank_cases, unfit_cases
from fewseg.trainers.suggestion.intruders import find_intruders, without

STRATEGIES = {
    "suggested": "Typical and varied scans at first; with a model, those that it doubts most",
    "first": "In the order of their names",
    "random": "At random",
}


class Picker:
    """A scan that was passed over comes again only after all the others."""

    def __init__(self, keep_odd: bool) -> None:
        self._keep_odd = keep_odd
        self._offered: set[str] = set()
        self._reported: set[str] = set()
        self._model: Model | None = None
        self._studied: set[Case] = set()
        self._ranking: list[Case] = []

    def next(self, strategy: str, contents: Contents, model: Model | None) -> Case | None:
        if strategy == "suggested":
            ranked = self._suggested(contents, model)
        else:
            cases = contents.candidates
            ranked = random.sample(cases, len(cases)) if strategy == "random" else cases
        if not (fresh := [case for case in ranked if case.name not in self._offered]):
            self._offered.clear()
        if case := next(chain(fresh, ranked), None):
            self._offered.add(case.name)
        return case

    def _suggested(self, contents: Contents, model: Model | None) -> list[Case]:
        """Ranking runs the model over every scan, so it is kept until there is a new model or a new scan."""
        candidates = set(contents.candidates)
        if model is not self._model or not candidates <= self._studied:
            self._ranking, self._model, self._studied = self._rank(contents, model), model, candidates
        return [case for case in self._ranking if case in candidates]

    def _rank(self, contents: Contents, model: Model | None) -> list[Case]:
        dataset = replace(contents.dataset, unlabelled=tuple(contents.candidates))
        odd = unfit_cases(model, dataset, self._keep_odd) if model else find_intruders(dataset, self._keep_odd)
        if model and len(odd) == len(dataset.unlabelled):  # such as one from another scanner, to start training from
            return self._rank(contents, None)
        for case, cause in odd.items():
            if case.name not in self._reported:
                self._reported.add(case.name)
                warn(f"{case.name} is not suggested. {cause}")
        dataset = without(dataset, odd)
        if model:
            return [case for case, _, _ in rank_cases(model, dataset, len(dataset.unlabelled))]
        return list(rank_unlabelled(dataset, keep_odd=True))  # the intruders are out already
