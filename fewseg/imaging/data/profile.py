"""What some scans are like, in summary numbers, and why another scan cannot be of their kind.

The limits are wide: they catch another unit, modality or order of channels, never another patient or scanner.
"""

from collections.abc import Iterable, Sequence
from statistics import mode
from typing import Self

import numpy as np

from fewseg.imaging.data.traits import Scale, Traits
from fewseg.imaging.geometry import times
from fewseg.settings import Settings

Range = tuple[float, float]

# DICOM has several codes for radiographs and for photographs; only these are never one kind of picture.
_DISTINCT = {"CT": "CT", "MR": "MRI", "MRI": "MRI", "US": "ultrasound", "PT": "PET", "PET": "PET", "NM": "SPECT"}
_SIZE_FACTOR = 3
_STEP_FACTOR = 30
_WIDER, _NARROWER = 5, 20
_LEAST_SPREAD = 0.05
_CANDIDATES = 25


def _range(values: Iterable[float]) -> Range | None:
    values = list(values)
    return (min(values), max(values)) if values else None


def _beyond(value: float, usual: Range, factor: float) -> int:
    """1 if `value` is over `factor` times the range, -1 if that far under it, else 0."""
    return int(value > usual[1] * factor) - int(value < usual[0] / factor)


def _signatures(traits: Traits) -> np.ndarray:
    """For each channel, the shape of its histogram and its level beside the other channels, whatever the gain."""
    quantiles = np.array(traits["quantiles"])
    own = (quantiles - quantiles[:, :1]) / np.maximum(np.ptp(quantiles, axis=1, keepdims=True), 1e-30)
    joint = (quantiles - quantiles.min()) / max(np.ptp(quantiles), 1e-30)
    return np.hstack([own[:, 1:-1], joint])


class ChannelProfile(Settings):
    scales: tuple[Scale, ...] = ()
    values: Range | None = None
    spreads: Range | None = None
    signature: tuple[float, ...] = ()
    scatter: tuple[float, ...] = ()
    """The standard deviation of each number of the signature."""

    @property
    def is_ct(self) -> bool:
        return "hu" in self.scales and "other" not in self.scales

    def misfit(self, scale: Scale, quantiles: Sequence[float], fixed: bool, others: str) -> str | None:
        """What follows "Its intensities". `fixed` values go through a window, and are not scaled scan by scan."""
        low, high = quantiles[0], quantiles[-1]
        found = f"run from {low:.4g} to {high:.4g}"
        if not self.scales:
            return None
        if scale == "blank":
            return None if "blank" in self.scales else f"are all {low:.4g}. Export it again."
        if self.is_ct and scale == "other":
            return (
                f"{found}, which are not Hounsfield units (HU), and {others} are CT in HU. "
                "If it is CT, export it again in HU, with no offset, window or scaling."
            )
        if scale == "hu" and set(self.scales) - {"blank"} == {"other"}:
            return f"are those of CT in Hounsfield units (HU), and those of {others} are not. Give scans of one kind."
        if (fixed or self.is_ct) and self.values and self.spreads:
            apart = low > self.values[1] or high < self.values[0]
            if apart or not self.spreads[0] / _NARROWER <= high - low <= self.spreads[1] * _WIDER:
                usual = f"{self.values[0]:.4g} to {self.values[1]:.4g}"
                return f"{found}, and those of {others} from {usual}. Export it again in their units."
        return None


