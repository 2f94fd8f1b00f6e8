"""One HTML page of predictions to look through. It holds its pictures, has no script, and fetches nothing."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from PIL import Image

from fewseg.imaging.geometry import Scan
from fewseg.imaging.render import viewing
from fewseg.imaging.render.pictures import natural, palette

_SIDE = 240
_ACROSS = 0.2, 0.5, 0.8


@dataclass(frozen=True)
class Card:
    case: str
    estimated_dice: float
    flags: Sequence[str]
    classes: Sequence[Mapping[str, Any]]
    """Each with its "name", "voxels", "ml" and "estimated_dice"."""
    pictures: Sequence[tuple[str, str]] = ()
    fault: str = ""
    """Why it could not be drawn."""

    @property
    def drawn(self) -> bool:
        return bool(self.pictures or self.fault)


def volume_text(row: Mapping[str, Any]) -> str:
    if row["ml"] is None:
        return f"{row['voxels']:,} voxels"
    return f"{row['ml']:,.1f} ml" if row["ml"] >= 1 else f"{row['ml']:.2g} ml"


def _inline(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=80, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def pictures_of(scan: Scan, labels: np.ndarray) -> list[tuple[str, str]]:
    """Captions and data URLs: a whole slice without labels, then close-ups spread over what was found."""
    image, plane = natural(scan.array), viewing.acquired_plane(scan.grid)
    panels = [viewing.Panel(), viewing.Panel(labels)]
    whole = viewing.Slices(image, scan.grid, plane, panels, viewing.usual_window(image))
    close = replace(whole, focus=viewing.occupied([labels]))
    used = np.flatnonzero(viewing.upright(labels, scan.grid, plane)[0].any((1, 2)))
    places = np.quantile(used if len(used) else range(whole.count), _ACROSS, method="nearest").tolist()
    shown = [("Scan", whole, 0, places[1]), *(("Labels", close, 1, place) for place in dict.fromkeys(places))]
    return [
        (
            title + f", slice {index + 1} of {whole.count}" * (whole.count > 1),
            _inline(view.picture(panel, index, _SIDE)),
        )
        for title, view, panel, index in shown
    ]


def review_page(cards: Sequence[Card], failures: Mapping[str, str], basis: str) -> str:
    """`cards` in their order, after the `failures`. `basis` says what the estimates rest on."""
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters["volume"] = volume_text
    colours = [colour.tobytes().hex() for colour in palette(256)]
    undrawn = sum(not card.drawn for card in cards)
    page = pages.from_string(files(__package__).joinpath("review_page.html").read_text("utf-8"))
    return page.render(cards=cards, failures=failures, basis=basis, colours=colours, undrawn=undrawn)
