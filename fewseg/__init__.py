"""Medical image segmentation from few labels, or none.

Every command of the command line is a function here, under the same name.
"""

from importlib import import_module
from typing import Any

from fewseg.errors import FewsegError

__version__ = "0.1.0"

# Loaded on first use, so that `import fewseg` pulls in neither torch nor Ray.
_HOMES = {
    "check": "platform.commands.checking",
    "compare": "platform.sweeps.comparison",
    "demo": "platform.commands.demo",
    "evaluate": "imaging.metrics.evaluation",
    "export": "platform.commands.model_tools",
    "load_model": "platform.registry.models",
    "predict": "platform.commands.prediction",
    "push": "platform.s3",
    "register": "platform.registry.models",
    "register_method": "trainers.methods",
    "resume": "platform.commands.training",
    "suggest": "platform.commands.model_tools",
    "train": "platform.commands.training",
    "tune": "platform.sweeps.tuning",
    "ui": "platform.ui.servers",
}
_MODULES = {"jobs": "platform.on_ray.jobs", "spectral": "spectral"}

__all__ = ["FewsegError", *_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"fewseg.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"fewseg.{_MODULES[name]}")
    raise AttributeError(f"module 'fewseg' has no attribute {name!r}")
