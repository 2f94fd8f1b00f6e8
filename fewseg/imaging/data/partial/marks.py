"""What one label leaves open, and its class indices."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fewseg.imaging.classes import IGNORE, ClassTable
from fewseg.imaging.data.partial.slices import find_slices
from fewseg.imaging.data.partial.strokes import ground_of
from fewseg.imaging.geometry import canonical, restore
from fewseg.imaging.io.labels import LabelMap, class_indices

Marking = Literal["whole", "slices", "scribbles", "regions"]


@dataclass(frozen=True, kw_only=True)
class Marks:
    marking: Marking = "whole"
    """Where the label says anything; elsewhere its index is IGNORE. "regions" is most of the scan, but not all."""
    undrawn: tuple[int, ...] = ()
    """The indices of the classes that were not looked for. Index 0 then means "background, or one of these"."""
    unmarked: int | None = None
    """The value of this file that means "not labelled", unless the class table says so of every file."""
    gaps: bool = False
    """Whether the slices with nothing on them are not labelled."""

    @property
    def partial(self) -> bool:
        return self.marking != "whole" or bool(self.undrawn)


class Doubt(NamedTuple):
    """Why some labels cannot be read without more being said."""

    cases: list[str]
    message: str


def marked_indices(label: LabelMap, classes: ClassTable, marks: Marks) -> np.ndarray:
    """Class indices, with IGNORE where the label says nothing."""
    indices = class_indices(label, classes)
    if marks.unmarked is not None:
        indices = np.where(label.array == marks.unmarked, np.uint8(IGNORE), indices)
    if marks.gaps:  # judged before picking classes: a slice with any class drawn on it has been looked at
        array, grid = canonical(label.array, label.grid)
        seen = array != ground_of(label)
        for axis, drawn in enumerate(find_slices(seen, grid.spacing).drawn):
            np.moveaxis(seen, axis, 0)[drawn] = True
        indices = np.where(restore(seen, label.grid), indices, np.uint8(IGNORE))
    return indices
