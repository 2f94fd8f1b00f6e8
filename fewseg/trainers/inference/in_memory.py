"""Label an array or an image in memory, as `predict` labels its file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from pydantic import Field

from fewseg.console import warn
from fewseg.errors import FewsegError
from fewseg.imaging.data.inspection import voxel_digest
from fewseg.imaging.data.own_output import note, origin_of
from fewseg.imaging.data.traits import traits_of
from fewseg.imaging.geometry import times
from fewseg.imaging.io.in_memory import read_in_memory
from fewseg.settings import Settings, validated
from fewseg.trainers.inference.estimate import estimate
from fewseg.trainers.inference.flags import require_fit
from fewseg.trainers.runtime import explain_out_of_memory

if TYPE_CHECKING:
    import SimpleITK as sitk
    from nibabel.filebasedimages import FileBasedImage
    from nibabel.nifti1 import Nifti1Image

    from fewseg.trainers.inference.model import Model

# `nibabel.load` promises no more than a FileBasedImage.
Image = TypeVar("Image", np.ndarray, "Nifti1Image", "FileBasedImage", "sitk.Image")
Spacing = Sequence[float] | np.ndarray | None


class LabellingOptions(Settings):
    tta: bool = True
    """Average over the flips that the plan allows."""
    clean: bool = True
    """Remove small and doubtful pieces of each class that was one piece in training."""
    overlap: float | None = Field(None, ge=0, le=0.9)
    """Least overlap of neighbouring windows."""
    force: bool = False
    """Label a scan even if it cannot be of the training scans' kind."""


def label_image(model: "Model", image: Any, spacing: Spacing, *, may_guess: bool = False, **options: Any) -> Any:
    """The user's label values, as an object like `image`. With `may_guess`, an array may lack its spacing."""
    chosen = validated(LabellingOptions, options)
    scan, wrap = read_in_memory(image, model.plan.channels, spacing)
    if model.plan.spacing and isinstance(image, np.ndarray) and spacing is None and not may_guess:
        raise FewsegError(
            f"The model works at {times(model.plan.spacing)} mm, and an array does not say how large its voxels are. "
            "Give spacing=(z, y, x) in mm, or (y, x) for a slice; or give a SimpleITK or nibabel image."
        )
    causes = require_fit(model, traits_of(scan), chosen.force, "set force to True")
    with explain_out_of_memory("Crop the scan."):
        result = model.segment(scan, **chosen.model_dump(exclude={"force"}))
    for flag in (*causes, *estimate(model, result, scan.grid).flags):
        warn(flag)
    values = model.classes.decode(result.labels)
    note(origin_of(values, scan.grid, voxel_digest(scan.array, scan.grid), model.learnt))
    return wrap(values)
