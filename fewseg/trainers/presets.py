"""Whole recipes, and what the user states on top of one. This module needs no torch.

A preset lists where it differs from the settings' own defaults. A new setting's own default must leave training as it
was, since a stopped run of an earlier release goes on with it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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
    on_gpu: dict[str, Any] = field(default_factory=dict)
    """Where a GPU gets more."""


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

_RECIPE = {
    "plan": {"context": 1, "label_loss": 0.025, "tolerance": 0.25},
    "network": {"slim": True, "stride": 2, "activation": "relu", "dropout": 0},
    "augment": {"elastic": 0.06, "bias": 0.4, "curve": 0.15, "ending": 0.35},
    "warmup": {"start": 0.25},
    "scoring": {"validations": 5},
}

_QUICK = {
    "steps": 2200,
    "plan": {"patch_2d": 96, "patch_3d": 37},
    "optimiser": {"rate": 0.015},
    "ema": {"decay": 0.98},
    "scoring": {"plain": False},
}

_CPU = {
    "steps": 6000,
    "plan": {"patch_2d": 112, "patch_3d": 46, "label_loss": 0.02},
    "network": {"stride_from": 38},
    "optimiser": {"rate": 0.01},
}

_GPU = {
    "steps": 20_000,
    "plan": {"patch_2d": 224, "patch_3d": 96, "label_loss": 0.01},
    "network": {"width": 32, "stride_from": 72},
    "optimiser": {"rate": 0.005},
    "scoring": {"validations": 20},
}

PRESETS = {
    "default": Preset("relabel", {2: 8, 3: 2}, merged(_RECIPE, _CPU), _GPU),
    "paper": Preset("pict", {2: 4, 3: 2}, _PAPER),
    "quick": Preset("relabel", {2: 4, 3: 2}, merged(_RECIPE, _QUICK)),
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


def preset_settings(given: Mapping[str, Any], has_gpu: Callable[[], bool]) -> dict[str, Any]:
    """The settings of that preset, for the device that the run will have."""
    preset, device = preset_of(given), given.get("device", "auto")
    more = preset.on_gpu and (device == "cuda" or (device == "auto" and has_gpu()))
    return merged(preset.settings, preset.on_gpu if more else {})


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