class Profile(Settings):
    """It holds no voxel and no name. What is empty or None is not known, and is not checked."""

    channels: tuple[ChannelProfile, ...] = ()
    modalities: tuple[str, ...] = ()
    finest: Range | None = None
    coarsest: Range | None = None
    widths: Range | None = None

    @classmethod
    def of(cls, scans: Sequence[Traits]) -> Self:
        signatures, channels = np.array([_signatures(scan) for scan in scans]), []
        for index in range(signatures.shape[1]):
            ends = [scan["quantiles"][index] for scan in scans if scan["scales"][index] != "blank"]
            channel = ChannelProfile(
                scales=tuple(sorted({scan["scales"][index] for scan in scans})),
                values=_range(value for quantiles in ends for value in quantiles),
                spreads=_range(quantiles[-1] - quantiles[0] for quantiles in ends),
                signature=signatures[:, index].mean(0).round(3).tolist(),
                scatter=signatures[:, index].std(0).round(3).tolist(),
            )
            channels.append(channel)
        steps = [scan["steps"] for scan in scans if scan["steps"]]
        return cls(
            channels=tuple(channels),
            modalities=tuple(sorted({name for scan in scans if (name := _modality(scan))})),
            finest=_range(sizes[0] for sizes in steps),
            coarsest=_range(sizes[-1] for sizes in steps),
            widths=_range(scan["width"] for scan in scans if scan["width"]),
        )

    def misfits(self, scan: Traits, others: str, fixed: Sequence[bool] = ()) -> list[str]:
        """A sentence or two for each cause, with its mend. `others` names the profile's scans."""
        values = self._wrong_modality(scan, others) or self._wrong_order(scan, others)
        causes = values or self._wrong_values(scan, others, fixed), self._wrong_size(scan, others)
        return [cause for cause in causes if cause]

    def _wrong_modality(self, scan: Traits, others: str) -> str | None:
        name = _modality(scan)
        if name and self.modalities and name not in self.modalities:
            return f"Its modality is {name}, and {others} are {' and '.join(self.modalities)}. Give scans of one kind."
        return None

    def _wrong_order(self, scan: Traits, others: str) -> str | None:
        if len(self.channels) < 2 or len(scan["scales"]) != len(self.channels) or not self.channels[0].signature:
            return None
        from scipy.optimize import linear_sum_assignment

        usual = np.array([channel.signature for channel in self.channels])[:, None]
        scatter = np.array([channel.scatter for channel in self.channels])[:, None] + _LEAST_SPREAD
        costs = (((_signatures(scan) - usual) / scatter) ** 2).mean(2)
        places, order = linear_sum_assignment(costs)
        moved = places != order
        if not moved.any() or costs[places, places][moved].mean() < 1 + 6 * costs[places, order][moved].mean():
            return None
        return (
            f"Its channels seem to be swapped: they match those of {others} only in the order "
            f"{', '.join(map(str, order))}, counting from 0. Save them in that order."
        )

    def _wrong_values(self, scan: Traits, others: str, fixed: Sequence[bool]) -> str | None:
        if scan["flat"] and set(scan["scales"]) == {"blank"}:  # as a slice at the end of a stack may be
            return None
        for index, (channel, scale) in enumerate(zip(self.channels, scan["scales"], strict=False)):
            if cause := channel.misfit(scale, scan["quantiles"][index], any(fixed[index : index + 1]), others):
                return (
                    f"{f'The intensities of its channel {index}' if self.channels[1:] else 'Its intensities'} {cause}"
                )
        return None

    def _wrong_size(self, scan: Traits, others: str) -> str | None:
        steps, width = scan["steps"], scan["width"]
        if not (steps and width and self.finest and self.coarsest and self.widths):
            return None
        # A finer scanner has smaller voxels, and a crop a smaller width. Only a wrong unit changes both alike.
        both = _beyond(steps[0], self.finest, _SIZE_FACTOR) + _beyond(width, self.widths, _SIZE_FACTOR)
        absurd = any(_beyond(step, (self.finest[0], self.coarsest[1]), _STEP_FACTOR) for step in steps)
        if abs(both) < 2 and not absurd:
            return None
        return (
            f"Its spacing is {times(steps)} mm, which makes it {width:.4g} mm wide, and {others} are "
            f"{' to '.join(dict.fromkeys(f'{mm:.0f}' if mm >= 10 else f'{mm:.2g}' for mm in self.widths))} mm wide. "
            "Its header may be in another unit, such as metres: give the spacing in mm."
        )


def _modality(scan: Traits) -> str | None:
    return _DISTINCT.get((scan["modality"] or "").upper())


def odd_ones(scans: Sequence[Traits]) -> dict[int, str]:
    """The scans that cannot be of one kind with most of the others, each with the cause."""

    def misfits(members: Sequence[Traits], among: Sequence[Traits]) -> dict[int, str]:
        profile = Profile.of(members)
        causes = (profile.misfits(scan, "the other scans") for scan in among)
        return {index: " ".join(found) for index, found in enumerate(causes) if found}

    channels = mode(len(scan["scales"]) for scan in scans) if scans else 0  # any other number is a fault of its own
    shown = [scan for scan in scans if set(scan["scales"]) != {"blank"} and len(scan["scales"]) == channels]
    if not (sample := shown[:: len(shown) // _CANDIDATES + 1]):
        return {}
    typical = min(sample, key=lambda scan: (len(misfits([scan], sample)), "hu" not in scan["scales"]))
    # Those like the typical scan show how much scans vary, which gives the doubtful ones a second hearing.
    doubtful = misfits([typical], scans)
    members = [scan for index, scan in enumerate(scans) if index not in doubtful and len(scan["scales"]) == channels]
    return doubtful and misfits(members, scans)
