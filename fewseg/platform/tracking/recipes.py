"""What decides a run's scores but for its seed: what sets two runs apart, and names that say so."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fewseg.platform.tracking import folds

BASELINE = "supervised"
LABELS = "labels="
CODE = "code="

# These leave a score as it is. The data settings count through the fingerprint.
_INCIDENTAL = ("seed", "source", "checkpoint_minutes", "scoring.test", "scoring.plain")
_FOLDING = ("data.folds", "data.split_seed")


def within_method(key: str) -> bool:
    """Whether a setting only says how the unlabelled scans are used, and so means nothing to the baseline."""
    return key.startswith(("method.", "warmup."))


@dataclass(frozen=True, eq=False)
class Recipe:
    method: str
    network: str
    preset: str
    labelled: int
    fingerprint: str
    version: str
    code: str
    """fewseg's training code and, each after a "+", the user's own network and method."""
    settings: dict[str, Any]

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        def counts(key: str) -> bool:
            if key.startswith("data."):
                return key in _FOLDING and record["kind"] == folds.KIND
            return key not in _INCIDENTAL and not (record["method"] == BASELINE and within_method(key))

        tags = record["tags"]
        return cls(
            **{key: record[key] for key in ("method", "network", "preset", "labelled", "fingerprint")},
            version=tags.get("version", ""),
            code=tags.get("training_code") or tags.get("code", ""),  # release 0.1.0 hashed the whole package
            settings={key: value for key, value in record["settings"].items() if counts(key)},
        )

    @property
    def key(self) -> tuple[str, ...]:
        """Equal for the seeds of one row."""
        return self.method, self.fingerprint, self.version, self.code, json.dumps(self.settings, sort_keys=True)

    def beyond(self, baseline: Self, keys: Sequence[str]) -> list[str]:
        """All but the method in which this differs from `baseline`. Of the settings, only `keys` can differ."""
        same_code = self.version == baseline.version and f"{self.code}+".startswith(f"{baseline.code}+")
        settings = [key for key in keys if self.settings.get(key) != baseline.settings.get(key)]
        return [
            *["the labels or scans"] * (self.fingerprint != baseline.fingerprint),
            *["the training code"] * (not same_code),
            *(key for key in settings if not within_method(key)),
        ]


def varying(recipes: Sequence[Recipe]) -> list[str]:
    """The settings on which the recipes do not all agree."""
    first, keys = recipes[0].settings, {key for recipe in recipes for key in recipe.settings}
    return sorted(key for key in keys if any(recipe.settings.get(key) != first.get(key) for recipe in recipes))


def names(recipes: Sequence[Recipe]) -> dict[Recipe, str]:
    """Each method with whatever else sets it apart in a table of `recipes`, which come oldest first.

    The network and the label count have columns. Those, a preset and a release each stand for the settings that they
    bring, so a setting is named where it differs between recipes that agree in them. The steps are always named.
    """
    parts: dict[Recipe, dict[str, str]] = {recipe: {} for recipe in recipes}

    def name_settings(kin: Callable[[Recipe], Hashable], wanted: Callable[[str], bool]) -> None:
        for family in _families(recipes, kin):
            for key in filter(wanted, varying(family)):
                values = {recipe: recipe.settings[key] for recipe in family if key in recipe.settings}
                for recipe, text in zip(values, _texts(list(values.values())), strict=True):
                    parts[recipe][key] = f"{key}={text}"

    def name_origin(key: str, kin: Callable[[Recipe], Hashable], text: Callable[[Recipe], str]) -> None:
        for family in _families(recipes, kin):
            if len(set(map(text, family))) > 1:
                for recipe in family:
                    parts[recipe][key] = text(recipe)

    name_settings(lambda one: None, lambda key: key in ("preset", "steps"))
    name_settings(lambda one: (one.version, one.preset), _is_general)
    name_settings(lambda one: (one.version, one.preset, one.network), lambda key: key.startswith("network."))
    name_settings(lambda one: (one.version, one.preset, one.method), within_method)
    for family in _families(recipes, lambda one: one.labelled):
        versions = list(dict.fromkeys(recipe.fingerprint for recipe in family))
        for recipe in family if len(versions) > 1 else ():
            parts[recipe][LABELS] = f"{LABELS}v{versions.index(recipe.fingerprint) + 1}"
    name_origin("release", lambda one: None, lambda one: f"release={one.version}")
    name_origin(CODE, lambda one: one.version, lambda one: CODE + _brief(one.code.partition("+")[0]))
    name_origin(CODE, lambda one: (one.version, one.method, one.network), lambda one: CODE + _brief(one.code))
    return {one: f"{one.method}[{','.join(shown.values())}]" if shown else one.method for one, shown in parts.items()}


def _is_general(key: str) -> bool:
    return not (within_method(key) or key.startswith("network."))


def _brief(code: str) -> str:
    return "+".join(part[-6:] for part in code.split("+"))


def _families(recipes: Sequence[Recipe], kin: Callable[[Recipe], Hashable]) -> list[list[Recipe]]:
    found = defaultdict(list)
    for recipe in recipes:
        found[kin(recipe)].append(recipe)
    return list(found.values())


def _texts(values: Sequence[Any]) -> list[str]:
    """As `--set` takes them, with numbers cut short unless two would then look alike."""
    whole = [value if isinstance(value, str) else json.dumps(value, separators=(",", ":")) for value in values]
    brief = [f"{value:.4g}" if isinstance(value, float) else text for value, text in zip(values, whole, strict=True)]
    return brief if len(set(brief)) == len(set(whole)) else whole
