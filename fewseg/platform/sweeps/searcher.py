"""Ray's `OptunaSearch` over a study, which another process may have begun."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial
from ray.tune.search.optuna import OptunaSearch

from fewseg.platform.sweeps import search_space
from fewseg.platform.sweeps.search_space import Params, Space
from fewseg.platform.sweeps.study import Study
from fewseg.platform.tracking.studies import TrialRecord

RANDOM_TRIALS = 5
_DRAWS = 200
_METRIC = "score"


class StudySearch(OptunaSearch):
    """Suggests the defaults and the trials that were cut short, then Optuna's draws.

    Optuna knows a trial by its number in the study, as one that cannot run never gets an id from Tune.
    """

    def __init__(self, study: Study) -> None:
        sampler = UntriedSampler(study.space, study.trials, study.seed)
        with search_space.quiet_optuna():
            super().__init__(search_space.distributions(study.space), metric=_METRIC, mode="max", sampler=sampler)
        self._study = study
        self._suggested: dict[str, TrialRecord] = {}
        self._drawn: set[int] = set()
        for record in study.trials:
            self._tell(record)

    def suggest(self, trial_id: str) -> Any:
        while record := self._study.next_record(self._draw):
            if trial := self._study.begin(record):
                self._suggested[trial_id] = record
                return {"trial": trial}
            self._tell(record)
        return self.FINISHED

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Optuna learns only how a trial ended: the scheduler does the pruning."""

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self._tell(self._suggested[trial_id])

    def _draw(self, number: int) -> Params:
        self._drawn.add(number)
        with search_space.quiet_optuna():
            return search_space.decoded(self._study.space, super().suggest(str(number)) or {})

    def _tell(self, record: TrialRecord) -> None:
        score = search_space.score(record)
        if score is None:
            return
        with search_space.quiet_optuna():
            if record["number"] in self._drawn:
                super().on_trial_complete(str(record["number"]), {_METRIC: score})
            elif point := search_space.encoded(self._study.space, record["params"]):
                self.add_evaluated_point(point, score)


class UntriedSampler(BaseSampler):
    """TPE that draws values which none of `trials` has had, for as long as it finds any.

    Each trial has its own seed, so a search that was resumed draws what an unbroken one would.
    """

    def __init__(self, space: Space, trials: Sequence[TrialRecord], seed: int) -> None:
        self._space, self._trials, self._seed = space, trials, seed

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return search_space.distributions(self._space)

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, space: Any) -> dict[str, Any]:
        seed = (self._seed * 1_000_003 + len(self._trials)) % 2**32
        tried = [record["params"] for record in self._trials]
        # TPE gets one try, since it would insist.
        for sampler in [TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed), *[RandomSampler(seed)] * _DRAWS]:
            point = sampler.sample_relative(study, trial, sampler.infer_relative_search_space(study, trial))
            point |= {
                key: sampler.sample_independent(study, trial, key, space[key]) for key in space if key not in point
            }
            params = search_space.decoded(self._space, point)
            if params not in tried:
                break
        return search_space.encoded(self._space, params) or {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise AssertionError(f"{param_name} is drawn together with the other settings.")
