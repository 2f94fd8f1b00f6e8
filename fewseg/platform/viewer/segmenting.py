"""The model's labels for a scan, numbered and named for a viewer."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
from pydantic import BaseModel

from fewseg.imaging.data.inspection import voxel_digest
from fewseg.imaging.data.own_output import note, origin_of
from fewseg.imaging.data.traits import traits_of
from fewseg.imaging.geometry import Scan
from fewseg.imaging.io.formats import family
from fewseg.platform.viewer.legend import Legend
from fewseg.platform.viewer.showing import shown_grid
from fewseg.trainers.inference.estimate import estimate
from fewseg.trainers.inference.flags import require_fit
from fewseg.trainers.inference.model import Model
from fewseg.trainers.runtime import explain_out_of_memory


class InferParams(BaseModel):
    tta: bool = True
    clean: bool = True
    force: bool = False
    result_extension: Literal[".nii.gz", ".nii", ".nrrd", ".seg.nrrd", ".mha"] = ".nii.gz"
    result_dtype: str | None = None
    """The extension asks for uint8, and takes the value n for the nth name. Others get the data set's values."""


@dataclass(frozen=True)
class Segmented:
    file: bytes
    names: dict[int, str]
    """Of the values in the file."""
    estimated_dice: float
    flags: list[str]


def segment(model: Model, legend: Legend, scan: Scan, params: InferParams, scratch: Path) -> Segmented:
    causes = require_fit(model, traits_of(scan), params.force, "tick `force` among the options of infer")
    with explain_out_of_memory("Crop the scan."):
        result = model.segment(scan, tta=params.tta, clean=params.clean)
    values = [legend.value_of(name) or 0 for name in model.classes.names[1:]]
    stored = np.array([0, *values], np.min_scalar_type(max(values)))[result.labels]
    # As it would be stored if it came back, so that it is then known for the model's own.
    note(origin := origin_of(stored, scan.grid, voxel_digest(scan.array, scan.grid), model.learnt))
    by_place = params.result_dtype == "uint8"
    names = {place if by_place else value: legend.offered[value] for place, value in enumerate(values, 1)}
    with TemporaryDirectory(dir=scratch) as folder:
        path, labels = Path(folder, f"labels{params.result_extension}"), result.labels if by_place else stored
        family(params.result_extension).write(path, labels[None], shown_grid(scan.grid), None, names, origin.mark)
        estimated = estimate(model, result, scan.grid)
        return Segmented(path.read_bytes(), names, estimated.dice, [*causes, *estimated.flags])
