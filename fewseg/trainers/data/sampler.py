"""Batches cut from the resident pools, with no help from the host."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.planning.plan import Plan
from fewseg.trainers import workers
from fewseg.trainers.data.augment import Augment
from fewseg.trainers.data.pool import Pool
from fewseg.trainers.data.undrawn import Undrawn
from fewseg.trainers.losses import segmentation_loss

# How far a patch's centre strays from its anchor, in half patches; else structures would always be central.
_STRAY = 0.7


@dataclass(frozen=True)
class Batch:
    """Images are (n, channels, *patch) floats; label maps are (n, *patch) class indices, `IGNORE` where unknown."""

    labelled: Tensor
    labels: Tensor
    unlabelled: Tensor
    """With intensity changes, for a student. None before the warm-up starts; then an even number, unless the
    method changes its `labelled_share`."""
    clean: Tensor
    """The same patches without intensity changes, for a teacher."""
    drafts: Tensor
    """Their pseudo-labels, if the method has stored any."""
    distort: Callable[[Tensor], Tensor]
    """Draws new intensity changes for a further view."""
    undrawn: Undrawn | None = None
    """None unless some scans have only some of the classes drawn."""

    def loss(self, logits: Tensor, within: Tensor | None = None) -> Tensor:
        """The supervised loss for the logits of `labelled`, over all voxels or those `within` a mask.

        Beyond what `labels` hold, it knows where a drawn class is not, in a scan with undrawn ones.
        """
        labels = self.undrawn.labels if self.undrawn else self.labels
        logits = self.undrawn.marginal(logits) if self.undrawn else logits
        return segmentation_loss(logits, labels if within is None else labels.masked_fill(~within, IGNORE))


class Sampler:
    def __init__(self, labelled: Pool, unlabelled: Pool | None, augment: Augment, plan: Plan, batch: int) -> None:
        self.labelled, self.unlabelled, self.augment, self.plan = labelled, unlabelled, augment, plan
        self.batch = batch // workers.count()
        self.device = labelled.image.device
        self._patch = torch.tensor(plan.patch, device=self.device)
        axes = [torch.arange(side, device=self.device) - (side - 1) / 2 for side in plan.patch]
        self._offsets = torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1)

    def advance(self, step: int) -> None:
        for pool in (self.labelled, self.unlabelled):
            if pool:
                pool.advance(step)

    def draw(self, with_unlabelled: bool, labelled_share: float = 1) -> Batch:
        """Beside unlabelled patches, `labelled_share` of the labelled ones are drawn; the rest become unlabelled."""
        unlabelled = self.unlabelled if with_unlabelled else None
        least = min(self.batch, math.ceil(2 / workers.count()))  # The Dice of a single patch is a poor guide.
        kept = max(least, round(self.batch * labelled_share)) if unlabelled else self.batch
        images, labels, undrawn = self._cut(self.labelled, kept)
        distort = self.augment.distort
        images = distort(images)
        if not unlabelled:
            return Batch(images, labels, images[:0], images[:0], labels[:0], distort, undrawn)
        clean, drafts = self.patches(unlabelled, 2 * self.batch + self.batch % 2 - kept)
        return Batch(images, labels, distort(clean), clean, drafts, distort, undrawn)

    def patches(self, pool: Pool, count: int) -> tuple[Tensor, Tensor]:
        """`count` warped patches of `pool` and their label maps."""
        return self._cut(pool, count)[:2]

    def _cut(self, pool: Pool, count: int) -> tuple[Tensor, Tensor, Undrawn | None]:
        dims = self.plan.dims
        draws = workers.uniform(count, 3 + dims, device=self.device)
        ends = pool.chances.cumsum(0)
        slots = torch.searchsorted(ends, (1 - draws[:, 0]) * ends[-1])
        row, column = (draws[:, 1] < self.plan.foreground).long(), (draws[:, 2] * pool.anchors.shape[2]).long()
        anchors, shapes, starts = pool.anchors[slots, row, column], pool.shapes[slots], pool.offsets[slots]
        if dims == 2:
            starts = starts + anchors[:, 0] * shapes[:, 1] * shapes[:, 2]
        sides = shapes[:, -dims:]

        matrices, shifts = self.augment.warps(count)
        middle, slack = (sides - 1) / 2, (sides - self._patch).clamp(min=0) / 2
        centres = anchors[:, -dims:] + (2 * draws[:, 3:] - 1) * _STRAY * self._patch / 2
        centres = centres.clamp(middle - slack, middle + slack) + shifts * self._patch / 2
        points = matrices @ self.augment.bend(self._offsets, count) + centres[..., None]
        images, labels = read_points(pool, starts, sides, points)
        labels = labels.view(count, *self.plan.patch)
        undrawn = Undrawn(labels, pool.undrawn[slots]) if pool.any_undrawn else None
        return images.view(*labels.shape, -1).movedim(-1, 1), undrawn.certain() if undrawn else labels, undrawn


def read_points(pool: Pool, starts: Tensor, sides: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Linear image values (n, p, channels) and nearest labels (n, p) at `points` (n, d, p); zero outside.

    `grid_sample` would need all cases padded to one shape, and their intensities in single precision.
    """
    # In floats for as long as possible: on a CPU, arithmetic on long integers and booleans is several times slower.
    last = (sides[..., None] - 1).float()
    clamped = points.clamp(min=0).minimum(last)
    outside = (points - clamped).abs().amax(1) > 0.5
    low = clamped.floor().minimum((last - 1).clamp(min=0))
    strides = sides.flip(1).cumprod(1).flip(1) // sides * (sides > 1)

    def index_of(voxels: Tensor) -> Tensor:
        return starts[:, None] + (strides[:, None].double() @ voxels.double())[:, 0].long()

    labels = _rows(pool.labels[:, None], index_of((clamped + 0.5).floor()))[..., 0]
    corners = [index_of(low)]
    for stride in strides.unbind(1):
        corners = [index for corner in corners for index in (corner, corner + stride[:, None])]
    values = [_rows(pool.image, index).float() for index in corners]
    for fraction in reversed((clamped - low).unbind(1)):
        values = [a.lerp(b, fraction[..., None]) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0].masked_fill(outside[..., None], 0), labels.masked_fill(outside, 0)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    # Squeezed, because selecting from a vector is several times faster than from a one-column matrix.
    return table.squeeze(1).index_select(0, index.flatten()).view(*index.shape, -1)
