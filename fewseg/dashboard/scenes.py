"""Side-by-side surfaces, which turn together."""

from collections.abc import Sequence

import numpy as np
import streamlit as st

from fewseg.dashboard import charts, style
from fewseg.imaging.geometry import Grid
from fewseg.imaging.render import viewing

_PALE = "#e8ecf1"
# Plotly gives each scene a camera of its own. Streamlit may make the chart anew at any time, so it is looked for only
# when it is touched.
_JS = """
const plotOf = (event) => event.target.closest?.(".st-key-surfaces .js-plotly-plot");

function look(plot, camera) {
  if (plot.following) return;
  const scenes = Object.keys(plot.layout).filter((key) => key.startsWith("scene"));
  const cameras = scenes.map((scene) => [`${scene}.camera`, structuredClone(camera)]);
  plot.following = true;
  Plotly.relayout(plot, Object.fromEntries(cameras)).finally(() => { plot.following = false; });
}

function turn(event) {
  const plot = plotOf(event);
  if (!plot) return;
  plot.follow ??= (change) => {
    const turned = Object.keys(change).find((key) => key.endsWith(".camera"));
    if (turned) look(plot, change[turned]);
  };
  for (const name of ["plotly_relayouting", "plotly_relayout"]) {
    plot.removeListener(name, plot.follow);
    plot.on(name, plot.follow);
  }
}

function zoom(event) {  // Plotly's own reports the camera from before it has moved
  const plot = plotOf(event);
  if (!plot) return;
  event.preventDefault();
  event.stopPropagation();
  const { eye, center = { x: 0, y: 0, z: 0 }, up } = plot.layout.scene.camera, scale = Math.exp(event.deltaY / 1000);
  const moved = ["x", "y", "z"].map((axis) => [axis, center[axis] + scale * (eye[axis] - center[axis])]);
  look(plot, { eye: Object.fromEntries(moved), center, up });
}

export default function () {
  document.addEventListener("pointerdown", turn, true);
  document.addEventListener("wheel", zoom, { capture: true, passive: false });
  return () => {
    document.removeEventListener("pointerdown", turn, true);
    document.removeEventListener("wheel", zoom, true);
  };
}
"""


def show(maps: Sequence[tuple[str, np.ndarray]], grid: Grid, names: Sequence[str]) -> None:
    """A scene for each titled label map, all on one scale and seen from the front."""
    with st.spinner("Building the surfaces"):
        built = [viewing.meshes(labels, grid, len(names)) for _, labels in maps]
    box = viewing.room([vertices for scene in built for vertices, _ in scene.values()])
    sides = box[1] - box[0]
    scene: dict = {"bgcolor": style.DARK, "aspectmode": "manual", "dragmode": "turntable"}
    scene["aspectratio"] = dict(zip("xyz", (sides / sides.max()).tolist(), strict=True))
    distance = max(1.6, 0.56 * len(maps))  # further off for narrow scenes, which would cut off their sides
    scene["camera"] = {"eye": {"x": 0, "y": -distance, "z": distance / 3}}
    for axis, ends in zip("xyz", box.T.tolist(), strict=True):
        scene[f"{axis}axis"] = {"visible": False, "range": ends}
    marks = viewing.side_marks(box) if grid.oriented else {}
    letters: dict = {"type": "scatter3d", "mode": "text", "text": list(marks), "textposition": "middle center"}
    letters |= {axis: [place[index] for place in marks.values()] for index, axis in enumerate("xyz")}
    letters |= {"textfont": {"color": _PALE, "size": 15}, "hoverinfo": "skip"}
    traces, layout, titles, share = [], {}, [], 1 / len(maps)
    light = {"lighting": {"ambient": 0.68, "diffuse": 0.7, "specular": 0.15}, "hoverinfo": "name"}
    for number, ((title, _), found) in enumerate(zip(maps, built, strict=True)):
        key = f"scene{number + 1 if number else ''}"
        layout[key] = scene | {"domain": {"x": [number * share, min(1, (number + 1) * share)], "y": [0, 1]}}
        title = charts.text(title if found else f"{title}: nothing found")
        titles.append({"text": title, "x": (number + 0.5) * share, "y": 1, "xanchor": "center", "showarrow": False})
        traces.append(letters | {"scene": key})
        for index, (vertices, faces) in found.items():
            shape = dict(zip("xyzijk", [*vertices.T, *faces.T], strict=True))
            look = {"name": charts.text(names[index]), "color": style.class_colour(index)}
            traces.append({"type": "mesh3d", "scene": key, **shape, **look, **light})
    titles = [title | {"xref": "paper", "yref": "paper", "font": {"color": _PALE}} for title in titles]
    hidden = {"visible": False}
    colours = {"paper_bgcolor": style.DARK, "plot_bgcolor": style.DARK, "xaxis": hidden, "yaxis": hidden}
    charts.show("surfaces", traces, "", "", 390, annotations=titles, showlegend=False, **colours, **layout)
    st.components.v2.component("turning", js=_JS)(key="turning")
