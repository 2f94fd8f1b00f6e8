"""The runs that a comparison asks for: variants of methods x networks x label counts x seeds."""

import re
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from fewseg.errors import FewsegError
from fewseg.platform.registry.models import model_folder
from fewseg.platform.sweeps.sweep import dotted
from fewseg.platform.tracking.recipes import BASELINE, within_method
from fewseg.settings import merged, parse_assignments
from fewseg.trainers.methods import method_class
from fewseg.trainers.presets import method_of
from fewseg.trainers.spec import JobSpec, resolve_spec

MOST_RUNS = 5000

Listed = str | int | Iterable[str | int] | None


def listed(given: Listed) -> list[str]:
    """The items of a list, or of text with commas; a comma inside brackets belongs to its item."""
    items = []
    for text in [given] if isinstance(given, str | int) else given or ():
        depth, item = 0, ""
        for char in f"{text},":
            depth += (char in "[{") - (char in "]}")
            if char == "," and not depth:
                items.append(item.strip())
                item = ""
            else:
                item += char
        if depth:
            raise FewsegError(f"{text}: its brackets do not match. Write a variant as 'pict[method.alpha=1]'.")
    return [item for item in items if item]


def expand(
    data: str | Path, shared: Mapping[str, Any], methods: Listed, networks: Listed, labelled: Listed, seeds: int
) -> list[tuple[str, JobSpec]]:
    """Each run's variant and spec, baselines included. One seed of everything comes before the second of anything."""
    variants = [_parsed(text) for text in listed(methods) or [method_of(merged(shared))]]
    for key in shared:
        if _is_option(key) and not any(_takes(name, key) for name, _ in variants):
            raise FewsegError(f"{key} is a setting of none of these methods: {', '.join(n for n, _ in variants)}.")
    if shared.get("data.fold") is not None:
        raise FewsegError("data.fold picks one training of a cross-validation, and `compare` ranks it whole. Drop it.")
    baselines = [(BASELINE, _for_baseline(name, own, shared)) for name, own in variants]
    named = {_label(name, own): (name, own) for name, own in baselines + variants}
    counts = [{"data.labelled": _count(text)} for text in listed(labelled)] or [{}]
    nets = [{"network.name": name} for name in listed(networks)] or [{}]
    _check_size(len(named) * len(counts) * len(nets) * seeds)
    specs = []
    for count, network, (label, (name, own)) in product(counts, nets, named.items()):
        usable = {key: value for key, value in shared.items() if not _is_option(key) or _takes(name, key)}
        settings = usable | count | network | own | {"method.name": name}
        specs.append((label, resolve_spec(data, settings=settings, find_model=model_folder)))
    _check_size(seeds * sum(spec.data.folds or 1 for _, spec in specs))
    return [
        (label, spec.model_copy(update={"seed": (spec.seed + n) % 2**32}))
        for n in range(seeds)
        for label, spec in specs
    ]


def _check_size(trainings: int) -> None:
    if trainings > MOST_RUNS:
        raise FewsegError(f"That is {trainings} trainings, and a comparison may have {MOST_RUNS}. Lower --seeds.")


def _for_baseline(name: str, own: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    """What a variant, or its method's own recipe, changes beyond how it uses the unlabelled scans."""
    recipe = dotted(method_class(name).recipe(str({**shared, **own}.get("preset", "default"))))
    changes = {key: value for key, value in recipe.items() if key not in shared} | dict(own)
    return {key: value for key, value in changes.items() if not within_method(key)}


def _parsed(text: str) -> tuple[str, dict[str, Any]]:
    """A method's name and its own settings."""
    found = re.fullmatch(r"([^\[\]]+?)\s*(?:\[(.*)\])?", text)
    if not found or not all("=" in pair for pair in listed(found[2])):
        raise FewsegError(f"--methods {text}: write a name, or a name with settings, as 'pict[method.alpha=1]'.")
    own = dotted(parse_assignments(listed(found[2])))
    for key in own.keys() & {"seed", "workers", "device", "method.name", "data.fold"}:
        raise FewsegError(f"--methods {text}: {key} cannot be set for one variant. Set it for the whole comparison.")
    return found[1], own


def _label(name: str, own: Mapping[str, Any]) -> str:
    pairs = (f"{key}={'null' if value is None else value}" for key, value in own.items())
    return f"{name}[{','.join(pairs)}]" if own else name


def _is_option(key: str) -> bool:
    return key.startswith("method.") and key != "method.name"


def _takes(method: str, key: str) -> bool:
    return key.split(".")[1] in method_class(method).Options.model_fields


def _count(text: str) -> int | None:
    if text != "all" and not text.isdecimal():
        raise FewsegError(f"--labelled {text}: give numbers of patients, such as 3,7, or 'all'.")
    return None if text == "all" else int(text)
