"""Finding the scans or label maps in folders, and naming them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from fewseg.console import printable
from fewseg.errors import FewsegError
from fewseg.imaging.io.formats import SUFFIXES, stem_of, suffix_of
from fewseg.imaging.io.sources import Input, Source, dicom_among, entries, is_dicom
from fewseg.imaging.io.tables import listed_spacings
from fewseg.imaging.naming import composed, pair

_CHANNEL = re.compile(r"(.+)_(000\d|00[1-9]\d)")


def _series(folder: Path, files: list[Path], name: str) -> list[Input]:
    """An input for each DICOM series among the files of one folder."""
    from fewseg.imaging.io.formats.dicom_headers import series_in

    try:
        groups = series_in(files)
    except Exception:  # reading it will name the cause, without stopping the other scans
        return [Input(name, Source(tuple(files), "dicom") if files[1:] else Source(tuple(files)))]
    found = []
    for number, group in enumerate(groups, 1):
        paths = tuple(Path(header.filename) for header in group)
        if len(paths) == 1 and (len(groups) > 1 or suffix_of(paths[0])):
            found.append(Input(stem_of(paths[0]), Source(paths)))
        else:
            found.append(Input(name if len(groups) == 1 else f"{name}_series{number}", Source(paths, "dicom")))
    return found


def _is_annotation(path: Path) -> bool:
    """Whether a DICOM file holds segments or contours. One too damaged to tell is left for its reader to explain."""
    from fewseg.imaging.io.formats.dicom_headers import modality_of

    with suppress(Exception):
        return modality_of(path) in ("SEG", "RTSTRUCT", "")
    return True


def list_scans(folder: Path, *, split_series: bool = False, labels: bool = False) -> list[Input]:
    """Every scan under `folder`, with each channel file on its own. One in a subfolder is named `subfolder_name`.

    A subfolder of DICOM files is taken as one series without a look at its headers, unless `split_series`. Among
    `labels`, a DICOM SEG counts too, unless a label map of its name lies beside it, as in the folder of `predict`.
    """

    def inside(folder: Path, paths: list[Path], above: tuple[Path, ...]) -> list[Input]:
        found, dicom = [], dicom_among(paths)
        for path in paths:
            if path.is_dir():
                # A link to a folder further up would bring in all that lies beside this one, such as the labels.
                loops = any(outer.is_relative_to(path.resolve()) for outer in above)
                found += [] if loops else subfolder(path, above)
            elif SUFFIXES.get(suffix_of(path), "dicom") != "dicom":
                found.append(Input(stem_of(path), Source((path,))))
        if labels:
            drawings, names = list(filter(_is_annotation, dicom)), {item.name for item in found}
            found += [Input(stem_of(path), Source((path,))) for path in drawings if stem_of(path) not in names]
            dicom = [path for path in dicom if path not in drawings]
        return found + (_series(folder, dicom, folder.resolve().name) if dicom else [])

    def subfolder(path: Path, above: tuple[Path, ...]) -> list[Input]:
        paths = entries(path)
        if not split_series and any(map(is_dicom, paths)):
            return [Input(path.name, Source((path,)))]
        inner = inside(path, paths, (*above, path.resolve()))
        if len(inner) == 1 and (inner[0].source.parts == "dicom" or inner[0].source.paths[0].is_dir()):
            return [Input(path.name, inner[0].source)]
        return [Input(i.name if i.name.startswith(path.name) else f"{path.name}_{i.name}", i.source) for i in inner]

    return inside(folder, entries(folder), (folder.resolve(), folder.absolute().parent.resolve()))


def by_name(scans: Iterable[Input], problems: list[str]) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for item in scans:
        if sources.setdefault(item.name, item.source) != item.source:
            problems.append(f"{sources[item.name]} and {item.source} are both case {item.name}. Rename or remove one.")
    return sources


def _with_strokes(name: str, labels: dict[str, Source]) -> Source:
    """Take `name` out of `labels`; if it is like a_mask, then with a_mask_1, a_mask_2 and so on, which add to it."""
    source = labels.pop(name)
    while name.casefold().endswith("mask") and (further := labels.pop(f"{name}_{len(source.paths)}", None)):
        source = Source((*source.paths, further.paths[0]), "strokes")
    return source


def pair_labels(cases: Iterable[str], labels: Mapping[str, Source]) -> tuple[dict[str, Source], dict[str, Source]]:
    """The label of each case that has one, and the labels left over.

    Failing a label of its name, a case takes the folder of its name, which has a mask for each class.
    """
    cases, spare = list(cases), dict(labels)
    found = {case: _with_strokes(name, spare) for case, name in pair(cases, spare).items()}
    folders: dict[str, list[str]] = defaultdict(list)
    for name, source in spare.items():
        if folder := _folder_name(name, source.paths[0]):
            folders[folder].append(name)
    for case, folder in pair(set(cases) - found.keys(), folders).items():
        found[case] = Source(({spare.pop(name).paths[0].parent for name in folders[folder]}.pop(),))
    return found, spare


def _folder_name(name: str, path: Path) -> str:
    """What `list_scans` would call the folder of the scan that it calls `name`; empty for the folder that it lists."""
    stem, folder = printable(stem_of(path)), printable(path.parent.name)
    return name[: -len(stem)] + folder if stem.startswith(folder) else name[: -len(stem) - 1]


def join_channels(scans: Iterable[Input]) -> list[Input]:
    """Gather nnU-Net's NAME_0000, NAME_0001, ... of one folder into one input called NAME."""
    groups: dict[object, list[Input]] = {}
    for item in scans:
        match, path = _CHANNEL.fullmatch(item.name), item.source.paths[0]
        groups.setdefault((path.parent, match[1], suffix_of(path)) if match else item, []).append(item)
    joined = []
    for group in groups.values():
        group.sort(key=lambda item: item.name)
        if all(item.name.endswith(f"_{i:04d}") and len(item.source.paths) == 1 for i, item in enumerate(group)):
            joined.append(Input(group[0].name[:-5], Source(tuple(item.source.paths[0] for item in group))))
        else:
            joined += group
    return joined


