"""The contact sheet of a data set."""

from collections import defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from fewseg.console import printable, warn
from fewseg.files import cache_path
from fewseg.imaging.classes import IGNORE, ClassTable, build_table
from fewseg.imaging.data.dataset import Case, Dataset, read_case
from fewseg.imaging.data.inspection import in_parallel
from fewseg.imaging.data.partial.slices import others
from fewseg.imaging.data.partial.strokes import drawn_across
from fewseg.imaging.geometry import Scan, canonical
from fewseg.imaging.naming import counted, some
from fewseg.imaging.render.pictures import Tiles, lay_out, natural, tiles_of

_SHOWN = 12
_STROKE_SHARE = 1 / 256  # of a picture's side: a thinner stroke would vanish from its tile


def _is_whole(path: Path) -> bool:
    with suppress(OSError, SyntaxError), Image.open(path) as picture:
        picture.verify()
        return True
    return False


def _picked(cases: list[Case]) -> list[Case]:
    """Spread evenly, with an equal share for each kind of label as far as it has the cases."""
    kinds = defaultdict(list)
    for case in cases:
        kinds[case.marking, bool(case.undrawn)].append(case)
    picked: set[Case] = set()
    for done, kind in enumerate(sorted(kinds.values(), key=len)):
        share = (_SHOWN - len(picked)) // (len(kinds) - done)
        picked.update(kind[index] for index in np.linspace(0, len(kind) - 1, share).round().astype(int))
    return [case for case in cases if case in picked]


def _as_strokes(labels: np.ndarray, classes: ClassTable) -> np.ndarray:
    """With the background's strokes as a further class, and all of them wide enough to show."""
    from scipy.ndimage import minimum_filter

    strokes = np.where(labels == 0, np.uint8(len(classes)), labels)
    width = int(np.ceil(max(labels.shape[1:]) * _STROKE_SHARE))
    return minimum_filter(strokes, (1, width, width)) if width > 1 else strokes


def _tiles(case: Case, scan: Scan, labels: np.ndarray, classes: ClassTable) -> Tiles:
    """The image and its overlay. Drawn slices are shown by one of them, and by a cut across them."""
    (image, grid), labels = canonical(natural(scan.array), scan.grid), canonical(labels, scan.grid)[0]
    title, axis = case.marking.replace("whole", "whole label"), None
    if case.marking == "slices":
        drawn = [int((labels != IGNORE).all(others(axis)).sum()) for axis in range(3)]
        title, axis = f"{counted(sum(drawn), 'slice')} drawn" if any(drawn) else title, int(np.argmax(drawn))
    elif case.marking == "scribbles":
        axis = drawn_across(labels != IGNORE)
    if case.undrawn:
        title += f"; not drawn: {some((classes.names[index] for index in case.undrawn), 1)}"
    shown = _as_strokes(labels, classes) if case.marking == "scribbles" else labels
    tiles = tiles_of((case.name, image, {title: shown}, grid.spacing), axis)
    if case.marking != "slices" or 1 in labels.shape:
        return tiles
    return [(tiles[0][0], tiles[1][1]), tiles_of((case.name, image, {title: shown}, grid.spacing), int(not axis))[1]]


class Sheet:
    """Overlays of labelled cases, of training and validation. Test cases stay unseen."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.cases = [case for case in dict.fromkeys([*dataset.labelled, *dataset.validation]) if case.label_digest]
        self.tiles: dict[Case, Tiles] = {case: [] for case in _picked(self.cases)}

    def read(self, case: Case, classes: ClassTable) -> tuple[Scan, np.ndarray | None]:
        """`read_case`, drawing the case on the way if it is to be shown."""
        scan, labels = read_case(case, classes)
        if labels is not None and case in self.tiles:
            self.tiles[case] = _tiles(case, scan, labels, classes)
        return scan, labels

    def save(self, out: Path | str | None) -> str | None:
        dataset = self.dataset
        if not self.cases:
            return None
        if out is None:
            about = dataset.classes, dataset.split(), dataset.path, [case.marking for case in self.tiles]
            path = cache_path("sheets", ".png", dataset.fingerprint, *about)
            if _is_whole(path):
                return str(path)
        else:
            names = (f"contact-sheet{f'-{number}' if number > 1 else ''}.png" for number in count(1))
            path = next(path for name in names if not (path := Path(out).expanduser() / name).exists())
        undrawn = [case for case, tiles in self.tiles.items() if not tiles]
        in_parallel(lambda case: self.read(case, dataset.classes)[0].grid, undrawn, "Drawing")  # keeping no voxels
        shown = f"{len(self.tiles)} of {len(self.cases)} labelled training and validation cases"
        title = f"{printable(dataset.path.name)}: {shown}"
        markings, known = {case.marking for case in self.tiles}, dataset.classes.names
        title += "; hatched is not labelled" * (markings != {"whole"})
        shades = min(len(known) + ("scribbles" in markings), IGNORE)
        legend = build_table(range(shades), dict(enumerate([*known, "background"])))
        try:
            return str(lay_out(path, list(self.tiles.values()), legend, title))
        except OSError as error:
            if out:
                raise
            warn(f"No contact sheet, as the cache cannot be written: {error}")
            return None
