"""Class names, channels and modality from a Decathlon or nnU-Net dataset.json, or CVAT's labelmap.txt."""

import json
import re
from pathlib import Path

from fewseg.imaging.classes import COLOUR
from fewseg.imaging.data.layouts.listing import Listing
from fewseg.imaging.io.tables import read_text


def _labels(labels: dict[str, object]) -> dict[int, str]:
    names: dict[int, str] = {}
    for key, value in labels.items():
        if isinstance(value, list):  # nnU-Net's overlapping regions name no single value
            if len(value) != 1:
                continue
            (value,) = value
        number, name = (key, value) if key.strip().isdigit() and not str(value).isdigit() else (value, key)
        whole = re.fullmatch(r"\s*(-?\d+)(\.0*)?\s*", str(number))
        if not whole or int(whole[1]) in names:
            raise ValueError(f"the label {name!r} needs a whole number of its own, not {number}")
        names[int(whole[1])] = str(name).strip()
    return names


def _colours(path: Path) -> dict[int, str]:
    """The name of each value of a colour mask, from lines like `bone:255,0,204::`."""
    names = {}
    for name, *levels in re.findall(r"^([^#:\n][^:\n]*): *(\d+), *(\d+), *(\d+)", read_text(path), re.M):
        red, green, blue = map(int, levels)
        names[red if red == green == blue else COLOUR | red << 16 | green << 8 | blue] = name.strip()
    return names


def describe(listing: Listing, folder: Path) -> Listing:
    """Add what a dataset.json in `folder` says or, failing that, a labelmap.txt."""
    if (path := folder / "labelmap.txt").is_file():
        listing.names = _colours(path)
    if not (path := folder / "dataset.json").is_file():
        return listing
    try:
        about = json.loads(read_text(path))
        names = _labels(about.get("labels", {}))
        kinds = list((about.get("channel_names") or about.get("modality") or {}).values())
    except (ValueError, TypeError, AttributeError) as error:
        listing.problems.append(f'Cannot read {path}: {error}. It should be like {{"labels": {{"liver": 1}}}}.')
        return listing
    listing.not_labelled = next((value for value, name in names.items() if name == "ignore"), None)
    if names:
        listing.names = {value: name for value, name in names.items() if value != listing.not_labelled}
    listing.channels = len(kinds) if len(kinds) > 1 else None
    listing.modality = {"CT": "CT", "MRI": "MR", "MR": "MR"}.get(
        "+".join({str(kind).strip().upper() for kind in kinds})
    )
    return listing