def spacing_finder() -> Callable[[Source], Source]:
    """A function that gives HDF5 and npy files the spacing listed in a cases.csv beside them or one folder up."""
    listed = cache(lambda folder: listed_spacings(folder.parent) | listed_spacings(folder))

    def spaced(source: Source) -> Source:
        path = Path(os.path.normpath(source.paths[0].absolute()))  # without "..", and with links left as they are
        if source.spacing or SUFFIXES.get(suffix_of(path)) != "arrays":
            return source
        return replace(source, spacing=listed(path.parent).get(composed(stem_of(path))))

    return spaced


def with_spacings(scans: Iterable[Input]) -> list[Input]:
    spaced = spacing_finder()
    return [Input(item.name, spaced(item.source)) for item in scans]


def _images_in(folder: Path) -> list[Input]:
    """Of a data set, only the images. Layouts are built on this module, so they are imported late."""
    from fewseg.imaging.data.layouts import images_of

    return images_of(folder) or list_scans(folder, split_series=True)


def find_scans(paths: Iterable[Path | str], channels: int = 1) -> list[Input]:
    """The scans that `paths` name or hold, for a model of `channels` channels."""
    found: list[Input] = []
    loose: dict[Path, list[Path]] = {}
    for path in (Path(path).expanduser() for path in paths):
        if path.is_dir():
            if not (inside := _images_in(path)):
                raise FewsegError(f"{path} holds no scans. Known formats: DICOM, {', '.join(SUFFIXES)}.")
            found += inside
        elif not path.exists():
            raise FewsegError(f"{path} does not exist. Check the path.")
        elif is_dicom(path):
            loose.setdefault(path.parent, []).append(path)
        else:
            found.append(Input(stem_of(path), Source((path,))))
    for folder, files in loose.items():  # a shell's `series/*` is one volume, not many pictures
        found += _series(folder, files, folder.resolve().name if files[1:] else stem_of(files[0]))
    found = list({tuple(path.resolve() for path in item.source.paths): item for item in found}.values())
    found = join_channels(found) if channels > 1 else found
    return [Input(item.name, replace(item.source, channels=channels)) for item in with_spacings(found)]
