"""Whole recipes. `default` is the settings' own defaults; the others list where they differ."""

from dataclasses import dataclass
from typing import Any

from fewseg.errors import FewsegError, unknown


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


def preset_named(name: object) -> Preset:
    if str(name) not in PRESETS:
        raise FewsegError(unknown("preset", str(name), PRESETS))
    return PRESETS[str(name)]
