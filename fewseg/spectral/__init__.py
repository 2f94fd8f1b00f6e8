"""Segmenting spectral X-ray images into materials, without labels.

`segment` and `compare` work on files, `run` in memory, and `PottsMixture` and `PaperClustering` are estimators.
"""

from typing import TYPE_CHECKING

from fewseg.lazy import lazy_names

# Loaded on first use: scikit-learn alone takes longer to import than a small image takes to segment.
if TYPE_CHECKING:
    from fewseg.spectral.bins import Bins as Bins
    from fewseg.spectral.comparison import compare as compare
    from fewseg.spectral.estimators import PaperClustering as PaperClustering
    from fewseg.spectral.estimators import PottsMixture as PottsMixture
    from fewseg.spectral.io.reading import load_bins as load_bins
    from fewseg.spectral.io.reading import load_mask as load_mask
    from fewseg.spectral.materials.simulation import phantom as phantom
    from fewseg.spectral.model import Model as Model
    from fewseg.spectral.pipeline import Result as Result
    from fewseg.spectral.pipeline import run as run
    from fewseg.spectral.pipeline import seed_mask as seed_mask
    from fewseg.spectral.segmentation import segment as segment
    from fewseg.spectral.settings import SpectralSettings as SpectralSettings
    from fewseg.spectral.shell import command_line as command_line
else:
    _HOMES = {
        "Bins": "bins:Bins",
        "Model": "model:Model",
        "PaperClustering": "estimators:PaperClustering",
        "PottsMixture": "estimators:PottsMixture",
        "Result": "pipeline:Result",
        "SpectralSettings": "settings:SpectralSettings",
        "command_line": "shell:command_line",
        "compare": "comparison:compare",
        "load_bins": "io.reading:load_bins",
        "load_mask": "io.reading:load_mask",
        "phantom": "materials.simulation:phantom",
        "run": "pipeline:run",
        "seed_mask": "pipeline:seed_mask",
        "segment": "segmentation:segment",
    }
    __all__ = [*_HOMES]
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)
