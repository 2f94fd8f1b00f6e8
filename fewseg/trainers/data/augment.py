"""Random warps and intensity changes for a whole batch, on the device."""

import math

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fewseg.imaging.planning.plan import Plan
from fewseg.settings import Settings
from fewseg.trainers import workers

# A volume has three angles and three scales to vary, and hard edges to lose; CT numbers are calibrated.
_VOLUME_WARP = 0.6
_CT_INTENSITY = 0.3
_FIELD_KNOTS = 4
_CURVE_WAVES = 3
_FADING_EPOCHS = 30, 300


class AugmentSettings(Settings):
    """Each change is drawn evenly from plus or minus its limit. Warps are 0.6 times as strong in 3D, and intensity
    changes 0.3 times as strong on CT. `elastic`, `bias` and `curve` fade out for a set whose scans all look alike."""

    rotation: float = Field(0.5, ge=0, le=math.pi)
    """In radians."""
    rotation_chance: float = Field(1, ge=0, le=1)
    """Share of patches that are rotated."""
    zoom: tuple[float, float] = (-0.45, 0.3)
    """Range of the logarithm of the field of view."""
    aspect: float = Field(0.15, ge=0)
    """Logarithm of the stretch between axes."""
    shift: float = Field(0.15, ge=0)
    """As a share of half the patch."""
    elastic: float = Field(0, ge=0)
    """Smooth displacements, as a share of the patch."""
    bias: float = Field(0, ge=0)
    """Logarithm of a smooth field that multiplies the image, as a coil's sensitivity does in MRI."""
    curve: float = Field(0, ge=0)
    """Height of the waves in a random tone curve, which changes the contrast between tissues."""
    gamma: float = Field(0.5, ge=0)
    """Logarithm of the exponent."""
    contrast: float = Field(0.35, ge=0)
    """Logarithm of the factor."""
    brightness: float = Field(0.12, ge=0)
    """As a share of the intensity range."""
    blur: float = Field(0.5, ge=0, le=1)
    """Share of patches blended towards a three-voxel box blur."""
    noise: float = Field(0.05, ge=0)
    """Largest standard deviation of the noise that half of the patches get."""
    ending: float = Field(1, ge=0, le=1)
    """Share of their strength that all but rotations and shifts keep at the end of a run, so that the network finishes
    on patches like real scans. It falls from 60% to 90% of the run. A run that passes over its scans more than 30 times
    could learn them by heart, so it fades less, and from 300 times not at all."""

    def fade_at(self, progress: float, epochs: float) -> float:
        ending = float(np.interp(math.log(epochs), np.log(_FADING_EPOCHS), (self.ending, 1)))
        return float(np.interp(progress, (0.6, 0.9), (1, ending)))


