"""The SSL4MIS layout: HDF5 files that hold image and label, as volumes or cut into slices, and lists of their names."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from fewseg.imaging.data.layouts.listing import SPLITS, Entry, Listing
from fewseg.imaging.io.finding import list_scans
from fewseg.imaging.io.formats import stem_of
from fewseg.imaging.io.sources import Source, is_hdf5, natural
from fewseg.imaging.io.tables import listed_spacings, read_text
from fewseg.imaging.naming import composed


def _read_list(path: Path) -> list[str]:
    lines = (line.strip().strip("\"',;").replace("\\", "/") for line in composed(read_text(path)).splitlines())
    return [stem_of(Path(line.strip())) for line in lines if line.strip("\x1a") and not line.startswith("#")]


def from_lists(root: Path, lists: dict[str, Path]) -> Listing:
    listing = Listing("SSL4MIS", ordered=bool(lists))
    volumes: dict[str, Source] = {}
    slices: dict[str, list[Path]] = defaultdict(list)
    for item in list_scans(root):
        path = item.source.paths[0]
        stem = composed(stem_of(path))
        if not is_hdf5(path):
            continue
        if cut := re.fullmatch(r"(.+)_slice_\d+", stem):
            slices[cut[1]].append(path)
        else:  # the left atrium set calls every file mri_norm2.h5, in a folder named for the case
            volumes.setdefault(composed(path.parent.name) if stem == "mri_norm2" else stem, item.source)
    sources = {name: Source(tuple(paths), "slices") for name, paths in slices.items()} | volumes
    listed = {split: _read_list(lists[stem]) for stem, split in SPLITS.items() if stem in lists}
    if "train" not in listed and "train_slices" in lists:
        listed["train"] = [re.sub(r"_slice_\d+$", "", name) for name in _read_list(lists["train_slices"])]
    spacings = listed_spacings(root)
    for split, names in (listed or {"": sorted(sources, key=natural)}).items():
        for name in dict.fromkeys(names):
            if name not in sources:
                listing.problems.append(
                    f"The {split} list names {name}, but {root} holds no {name}.h5. Add or unlist it."
                )
                continue
            source = replace(sources[name], spacing=spacings.get(name))
            listing.cases.append(Entry(name, source, source, split=split or None))
    return listing
