"""What every layout gives: the cases of a data set, before a voxel is read."""

from dataclasses import dataclass, field
from pathlib import Path

from fewseg.console import printable
from fewseg.imaging.io.sources import Source

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("unlabelled", "unlabeled"), "unlabelled"),
}


@dataclass(frozen=True)
class Entry:
    """A case as its layout gives it. A label in the image's own HDF5 file may turn out not to be there."""

    name: str
    image: Source
    label: Source | None = None
    patient: str | None = None
    split: str | None = None
    folder: Path | None = None
    """The subfolder that holds the image, which is taken for a patient's."""
    marking: str | None = None
    """How it was labelled, if a manifest says."""
    undrawn: tuple[str, ...] | None = None
    """The classes that were not drawn in it, by value or name, if a manifest says."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", printable(self.name))
        object.__setattr__(self, "patient", self.patient and printable(self.patient))


@dataclass
class Listing:
    layout: str
    cases: list[Entry] = field(default_factory=list)
    ordered: bool = False
    """Whether the order of the cases says which are labelled first."""
    names: dict[int, str] = field(default_factory=dict)
    not_labelled: int | None = None
    channels: int | None = None
    modality: str | None = None
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
