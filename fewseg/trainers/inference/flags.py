"""What a user must be told about a scan and its label map, in sentences."""

from typing import TYPE_CHECKING

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.data.profile import ChannelProfile, Profile
from fewseg.imaging.data.traits import Traits
from fewseg.imaging.geometry import Grid
from fewseg.imaging.naming import counted
from fewseg.imaging.planning.plan import Plan

if TYPE_CHECKING:
    from fewseg.trainers.inference.model import Model, Segmentation

# As shares of what was kept. Many good label maps lose doubtful pieces, and a flag on each would hide those that
# matter. A piece that the model was sure of may be real.
_NOTABLE_IF_SURE, _NOTABLE = 0.02, 0.2


class HeldBack(FewsegError):
    """A scan that cannot be of the kind that the model was trained on."""


def misfits(model: "Model", traits: Traits) -> list[str]:
    """Why the model's labels for this scan would be wrong; empty if nothing says so."""
    fixed = [window is not None for window in model.plan.windows]
    return model.profile.misfits(traits, "the model's training scans", fixed)


def require_fit(model: "Model", traits: Traits, force: bool, how: str) -> list[str]:
    """The `misfits` if `force` overrules them; `how` tells the user the way to."""
    causes = misfits(model, traits)
    if causes and not force:
        raise HeldBack(f"The scan is held back. {' '.join(causes)} To label it as it is, {how}.")
    return causes


def guesses(plan: Plan, grid: Grid) -> list[str]:
    """What had to be assumed, as the scan does not state it."""
    if plan.spacing and not plan.resize and not grid.spacing:
        return ["It states no spacing, so it was taken to be at the scale of the model's training scans."]
    return []


def removals(result: "Segmentation", grid: Grid, classes: ClassTable) -> list[str]:
    """A sentence for each class from which cleaning took enough to be worth a look."""

    def amount(voxels: int) -> str:
        ml = grid.voxel_ml and np.format_float_positional(voxels * grid.voxel_ml, 3, fractional=False, trim="-")
        return f"{ml} ml" if ml else counted(voxels, "voxel")

    found = []
    for name, kept, pieces in zip(classes.names[1:], result.voxels, result.removed_by_class, strict=True):
        taken, sure = sum(one.voxels for one in pieces), sum(one.voxels for one in pieces if not one.doubtful)
        if taken > _NOTABLE * kept or sure > _NOTABLE_IF_SURE * kept:
            found.append(
                f"Cleaning removed {counted(len(pieces), 'small or doubtful piece')} of {name}: {amount(taken)}."
            )
    return found


def profile_from_plan(plan: Plan) -> Profile:
    """For a model of format 1, which kept no profile: what its CT windows and its spacing imply."""

    def channel(window: tuple[float, ...] | None) -> ChannelProfile:
        # A window that lies where no tissue does was set for values in other units.
        return ChannelProfile(scales=("hu",) if window and window[0] < 500 and window[-1] - window[0] > 20 else ())

    channels = tuple(map(channel, plan.windows))
    if not plan.spacing:
        return Profile(channels=channels)
    finest = float(np.multiply(plan.spacing, plan.zoom).min())
    if plan.resize:  # the typical size is then the patch's, and no picture has under 16 or over 4096 pixels a side
        widths = 16 * finest, 4096 * finest
    else:
        widths = (float(np.sort(np.multiply(plan.spacing, plan.typical))[-2]),) * 2
    return Profile(channels=channels, finest=(finest, finest), coarsest=(finest, 10 * finest), widths=widths)
