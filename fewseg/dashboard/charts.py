"""Plotly figures, as plain dictionaries, in one style."""

import base64
import html
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import streamlit as st
from PIL import Image

from fewseg.dashboard.style import LINE, MUTED
from fewseg.settings import merged

Trace = dict[str, Any]

_AXIS = {"gridcolor": LINE, "zeroline": False, "automargin": True, "title": {"standoff": 8, "font": {"size": 13}}}
_LAYOUT = {
    "template": {"layout": {}},
    "font": {"color": MUTED, "size": 13, "family": "Source Sans, sans-serif"},
    "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
    "xaxis": _AXIS,
    "yaxis": _AXIS,
    "hovermode": "closest",
    "hoverlabel": {"namelength": -1},
    "paper_bgcolor": "white",
    "plot_bgcolor": "white",
}
LEGEND_ABOVE = {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0}


def text(name: object) -> str:
    """Plotly reads tags, links among them, in any text."""
    return html.escape(str(name), quote=False)


def show(key: str, traces: Sequence[Trace], x: str, y: str, height: int = 300, **layout: Any) -> Any:
    """Draw `traces` under the axis titles `x` and `y`. With a `dragmode` of "select", returns what was selected."""
    titles = {"xaxis.title.text": text(x), "yaxis.title.text": text(y), "uirevision": f"{x} {y}"}
    return st.plotly_chart(
        {"data": list(traces) or [{}], "layout": merged(_LAYOUT, titles, layout)},
        key=key,
        height=height,
        theme=None,
        config={"displayModeBar": False},
        on_select="rerun" if layout.get("dragmode") == "select" else "ignore",
        selection_mode="box",
    )


def line(name: object, x: Any, y: Any, colour: str, **more: Any) -> Trace:
    trace = {"type": "scatter", "mode": "lines+markers", "name": text(name), "x": x, "y": y}
    return merged(trace, {"line": {"color": colour, "width": 2}, "marker": {"color": colour, "size": 5}}, more)


def dots(name: object, x: Any, y: Any, colour: str, **more: Any) -> Trace:
    return merged(line(name, x, y, colour, mode="markers"), more)


def bars(names: Sequence[object], values: Sequence[float], colour: str, form: str, **more: Any) -> Trace:
    """Lying bars with their values, in the d3 format `form`. Give the chart `yaxis=RANKED`."""
    trace = {"type": "bar", "orientation": "h", "y": list(map(text, names)), "x": values, "marker": {"color": colour}}
    labels = {"texttemplate": f"%{{x:{form}}}", "textposition": "outside", "cliponaxis": False, "hoverinfo": "skip"}
    return trace | labels | more


RANKED = {"autorange": "reversed", "type": "category", "showgrid": False, "ticksuffix": " "}


def background_image(picture: np.ndarray, shape: Sequence[int]) -> dict[str, Any]:
    """The layout that shows `picture` behind axes which count the (rows, columns) of `shape`."""
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG", compress_level=1)
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    image = {"source": source, "xref": "x", "yref": "y", "x": 0, "y": 0, "sizex": shape[1], "sizey": shape[0]}
    bare = {"showgrid": False, "constrain": "domain"}
    return {
        "images": [image | {"sizing": "stretch", "layer": "below"}],
        "xaxis": bare | {"range": [0, shape[1]]},
        "yaxis": bare | {"range": [shape[0], 0], "scaleanchor": "x"},
    }
