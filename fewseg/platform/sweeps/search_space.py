"""Which settings a search varies, and how Optuna sees them."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from fewseg.errors import FewsegError
from fewseg.platform.sweeps.sweep import dotted
from fewseg.platform.tracking.studies import TrialRecord, scores_differ
from fewseg.settings import Settings, flattened, validated
from fewseg.trainers.methods import method_class
from fewseg.trainers.methods.parts.mixup import MixupOptions
from fewseg.trainers.spec import JobSpec

Params = dict[str, Any]

_FIXED = {
    "data": "trials would not be scored on the same cases",
    "scoring": "trials would not be scored in the same way",
    "seed": "the best trial would only be the luckiest",
    **dict.fromkeys(("source", "preset", "workers", "device"), "all trials share it"),
}


class _Bounds(Settings):
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False
    mirrored: bool = False
    """Optuna sees 1 - value: what matters in a decay is how near it is to 1."""

    def distribution(self) -> BaseDistribution:
        low, high = sorted(map(self._mirror, (self.low, self.high)))
        if isinstance(low, int) and isinstance(high, int):
            return IntDistribution(low, high, log=self.log)
        return FloatDistribution(low, high, log=self.log)

    def encoded(self, value: Any) -> float | None:
        return self._mirror(value) if value is not None and self.low <= value <= self.high else None

    def decoded(self, drawn: float) -> Any:
        drawn = drawn if isinstance(drawn, int) else float(f"{drawn:.3g}")  # as one would type it
        return min(max(self._mirror(drawn), self.low), self.high)

    def described(self) -> Any:
        return {"low": self.low, "high": self.high, "log": self.log}

    def _mirror(self, value: float) -> float:
        return round(1 - value, 12) if self.mirrored else value


@dataclass(frozen=True)
class Choice:
    values: list[Any]

    def distribution(self) -> BaseDistribution:
        return CategoricalDistribution(range(len(self.values)))  # Optuna takes no lists as values

    def encoded(self, value: Any) -> float | None:
        return self.values.index(value) if value in self.values else None

    def decoded(self, drawn: float) -> Any:
        return self.values[int(drawn)]

    def described(self) -> Any:
        return self.values


Space = dict[str, Range | Choice]


def default_space(spec: JobSpec, unlabelled: bool) -> dict[str, Any]:
    """As a search-space file would have it: only what can change the result of this method on this data."""
    method = method_class(spec.method.name)
    semi = unlabelled and method.uses_unlabelled
    space: dict[str, Any] = {}
    if semi and isinstance(spec.method, MixupOptions):
        space["method.alpha"] = {"low": 0.1, "high": 4, "log": True}
    if spec.ema.predicts or (semi and method.uses_teacher):
        space["ema.decay"] = {"low": 0.9, "high": 0.999, "log": True}
    if semi:
        peak = spec.warmup.peak or 1
        space["warmup.shape"] = ["gaussian", "linear", "cosine", "constant"]
        space["warmup.length"] = {"low": 0.05, "high": 1, "log": True}
        space["warmup.peak"] = {"low": peak / 4, "high": peak * 4, "log": True}
    return space


def build_space(entries: Mapping[str, Any], resolve: Callable[[Params], JobSpec]) -> Space:
    """Every bound and choice is tried as a setting now, so that no trial fails on one later."""
    space: Space = {}
    for key, entry in _entries(entries):
        if reason := _FIXED.get(key.partition(".")[0]):
            raise FewsegError(f"{key} cannot be searched: {reason}.")

        def typed(value: Any, key: str = key) -> Any:
            return value_of(resolve({key: value}), key)

        if isinstance(entry, list) and entry:
            values = list(map(typed, entry))
            space[key] = Choice([value for place, value in enumerate(values) if value not in values[:place]])
            continue
        if not isinstance(entry, Mapping):
            raise FewsegError(f"{key}: give a list of choices, as [8, 16], or a range, as {{low: 0.1, high: 1}}.")
        try:
            bounds = validated(_Bounds, entry)
        except FewsegError as error:
            raise FewsegError(f"The range of {key}: {error}") from None
        low, high = typed(bounds.low), typed(bounds.high)
        if isinstance(low, bool):
            raise FewsegError(f"{key} is on or off; write [true, false].")
        mirrored = bounds.log and key == "ema.decay"
        if low >= high or (bounds.log and low <= 0 and not mirrored):
            raise FewsegError(f"{key}: low must be less than high and, with log, more than 0.")
        space[key] = Range(low, high, bounds.log, mirrored)
    return space


def value_of(spec: JobSpec, key: str) -> Any:
    values = flattened(spec.model_dump(mode="json"))
    if key not in values:
        raise FewsegError(f"{key} is a group of settings. Name one of them.")
    return values[key]


def described(space: Space) -> dict[str, Any]:
    return {key: dimension.described() for key, dimension in space.items()}


def distributions(space: Space) -> dict[str, BaseDistribution]:
    return {key: dimension.distribution() for key, dimension in space.items()}


def encoded(space: Space, params: Params) -> dict[str, Any] | None:
    """Settings as Optuna sees them; None if they lie outside the space, as the defaults may."""
    point = {key: dimension.encoded(params[key]) for key, dimension in space.items()}
    return None if None in point.values() else point


def decoded(space: Space, point: Mapping[str, Any]) -> Params:
    return {key: dimension.decoded(point[key]) for key, dimension in space.items()}


def score(trial: TrialRecord) -> float | None:
    """What Optuna ranks a trial by; None until it has ended.

    A Dice from halfway cannot be set against a final one, so stopped trials rank below complete ones, and failed ones
    below those.
    """
    handicap = {"COMPLETE": 0, "PRUNED": 1, "FAIL": 2}.get(trial["state"])
    return None if handicap is None else (trial["dice"] or 0) - handicap


def importances(space: Space, trials: Sequence[TrialRecord]) -> dict[str, float]:
    """Each setting's share in what sets the best trials apart; nothing until there are three scores that differ."""
    ended = [
        optuna.trial.create_trial(value=value, params=point, distributions=distributions(space))
        for trial in trials
        if (value := score(trial)) is not None and (point := encoded(space, trial["params"]))
    ]
    if len(ended) < 3 or not scores_differ(trials) or len({trial.value for trial in ended}) == 1:
        return {}
    with quiet_optuna():
        study = optuna.create_study(direction="maximize")
        study.add_trials(ended)
        return {key: float(share) for key, share in optuna.importance.get_param_importances(study).items()}


def _entries(entries: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Keys may be dotted or nested, as in a settings file."""
    for name, entry in entries.items():
        if isinstance(entry, Mapping) and not entry.keys() & _Bounds.model_fields and "." not in f"{prefix}{name}":
            yield from _entries(entry, f"{name}.")
        else:
            yield next(iter(dotted({f"{prefix}{name}": ""}))), entry


@contextmanager
def quiet_optuna() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(before)
