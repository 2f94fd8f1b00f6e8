import math
from statistics import median
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fewseg import FewsegError
from fewseg.platform.sweeps.search_space import build_space, default_space, importances
from fewseg.platform.sweeps.searcher import StudySearch
from fewseg.trainers.spec import resolve_spec

WARMUP = {"warmup.shape", "warmup.length", "warmup.peak"}


def resolve(params):
    return resolve_spec("data", method="pict", settings=params)


def space_of(text):
    return build_space(yaml.safe_load(text), resolve)


def search(space, count, score=lambda params: 0.5, seed=0, earlier=()):
    """The trials that Optuna adds to `earlier`, until there are `count` or it repeats one."""
    trials = list(earlier)

    def next_record(draw):
        params = draw(len(trials))
        if all(params != trial["params"] for trial in trials):
            trials.append({"number": len(trials), "params": params, "state": "COMPLETE", "dice": score(params)})
            return trials[-1]
        return None

    searcher = StudySearch(SimpleNamespace(space=space, trials=trials, seed=seed, next_record=next_record, begin=bool))
    while len(trials) < count and searcher.suggest("id") != searcher.FINISHED:
        searcher.on_trial_complete("id")
    return trials


@pytest.mark.parametrize(
    ("method", "preset", "unlabelled", "keys"),
    [
        ("pict", "paper", True, {"method.alpha", "ema.decay", *WARMUP}),
        ("relabel", "default", True, {"ema.decay", *WARMUP}),
        ("cps", "paper", True, WARMUP),
        ("pict", "default", False, {"ema.decay"}),
        ("supervised", "default", True, {"ema.decay"}),
        ("supervised", "paper", True, set()),
    ],
)
def test_the_default_space_has_what_the_method_uses(method, preset, unlabelled, keys):
    assert default_space(resolve_spec("data", method=method, preset=preset), unlabelled).keys() == keys


def test_a_file_may_nest_its_keys_and_write_numbers_as_people_do():
    space = space_of(
        """
        optimiser: {rate: {low: 1e-4, high: 1e-2, log: true}, weight_decay: [0, 1e-4, 0.0001]}
        warmup.peak: {low: 1, high: 3}
        batch: {low: 2, high: 8}
        augment.zoom: [[0, 0], [0.1, 0.2]]
        network: [unet]
        """
    )
    assert space["optimiser.weight_decay"].values == [0, 1e-4]
    drawn = [trial["params"] for trial in search(space, 4)]
    assert all(1e-4 <= params["optimiser.rate"] <= 1e-2 and type(params["batch"]) is int for params in drawn)
    assert any(params["warmup.peak"] % 1 for params in drawn)
    assert all(list(resolve(params).augment.zoom) == params["augment.zoom"] for params in drawn)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ema.decai: [0.9]", "Did you mean 'decay'"),
        ("ema.decay: {low: 0.9, high: 1}", "ema.decay.*less than 1"),
        ("ema.decay: {low: 0.99, high: 0.9}", "less than high"),
        ("ema.decay: {min: 0.9, max: 0.99}", "range of ema.decay.*'min'"),
        ("ema.decay: 0.9", "list of choices"),
        ("ema.decay: []", "list of choices"),
        ("ema.predicts: {low: 0, high: 1}", "on or off"),
        ("ema: [{decay: 0.9}]", "group"),
        ("warmup.peak: {low: 0, high: 1, log: true}", "more than 0"),
        ("warmup.shape: [linear, square]", "square"),
        ("data.split_seed: [0, 1]", "same cases"),
        ("scoring: {test: [true]}", "cannot be searched"),
        ("seed: [0, 1]", "luckiest"),
    ],
)
def test_a_bad_entry_is_named(text, message):
    with pytest.raises(FewsegError, match=message):
        space_of(text)


@given(st.integers(0, 2**32 - 1))
def test_a_small_space_is_tried_once_through(seed):
    trials = search(space_of("{network.width: {low: 4, high: 6}, ema.predicts: [true, false]}"), 20, seed=seed)
    assert len({tuple(trial["params"].values()) for trial in trials}) == len(trials) == 6


def test_the_search_homes_in_and_finds_what_matters():
    space = build_space(default_space(resolve({}), True), resolve)

    def miss(params):
        return abs(math.log10((1 - params["ema.decay"]) / 0.003))

    trials = search(space, 40, lambda params: 0.9 - 0.1 * miss(params))
    assert median(miss(trial["params"]) for trial in trials[20:]) < 0.25, "a random draw's is 0.52"
    shares = importances(space, trials)
    assert max(shares, key=shares.get) == "ema.decay" and sum(shares.values()) == pytest.approx(1)


def test_defaults_outside_the_space_and_unfinished_trials_do_no_harm():
    space = space_of("batch: {low: 2, high: 8}")
    states = {None: "COMPLETE", 2: "RUNNING", 3: "FAIL", 4: "INTERRUPTED"}
    trials = [
        {"number": 0, "params": {"batch": batch}, "state": state, "dice": None} for batch, state in states.items()
    ]
    assert search(space, 5, earlier=trials)[4]["params"]["batch"] > 4
    assert importances(space, trials) == {}


def test_trials_that_all_score_alike_give_no_importances():
    space = space_of("batch: {low: 2, high: 8}")
    states = dict(enumerate(["COMPLETE", "COMPLETE", "PRUNED", "PRUNED", "FAIL"], 2))
    trials = [{"params": {"batch": batch}, "state": state, "dice": 0.0} for batch, state in states.items()]
    assert importances(space, trials) == {}
    trials[0]["dice"] = 0.4
    assert importances(space, trials) == {"batch": 1}
