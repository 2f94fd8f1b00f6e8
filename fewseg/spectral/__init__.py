"""Segmenting spectral X-ray images into materials, without labels.

`segment` and `compare` work on files, `run` in memory, and `PottsMixture` and `PaperClustering` are estimators.
"""

from importlib import import_module
from typing import Any

# Loaded on first use: scikit-learn alone takes longer to import than a small image takes to segment.
_HOMES = {
    "Bins": "bins",
    "Model": "model",
    "PaperClustering": "estimators",
    "PottsMixture": "estimators",
    "Result": "pipeline",
    "SpectralSettings": "settings",
    "command_line": "shell",
    "compare": "comparison",
    "load_bins": "io.reading",
    "load_mask": "io.reading",
    "phantom": "materials.simulation",
    "run": "pipeline",
    "seed_mask": "pipeline",
    "segment": "segmentation",
}

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
