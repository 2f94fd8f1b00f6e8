"""Mean Teacher: the student agrees with its own moving average on a perturbed image."""

from typing import Any

from pydantic import Field
from torch import Tensor

from fewseg.trainers import workers
from fewseg.trainers.data.sampler import Batch
from fewseg.trainers.losses import consistency_loss
from fewseg.trainers.methods.base import Losses, MethodSettings, together
from fewseg.trainers.methods.parts.ssl4mis import Ssl4misMethod


class NoiseOptions(MethodSettings):
    noise: float = Field(0.02, ge=0)
    """Standard deviation of the noise on the teacher's images; it is clipped at twice that."""


class MeanTeacher(Ssl4misMethod):
    Options = NoiseOptions

    @classmethod
    def recipe(cls, preset: str) -> dict[str, Any]:
        # `paper` has no intensity changes for the student, so the teacher's noise is all that sets the two apart.
        return super().recipe(preset) | ({"method.noise": 0.1} if preset == "paper" else {})

    def noisy(self, images: Tensor) -> Tensor:
        return images + self.options.noise * workers.normal(*images.shape, device=images.device).clamp(-2, 2)

    def losses(self, batch: Batch) -> Losses:
        labelled, unlabelled = together(self.student, batch.labelled, batch.unlabelled)
        return {
            "supervised": batch.loss(labelled),
            "consistency": self.consistency(unlabelled, batch.clean),
        }

    def consistency(self, logits: Tensor, clean: Tensor) -> Tensor:
        return consistency_loss(logits, self.teach(self.noisy(clean)))
