"""The contact sheet of a data set."""

from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from fewseg.console import printable, warn
from fewseg.files import cache_path
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.data.dataset import Case, Dataset, read_case
from fewseg.imaging.data.inspection import in_parallel
from fewseg.imaging.geometry import Scan, canonical
from fewseg.imaging.render.pictures import Tiles, lay_out, tiles_of

_SHOWN = 12


def _is_whole(path: Path) -> bool:
    with suppress(OSError, SyntaxError), Image.open(path) as picture:
        picture.verify()
        return True
    return False


class Sheet:
    """Overlays of labelled cases, spread evenly over training and validation. Test cases stay unseen."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.cases = [case for case in dict.fromkeys([*dataset.labelled, *dataset.validation]) if case.label_digest]
        picks = np.unique(np.linspace(0, len(self.cases) - 1, _SHOWN).round().astype(int)) if self.cases else ()
        self.tiles: dict[Case, Tiles] = {self.cases[index]: [] for index in picks}

    def read(self, case: Case, classes: ClassTable) -> tuple[Scan, np.ndarray | None]:
        """`read_case`, drawing the case on the way if it is to be shown."""
        scan, labels = read_case(case, classes)
        if labels is not None and case in self.tiles:
            image, grid = canonical(scan.array[0], scan.grid)
            self.tiles[case] = tiles_of((case.name, image, {"labels": canonical(labels, scan.grid)[0]}, grid.spacing))
        return scan, labels

    def save(self, out: Path | str | None) -> str | None:
        dataset = self.dataset
        if not self.cases:
            return None
        if out is None:
            path = cache_path("sheets", ".png", dataset.fingerprint, dataset.classes, dataset.split(), dataset.path)
            if _is_whole(path):
                return str(path)
        else:
            names = (f"contact-sheet{f'-{number}' if number > 1 else ''}.png" for number in count(1))
            path = next(path for name in names if not (path := Path(out).expanduser() / name).exists())
        undrawn = [case for case, tiles in self.tiles.items() if not tiles]
        in_parallel(lambda case: self.read(case, dataset.classes)[0].grid, undrawn, "Drawing")  # keeping no voxels
        shown = f"{len(self.tiles)} of {len(self.cases)} labelled training and validation cases"
        title = f"{printable(dataset.path.name)}: {shown}"
        try:
            return str(lay_out(path, list(self.tiles.values()), dataset.classes, title))
        except OSError as error:
            if out:
                raise
            warn(f"No contact sheet, as the cache cannot be written: {error}")
            return None
