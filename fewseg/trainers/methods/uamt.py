"""Uncertainty-aware Mean Teacher: the student follows the teacher only where its noisy passes agree."""

import math
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from fewseg.trainers import workers
from fewseg.trainers.losses import probabilities
from fewseg.trainers.methods.mean_teacher import MeanTeacher, NoiseOptions

_DROPOUTS = nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout


class UamtOptions(NoiseOptions):
    passes: int = Field(8, ge=1)
    """Passes of the teacher, with noise and dropout, from which uncertainty is estimated."""


class Uamt(MeanTeacher):
    Options = UamtOptions

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        return super().recipe(preset) | ({"method.passes": 2} if preset == "quick" else {})

    def entropy(self, clean: Tensor) -> Tensor:
        for layer in self.teacher.modules():
            layer.training = isinstance(layer, _DROPOUTS)
        mean = self.teach(self.noisy(clean))
        for _ in range(self.options.passes - 1):
            mean += self.teach(self.noisy(clean))
        self.teacher.eval()
        return torch.special.entr(mean / self.options.passes).sum(1)

    def consistency(self, logits: Tensor, clean: Tensor) -> Tensor:
        errors = (probabilities(logits) - self.teach(self.noisy(clean))).square().sum(1)
        ramp = (-5 * (1 - self.kit.progress) ** 2).exp()
        sure = (self.entropy(clean) < (0.75 + 0.25 * ramp) * math.log(2)).float()
        error, voxels = workers.total(torch.stack([(errors * sure).sum(), sure.sum()]))
        return error / (2 * voxels).clamp(min=1)
