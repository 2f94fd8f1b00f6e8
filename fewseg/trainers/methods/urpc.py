"""Uncertainty-rectified pyramid consistency: heads at several scales of one decoder agree with their mean."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewseg.errors import FewsegError
from fewseg.trainers import workers
from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.methods.base import Kit, Losses, MethodSettings
from fewseg.trainers.methods.parts.features import FeatureMethod
from fewseg.trainers.networks.base import conv


def _drop_out(x: Tensor) -> Tensor:
    return 2 * x * (workers.uniform(*x.shape, device=x.device) < 0.5)


def _drop_peaks(x: Tensor) -> Tensor:
    attention = x.detach().mean(1, keepdim=True)
    share = 0.7 + 0.2 * workers.uniform(len(x), *[1] * (x.ndim - 1), device=x.device)
    return x * (attention < share * attention.amax(list(range(1, x.ndim)), keepdim=True))


def _jitter(x: Tensor) -> Tensor:
    return x * (0.7 + 0.6 * workers.uniform(*x.shape, device=x.device)).to(x.dtype)


_PERTURBATIONS = _jitter, _drop_peaks, _drop_out  # At 1/2, 1/4 and 1/8 of the full size.


class Urpc(FeatureMethod):
    uses_teacher = False

    def __init__(self, options: MethodSettings, kit: Kit) -> None:
        super().__init__(options, kit)
        frame, widths = kit.frame, self.student.widths[1:-1][: len(_PERTURBATIONS)]
        if not widths:
            raise FewsegError(
                f"urpc needs a decoder with two scales or more, and a patch of {list(frame.patch)} leaves one. "
                "Give plan.patch a side of 32 or more."
            )
        self.heads = nn.ModuleList(conv(frame.dims, width, frame.classes, 3) for width in widths)

    def pyramid(self, *batches: Tensor) -> list[Tensor]:
        """Every head's logits at full size, for all `batches` in one pass."""
        images, sizes = torch.cat(batches), [len(batch) for batch in batches]
        finest, *coarser = reversed(self.student.decode(self.student.encode(images)))
        pyramid = [self.student.head(finest)]
        for head, perturb, x in zip(self.heads, _PERTURBATIONS, coarser, strict=False):
            # A batch at a time, as workers share out each batch and not their concatenation.
            logits = head(torch.cat([perturb(part) for part in x.split(sizes)]))
            pyramid.append(functional.interpolate(logits, images.shape[2:]))
        return pyramid

    def supervised(self, batch: Batch) -> Losses:
        return self.fit(self.pyramid(batch.labelled), batch)

    def fit(self, pyramid: list[Tensor], batch: Batch) -> Losses:
        return {"supervised": torch.stack([batch.loss(x[: len(batch.labels)]) for x in pyramid]).mean()}

    def losses(self, batch: Batch) -> Losses:
        pyramid = self.pyramid(batch.labelled, batch.unlabelled)
        log_p = torch.stack([x[len(batch.labelled) :].float().log_softmax(1) for x in pyramid])
        p = log_p.exp()
        mean = p.mean(0)
        divergence = (mean * (mean.clamp(min=1e-30).log() - log_p)).sum(2)
        trust = (-divergence).exp()
        parts = (p - mean).square().mean(2) * trust, trust, divergence
        error, trusted, diverged = workers.total(torch.stack([part.flatten(1).mean(1) for part in parts]))
        consistency = (error / (trusted + 1e-8) + diverged / workers.count()).mean()
        return self.fit(pyramid, batch) | {"consistency": consistency}
