"""Whole recipes, and what the user states on top of one. This module needs no torch.

`default` is the settings' own defaults; the other presets list where they differ.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewseg.errors import FewsegError, unknown
from fewseg.files import require_paths
from fewseg.settings import merged, read_settings


@dataclass(frozen=True)
class Preset:
    method: str
    """Used unless another is named."""
    batch: dict[int, int]
    """Labelled patches a step, in 2D and in 3D."""
    settings: dict[str, Any]


_PAPER = {
    "steps": 30_000,
    "supervised_weight": 2,
    "plan": {"resize": True, "scaling": "slice", "context": 0, "foreground": 0},
    "network": {"norm": "instance", "activation": "relu", "dropout": 0.5},
    "optimiser": {"name": "sgd", "rate": 0.01, "weight_decay": 1e-4, "ramp_steps": 0},
    "ema": {"predicts": False},
    "warmup": {"length": 1, "start": 0, "fit": 0},
    "augment": {"rotation": 0.35, "rotation_chance": 0.25, "zoom": (0, 0)}
    | dict.fromkeys(("aspect", "shift", "gamma", "contrast", "brightness", "blur", "noise"), 0),
    "scoring": {"validations": 150, "keep": "best", "enhanced": False},
}

_QUICK = {
    "steps": 1500,
    "plan": {"patch_2d": 80, "patch_3d": 37, "context": 0.6},
    "network": {"slim": True, "dropout": 0},
    "optimiser": {"rate": 0.015},
    "ema": {"decay": 0.98},
    "warmup": {"start": 0.4},
    "scoring": {"validations": 5, "plain": False},
}

PRESETS = {
    "default": Preset("relabel", {2: 8, 3: 2}, {}),
    "paper": Preset("pict", {2: 4, 3: 2}, _PAPER),
    "quick": Preset("pict", {2: 4, 3: 2}, _QUICK),
}


def stated(
    config: str | Path | None = None, settings: Mapping[str, Any] | None = None, **options: Any
) -> dict[str, Any]:
    """What the user has set, nested. Later layers win: the `config` file, `train`'s `options`, `settings`."""
    require_paths("Give a YAML or JSON file, or pass a dict as `settings`.", config=config)
    given = {
        "data.labelled" if key == "labelled" else key: value for key, value in options.items() if value is not None
    }
    return merged(*map(_named, (read_settings(config) if config else {}, given, settings or {})))


def preset_of(given: Mapping[str, Any]) -> Preset:
    """The preset that `stated` settings choose."""
    name = str(given.get("preset", "default"))
    if name not in PRESETS:
        raise FewsegError(unknown("preset", name, PRESETS))
    return PRESETS[name]


def method_of(given: Mapping[str, Any]) -> str:
    """The method that `stated` settings name, or else their preset's."""
    return str((given.get("method") or {}).get("name", preset_of(given).method))


def source_of(data: str | Path) -> str:
    """`data` as a job records it, whatever the working folder."""
    require_paths("Save the scans in a folder, under images/ and labels/, and give that folder.", data=data)
    return str(data) if "://" in str(data) else str(Path(data).expanduser().resolve())


def _named(layer: Mapping[str, Any]) -> dict[str, Any]:
    """`method: pict` is short for `method: {name: pict}`, and likewise for the network."""
    short = {key for key in ("method", "network") if not isinstance(layer.get(key), Mapping | None)}
    return {f"{key}.name" if key in short else key: value for key, value in layer.items()}
