"""What is usual for a model's training scans and for its labels of them. It holds no voxel and no name."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fewseg.imaging.geometry import Grid
from fewseg.imaging.planning.plan import Plan
from fewseg.settings import Settings
from fewseg.trainers.inference.study import Study, look_of

ENOUGH = 8
"""Scans from which to tell how much scans vary. With fewer, little is unusual."""
# The least spreads, in the units of `look_of` and in logarithms of a size, so that a uniform set does not flag a hair.
_LOOK_FLOORS = {"field of view": 0.1, "brightness": 0.02, "texture": 0.1}
_SIZE_FLOOR, _DESCRIPTION_FLOOR = 0.1, 0.001
_MOST_ODD = 4
_SIZE_AND_EXTENTS = slice(0, 7, 2)
"""Among the rows of a description."""


class Usual(Settings):
    """The middle and the spread of some numbers; None where no scan had that number."""

    middle: tuple[float | None, ...]
    spread: tuple[float | None, ...]

    @classmethod
    def of(cls, rows: ArrayLike, floor: float) -> Self:
        """From quantiles, as the model fails on some of its own scans. The fewer they are, the wider the spread."""

        def summary(values: np.ndarray) -> tuple[float | None, float | None]:
            if not len(values := values[np.isfinite(values)]):
                return None, None
            low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
            spread = np.hypot((high - low) / 2.56, floor * (1 + ENOUGH / len(values)))
            return round(float(middle), 4), round(float(spread), 4)

        middle, spread = zip(*map(summary, np.array(rows, float).T), strict=True)
        return cls(middle=middle, spread=spread)

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """In spreads; NaN where either side is unknown."""
        return (values - np.array(self.middle, float)) / np.array(self.spread, float)


def log_sizes(shares: np.ndarray, plan: Plan, grid: Grid, in_ml: bool) -> np.ndarray:
    """Of classes that fill `shares` of what the network saw; NaN for an absent one, or for ml that are unknown."""
    whole = np.prod(plan.extent(grid)[0]) * (grid.voxel_ml or np.nan) if in_ml else 1
    return np.log(np.where(shares > 0, shares, np.nan) * whole)


class References(Settings):
    """Tuples have an entry for each foreground class. A model of format 1 has none of this."""

    looks: dict[str, Usual] = {}  # noqa: RUF012 (pydantic copies it)
    sizes: Usual | None = None
    in_ml: bool = False
    """Otherwise sizes are shares of the scan."""
    descriptions: Usual | None = None
    presence: tuple[float, ...] = ()
    """The share of the labelled scans that have the class."""
    sureness: tuple[float | None, ...] = ()
    """The median of `sureness_of`."""

    @classmethod
    def of(cls, studies: Sequence[Study], grids: Sequence[Grid], plan: Plan, presence: Sequence[float]) -> Self:
        looks, in_ml = [look_of(study.image) for study in studies], all(grid.voxel_ml for grid in grids)
        sizes = [log_sizes(study.shares, plan, grid, in_ml) for study, grid in zip(studies, grids, strict=True)]
        descriptions = Usual.of([_description(study).ravel() for study in studies], _DESCRIPTION_FLOOR)
        return cls(
            looks={name: Usual.of([look[name] for look in looks], floor) for name, floor in _LOOK_FLOORS.items()},
            sizes=Usual.of(sizes, _SIZE_FLOOR),
            in_ml=in_ml,
            descriptions=descriptions if len(studies) >= ENOUGH else None,
            presence=tuple(presence),
            sureness=Usual.of([np.where(one.shares > 0, sureness_of(one), np.nan) for one in studies], 0).middle,
        )

    def oddness(self, study: Study) -> np.ndarray | float:
        """Each class's mean squared deviation in size, place, extent and intensities: about 1 for a usual one."""
        if not self.descriptions:
            return 1
        found = _description(study)
        deviations = np.nan_to_num(self.descriptions.deviations(found.ravel()), nan=1).reshape(found.shape)
        # Sizes and extents count only if too small: errors lie at the borders, so a large structure scores well.
        deviations[_SIZE_AND_EXTENTS] = deviations[_SIZE_AND_EXTENTS].clip(max=0)
        return (deviations.clip(-_MOST_ODD, _MOST_ODD) ** 2).mean(0)

    def strangeness(self, study: Study) -> dict[str, float]:
        """For each aspect of the scan's look, its largest deviation."""
        look = look_of(study.image) if self.looks else {}
        return {name: float(np.abs(usual.deviations(look[name])).max()) for name, usual in self.looks.items()}


def sureness_of(study: Study) -> np.ndarray:
    """From 0 to 1. Soft Dice sees what may have been left out, and confidence adds weight to what may not belong."""
    return study.soft_dice * study.confidence


def _description(study: Study) -> np.ndarray:
    return np.where(study.shares > 0, study.description(), np.nan)