class Augment:
    def __init__(self, settings: AugmentSettings, plan: Plan, device: torch.device) -> None:
        scaled = {name: plan.variety * getattr(settings, name) for name in ("elastic", "bias", "curve")}
        self.settings, self.plan, self.device = settings.model_copy(update=scaled), plan, device
        dims = plan.dims
        planes = [(dims - 2, dims - 1)] if dims == 2 else [(1, 2), (0, 1), (0, 2)]
        spins = torch.zeros(len(planes), dims, dims)
        for spin, (a, b) in zip(spins, planes, strict=True):
            spin[a, b], spin[b, a] = -1, 1
        spacing = torch.tensor(plan.spacing if plan.spacing and not plan.resize else [1.0] * dims)
        self._spins, self._identity = spins.to(device), torch.eye(dims, device=device)
        self._to_voxels = (spacing / spacing[:, None]).to(device)
        self._flippable = torch.tensor([axis in plan.flip_axes for axis in range(-dims, 0)], device=device)
        strengths = [_CT_INTENSITY if window else 1.0 for window in plan.windows]
        self._strength = torch.tensor(strengths, device=device).view(-1, *[1] * dims)
        self.fade = torch.ones((), device=device)
        """The present share of the strength."""
        self._patch = torch.tensor(plan.patch, device=device)[:, None]
        self._splines = [_spline(side).to(device) for side in plan.patch]

    def _signed(self, *shape: int) -> Tensor:
        return 2 * workers.uniform(*shape, device=self.device) - 1

    def warps(self, count: int) -> tuple[Tensor, Tensor]:
        """Matrices (count, d, d) from patch voxels to scan voxels, and shifts (count, d) in half patches."""
        limits, dims = self.settings, self.plan.dims
        strength = _VOLUME_WARP if dims == 3 else 1
        turn, rotate, zoom = workers.uniform(count, 3, 1, device=self.device).unbind(1)
        angles = self._signed(count, len(self._spins)) * (rotate < limits.rotation_chance) * limits.rotation * strength
        if self.plan.turns:
            angles[:, :1] += (4 * turn).floor() * math.pi / 2
        matrix = self._identity
        for angle, spin in zip(angles.T[..., None, None], self._spins, strict=True):
            matrix = matrix @ (self._identity + angle.sin() * spin + (1 - angle.cos()) * (spin @ spin))
        low, high = limits.zoom
        scales = (
            strength * self.fade * (low + (high - low) * zoom + self._signed(count, dims) * limits.aspect / 2)
        ).exp()
        signs = 1 - 2 * ((self._signed(count, dims) < 0) & self._flippable)
        shifts = self._signed(count, dims) * limits.shift
        return matrix * (scales * signs)[:, None] * self._to_voxels, shifts

    def _field(self, count: int, channels: int) -> Tensor:
        """Smooth random values (count, channels, *patch), mostly within plus or minus one."""
        field = self._signed(count, channels, *[_FIELD_KNOTS] * self.plan.dims)
        for spline in self._splines:
            field = field.movedim(2, -1) @ spline
        return field

    def bend(self, offsets: Tensor, count: int) -> Tensor:
        """The `offsets` (d, voxels) of a patch's voxels from its centre, displaced anew for each of `count` patches."""
        if not self.settings.elastic:
            return offsets
        sizes = workers.uniform(count, 1, 1, device=self.device) * self.settings.elastic * self.fade * self._patch
        return torch.addcmul(offsets, self._field(count, self.plan.dims).flatten(2), sizes)

    def distort(self, images: Tensor) -> Tensor:
        """`images` in 0..1 with other intensities and the same geometry."""
        limits, count, strength = self.settings, len(images), self.fade * self._strength
        axes = tuple(range(2, images.ndim))
        draws = self._signed(count, 7, *[1] * (images.ndim - 1)).unbind(1)
        gamma, contrast, brightness, blur, blurred, noise, noisy = draws
        if limits.bias:
            images = (images * (self._field(count, 1) * (limits.bias * strength)).exp()).clamp(max=1)
        if limits.curve:
            heights = self._signed(count, _CURVE_WAVES, *[1] * (images.ndim - 1)).unbind(1)
            angles = math.pi * images
            for wave, height in enumerate(heights, start=1):
                images = torch.addcmul(images, (wave * angles).sin(), height * (limits.curve / wave) * strength)
        if limits.gamma:
            images = (images.clamp(min=1e-6).log() * (gamma * limits.gamma * strength).exp()).exp()
        if limits.contrast or limits.brightness:
            mean = images.mean(axes, keepdim=True)
            factor = (contrast * limits.contrast * strength).exp()
            images = torch.addcmul(mean * (1 - factor) + brightness * limits.brightness * strength, images, factor)
        if limits.blur:
            images = images.lerp(_box_blur(images), blur.abs() * (blurred.abs() < self.fade * limits.blur))
        if limits.noise:
            spread = noise.abs() * (noisy > 0) * limits.noise * strength
            images = torch.addcmul(images, workers.normal(*images.shape, device=self.device), spread)
        return images


def _spline(side: int) -> Tensor:
    """(knots, side) Gaussian weights that spread values at the knots over an axis, keeping their variance."""
    distances = torch.linspace(0, _FIELD_KNOTS - 1, side) - torch.arange(_FIELD_KNOTS)[:, None]
    weights = (-2 * distances**2).exp()
    return weights / weights.norm(dim=0)


def _box_blur(images: Tensor) -> Tensor:
    for axis in range(2, images.ndim):
        side = images.shape[axis]
        padded = torch.cat([images.narrow(axis, 0, 1), images, images.narrow(axis, -1, 1)], axis)
        images = (padded.narrow(axis, 0, side) + images + padded.narrow(axis, 2, side)) / 3
    return images
