"""A spectral image and its result arranged for a visitor: planes, seed regions, and files to take away."""

import io
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.render import pictures
from fewseg.platform.results import Record
from fewseg.platform.ui.uploads import SpectralInput
from fewseg.settings import validated
from fewseg.spectral.bins import Bins, Image
from fewseg.spectral.pipeline import Result
from fewseg.spectral.segmentation import write
from fewseg.spectral.settings import MAX_CLUSTERS, Preparation, SpectralSettings
from fewseg.spectral.shell import command_line

Region = tuple[int, list[int], list[int]]
"""A material's number, and where its box starts and stops on each axis."""

SEEDS = "seeds.npy"
_SIDE = 640
_TYPED = {
    "edges": "“Bin edges” takes two or more rising energies from 1 to 800 keV, such as 16, 33, 41, 50",
    "shape": "“Shape” takes the image's two or three sizes in pixels, such as 20, 68",
}


def settings_of(chosen: Mapping[str, Any]) -> SpectralSettings:
    """From the page's controls, where an empty one means the default."""
    given = {key: value for key, value in chosen.items() if value}
    for key in filter(given.get, _TYPED):
        try:
            validated(SpectralSettings, {key: given[key]})
        except FewsegError:
            raise FewsegError(f"{_TYPED[key]}. It holds “{given[key]}”.") from None
    return validated(SpectralSettings, given)


def _slice_axis(shape: Sequence[int]) -> int | None:
    """A volume is cut across its shortest axis, as in a result's overlay."""
    return int(np.argmin(shape)) if len(shape) == 3 else None


def planes(bins: Bins, index: int) -> np.ndarray:
    """The attenuation in each bin, (bins, rows, columns): of a volume, in slice `index`."""
    axis = _slice_axis(bins.shape)
    window = tuple(slice(index, index + 1) if one == axis else slice(0, n) for one, n in enumerate(bins.shape))
    values = Image(bins, Preparation())[window]
    return values if axis is None else values.squeeze(axis + 1)


def grey(plane: np.ndarray) -> np.ndarray:
    """A plane at a size at which its pixels can be seen, black where it has no data."""
    step, zoom = max(1, max(plane.shape) // _SIDE), -(-_SIDE // max(plane.shape))
    plane = plane[::step, ::step]
    known = plane[np.isfinite(plane)]
    low, high = np.percentile(known, [0.5, 99.5]) if known.size else (0, 1)
    return pictures.to_grey(np.nan_to_num(plane, nan=low), (low, high)).repeat(zoom, 0).repeat(zoom, 1)


def histogram(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres of its bars, and their counts."""
    counts, edges = np.histogram(plane[np.isfinite(plane)].astype(float), 60)
    return (edges[1:] + edges[:-1]) / 2, counts


def region(number: int, start: Iterable[int], stop: Iterable[int], shape: Sequence[int], index: int) -> Region | None:
    """A box drawn on a plane as a region of the image; None if it lies outside."""
    first, last, axis = list(start), list(stop), _slice_axis(shape)
    if axis is not None:
        first.insert(axis, index)
        last.insert(axis, index + 1)
    first, last = (np.clip(corner, 0, shape).tolist() for corner in (first, last))
    return (number, first, last) if np.less(first, last).all() else None


def regions_on(regions: Iterable[Region], shape: Sequence[int], index: int) -> list[Region]:
    """The inverse: those of `regions` that lie on a plane, as boxes on it."""
    axis = _slice_axis(shape)
    if axis is None:
        return list(regions)
    on_it = [one for one in regions if one[1][axis] == index]
    return [(mark, np.delete(start, axis).tolist(), np.delete(stop, axis).tolist()) for mark, start, stop in on_it]


def region_words(regions: Iterable[Region]) -> list[str]:
    """For an address."""
    return ["-".join(map(str, (number, *start, *stop))) for number, start, stop in regions]


def regions_from(words: Iterable[str], shape: Sequence[int]) -> list[Region]:
    """The inverse, on a flat image. A ValueError if any is no region of it."""
    found = []
    for word in words:
        number, top, left, bottom, right = map(int, word.split("-"))
        if not (0 < number <= MAX_CLUSTERS and top < bottom <= shape[0] and left < right <= shape[1]):
            raise ValueError(word)
        found.append((number, [top, left], [bottom, right]))
    return found


def _places(source: SpectralInput) -> dict[str, list[str]]:
    """Each kind of input's paths for the command: in a folder of that kind if a name is another input's too."""
    kinds = {"bins": source.names, "air": source.air_names, "mask": [source.truth_name] if source.truth_name else []}
    places, taken = {}, {SEEDS}
    for kind, names in kinds.items():
        clash = any(name.casefold() in taken for name in names)
        places[kind] = [f"{kind}/{name}" if clash else name for name in names]
        taken |= {name.casefold() for name in names}
    return places


def where_to_put(source: SpectralInput) -> str:
    """A clause on the inputs that `command` expects in a folder of their own; empty if there are none."""
    titles = {"bins": "the bins", "air": "the air scan", "mask": "the mask"}
    apart = [f"{titles[kind]} in a folder “{kind}”" for kind, paths in _places(source).items() if "/" in "".join(paths)]
    return f", with {' and '.join(apart)}, as the files share names" if apart else ""


def command(result: Result, source: SpectralInput, seeds: np.ndarray | None) -> str:
    bins, air, mask = _places(source).values()
    marked = None if seeds is None else SEEDS
    return command_line(result.settings, bins, air=air, truth=next(iter(mask), None), seeds=marked)


def npy(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def archive(result: Result, source: SpectralInput, seeds: np.ndarray | None) -> bytes:
    """A zip of what `fewseg spectral segment` writes, its command, and whichever inputs the visitor lacks."""
    inputs = {} if seeds is None else {SEEDS: seeds}
    if source.synthetic:
        names = *source.names, *source.air_names, source.truth_name
        inputs |= zip(names, (source.bins.values, source.bins.air, source.truth), strict=True)  # type: ignore[arg-type]
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "spectral")
        write(result, folder)
        (folder / "command.txt").write_text(command(result, source, seeds) + "\n", "utf-8")
        for name, array in inputs.items():
            (folder / name).write_bytes(npy(array))
        return Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()


def stored_rows(record: Record) -> list[dict[str, Any]]:
    """The scores of a comparison that was logged to MLflow, best first."""
    scores = {key: value for key, value in record["metrics"].items() if key.startswith("v_measure/")}
    rows = [
        dict(zip(("method", "reduce", "energy"), key.split("/")[1:], strict=True), v_measure=value)
        for key, value in scores.items()
    ]
    return sorted(rows, key=lambda row: -row["v_measure"])
