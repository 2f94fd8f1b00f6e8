"""The cases in the folder that is served, and where their labels belong."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Case, Dataset, DataSettings, open_dataset
from fewseg.imaging.data.layouts import list_cases
from fewseg.imaging.data.layouts.folders import places
from fewseg.imaging.data.layouts.listing import Entry, Listing
from fewseg.imaging.data.splits import HELD_OUT
from fewseg.imaging.io.sources import Source, files_of
from fewseg.trainers.lineage import learnt_of

_CLOSED_LAYOUTS = "CSV manifest", "SSL4MIS", "radiotherapy export"
_LONGEST_NAME = 100


class NotFound(FewsegError):
    """What was asked for is not there, or not to be had."""


def file_name(text: str) -> str:
    """A name that any file system takes. In Slicer, a volume may be called "2: Head/Neck"."""
    return re.sub(r"[^\w .()+,=-]", "_", text)[:_LONGEST_NAME].strip(". ") or "scan"


@dataclass(frozen=True)
class Contents:
    """The folder at one moment."""

    root: Path
    listing: Listing
    dataset: Dataset

    @classmethod
    def read(cls, root: Path, settings: DataSettings, model: Path | None) -> Self:
        """Split as a training that starts from `model` would split it."""
        listing = list_cases(root, needs_labels=False)
        if listing.layout in _CLOSED_LAYOUTS:
            raise FewsegError(
                f"{root} has the {listing.layout} layout, which has no place for a new label. "
                "Serve a folder with the scans in images/, and any labels in labels/."
            )
        learnt = model and learnt_of(model, root)
        dataset = open_dataset(root, settings, learnt=learnt.scans if learnt else (), needs_labels=False)
        return cls(root, listing, dataset)

    @cached_property
    def cases(self) -> dict[str, Case]:
        """Those that training uses."""
        return {case.name: case for part in self.dataset.parts().values() for case in part}

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """Those that may be served."""
        return {entry.name: entry for entry in self.listing.cases if self.holds(*files_of(entry.image))}

    @cached_property
    def candidates(self) -> list[Case]:
        """The unlabelled cases whose label would be trained on."""
        entries = (self.entries.get(case.name) for case in self.dataset.unlabelled)
        return [self.cases[entry.name] for entry in entries if entry and self._takes_training_label(entry)]

    def holds(self, *paths: Path) -> bool:
        """Whether all of `paths` are in the folder, wherever links lead."""
        resolved = cache(Path.resolve)  # a series has hundreds of files in one folder
        real = (path.resolve() if path.is_symlink() else resolved(path.parent) / path.name for path in paths)
        return all(path.is_relative_to(self.root) for path in real)

    def require_inside(self, *paths: Path) -> None:
        for path in paths:
            if not self.holds(path):
                raise NotFound(f"{path} leads out of {self.root}, and nothing outside is used. Copy it in instead.")

    def find(self, name: str) -> Entry | None:
        """The case of that name, or the one that was uploaded under it."""
        listed = {entry.name: entry for entry in self.listing.cases}
        if entry := listed.get(name) or listed.get(file_name(name)):
            self.require_inside(*files_of(entry.image))
        return entry

    def entry(self, name: str) -> Entry:
        if not (entry := self.find(name)):
            raise NotFound(f"{self.root} has no scan called {name!r}. Ask for the next one, or upload it.")
        return entry

    def image(self, entry: Entry) -> Source:
        """With the channels and the modality that the data set gives it."""
        return self.cases[entry.name].image if entry.name in self.cases else entry.image

    def label_stem(self, entry: Entry) -> Path:
        """Where the layout looks for the label of `entry`, but for the suffix."""
        if not (found := self._label_place(entry)):
            raise FewsegError(f"{entry.image} lies in a folder that has no labels. Move it among the other images.")
        return found[0]

    def image_folder(self) -> Path:
        """Where a new scan goes."""
        return next((images for images, _, split in places(self.root) if split not in HELD_OUT), self.root)

    def _takes_training_label(self, entry: Entry) -> bool:
        return (found := self._label_place(entry)) is not None and found[1] not in HELD_OUT

    @cached_property
    def _places(self) -> list[tuple[Path, Path, str | None]]:
        """Each folder of images, that of its labels, which need not exist yet, and their split."""

        def beside(images: Path) -> Path:
            return self.root / re.sub(r"(?i)\b(images?|imgs)", "labels", images.relative_to(self.root).as_posix())

        return [(images, (*labels, beside(images))[0], split) for images, labels, split in places(self.root)]

    def _label_place(self, entry: Entry) -> tuple[Path, str | None] | None:
        for images, labels, split in self._places:
            if entry.image.paths[0].is_relative_to(images):
                return None if labels == images else (labels / entry.name, split)
        return self.root / f"{entry.name}_label", None  # a mere folder of scans
