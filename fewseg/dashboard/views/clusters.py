"""The tabs of the Spectral page: a result, the bins, seed regions, and the comparison of methods."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import streamlit as st

from fewseg import spectral
from fewseg.dashboard import charts, controls, parts, runs, style, visit
from fewseg.files import csv_text, digest
from fewseg.platform.ui import spectral_views as views
from fewseg.platform.ui.advice import for_the_page
from fewseg.platform.ui.uploads import SpectralInput
from fewseg.spectral.pipeline import Result
from fewseg.spectral.render.pictures import colour
from fewseg.spectral.settings import ENERGIES, MAX_CLUSTERS, METHODS, REDUCTIONS, SpectralSettings

BINS_A_PAGE = 8


class Identity(NamedTuple):
    """Changes when the image does."""

    pixels: Hashable = None
    """What seed boxes are drawn on."""
    rest: Hashable = None


def show(source: SpectralInput, settings: SpectralSettings, identity: Identity) -> None:
    shape, count = source.bins.shape, len(source.bins.values)
    title = "Simulated phantom" if source.synthetic else source.names[0]
    more = f" and {len(source.names) - 1} more" * (len(source.names) > 1)
    parts.heading(title + more, f"{count} bin{'s' * (count > 1)} of {' x '.join(map(str, shape))} pixels")
    index = 0
    if len(shape) == 3 and min(shape) > 1:
        with st.sidebar:
            index = controls.slider("Slice", min(shape), min(shape) // 2 + 1, scope=identity.pixels, private=True) - 1
    regions: list[views.Region] = visit.values().setdefault(("seeds", identity.pixels), [])
    if source.synthetic:
        regions += visit.asked("seeds", partial(views.regions_from, shape=shape), [])
        visit.share("seeds", views.region_words(regions))
    tabs = {
        "Result": lambda: _result(source, settings, identity, regions, index),
        "Bins": lambda: _bins(source, settings, index),
        "Seeds": lambda: _seeds(source, regions, index),
        "Compare methods": lambda: _comparison(source, settings, identity),
    }
    controls.tabs(tabs)


def _colour(cluster: int) -> str:
    return style.rgb(colour(cluster)) if cluster > 0 else "#8b95a1"  # cluster 0 is left grey in the overlay


def _result(source: SpectralInput, settings: SpectralSettings, identity: Identity, regions: list, index: int) -> None:
    seeds = spectral.seed_mask(source.bins.shape, regions) if regions else None

    def run() -> Result:
        return spectral.run(source.bins, settings, truth=source.truth, seeds=seeds)

    name = "clustering" if source.synthetic else "clustering of uploads"
    result = visit.cached(name, (identity, settings, list(regions)), run, "Clustering")
    scores = {name.replace("_", "-").capitalize(): f"{value:.3f}" for name, value in (result.scores or {}).items()}
    with st.container(horizontal=True, vertical_alignment="center"):
        parts.figures({"Clusters": len(result.table), "Objects": len(result.boxes), **dict(reversed(scores.items()))})
        parts.download("Labels", "labels.npy", lambda: views.npy(result.labels), type="primary")
        parts.download("All files", "spectral.zip", lambda: views.archive(result, source, seeds))
    picture, scatter, spectra = st.columns([4, 3, 3])
    overlay = result.overlay(index)
    height = int(np.clip(430 * overlay.shape[0] / overlay.shape[1], 250, 420))
    with picture, st.container(key="overlay"):
        st.image(overlay, width="stretch", output_format="JPEG" if result.labels.size > 10**6 else "PNG")
    with scatter:
        _scatter(result, height)
    with spectra:
        _spectra(result, height)
    lines: list[list[object]] = [["Cluster", "Likely material", "Nearest spectra, with misfit", "Pixels", "Confidence"]]
    for row in result.table:
        matches = ", ".join(f"{match['material']} {match['misfit']:.1%}" for match in row["matches"]) or None
        cluster = parts.swatch(_colour(row["cluster"]), row["cluster"])
        size = f"{row['pixels']:,} ({row['share']:.1%})"
        lines.append([cluster, row["material"], matches, size, parts.number(row["confidence"], digits=3)])
    if settings.edges:
        parts.table("Clusters", lines, text=(0, 1, 2))
    else:
        parts.table("Clusters", [[line[0], *line[3:]] for line in lines])
    hints = [] if settings.edges else ["Give the bin edges to name the materials."]
    hints += [f"Guided by {len(regions)} seed regions; seeds.npy is in “All files”."] if regions else []
    inputs = ", on the inputs in “All files”" if source.synthetic else views.where_to_put(source)
    parts.note(" ".join([*map(for_the_page, result.notes), *hints, f"This command repeats the result{inputs}:"]))
    st.code(views.command(result, source, seeds), None, wrap_lines=True)


def _scatter(result: Result, height: int) -> None:
    points, labels = result.scatter(3000)
    x, y = points.T
    look = {"marker": {"size": 3, "opacity": 0.6}, "hoverinfo": "name"}
    traces = [
        charts.dots(f"cluster {cluster}", x[labels == cluster], y[labels == cluster], _colour(cluster), **look)
        for cluster in np.unique(labels).tolist()
    ]
    charts.show("scatter", traces, "First component", "Second component", height, showlegend=False)


def _spectra(result: Result, height: int) -> None:
    edges = result.settings.edges
    x = np.convolve(edges, [0.5, 0.5], "valid") if edges else np.arange(1, result.model.bins + 1)
    look = {"mode": "lines" if len(x) > 20 else "lines+markers"}
    traces = [
        charts.line(f"cluster {row['cluster']}", x, row["spectrum"], _colour(row["cluster"]), **look)
        for row in result.table
    ]
    axis = {} if edges or len(x) > 12 else {"dtick": 1}
    charts.show(
        "spectra", traces, "Energy (keV)" if edges else "Bin", "Attenuation", height, showlegend=False, xaxis=axis
    )


def _bins(source: SpectralInput, settings: SpectralSettings, index: int) -> None:
    planes = views.planes(source.bins, index)
    shown = controls.page_of("Bins shown", len(planes), BINS_A_PAGE, partial(st.selectbox, width=160))
    across = 4 if len(shown) > 6 else 3 if len(shown) == 6 else max(3, len(shown))
    edges = settings.edges if len(settings.edges or ()) == len(planes) + 1 else None
    counted = {"type": "log", "visible": False}
    for place, number in enumerate(shown):
        if place % across == 0:
            columns = st.columns(across)
        with columns[place % across]:
            about = [f"{edges[number]:g} to {edges[number + 1]:g} keV"] if edges else []
            about += [source.names[number]] if len(source.names) == len(planes) > 1 else []
            parts.html('<b>Bin {}</b> <span class="note">{}</span>', number + 1, ", ".join(about))
            st.image(views.grey(planes[number]), width="stretch", output_format="PNG")
            centres, counts = views.histogram(planes[number])
            bars = {"type": "bar", "x": centres, "y": counts, "marker": {"color": style.ACCENT, "line": {"width": 0}}}
            charts.show(f"bin {number}", [bars], "", "", 100, bargap=0, yaxis=counted, margin={"b": 24})
    parts.note("Attenuation, each bin in a window of its own; the histograms count pixels on a logarithmic scale.")


def _seeds(source: SpectralInput, regions: list, index: int) -> None:
    plane = views.planes(source.bins, index).mean(0)
    drawn, beside = st.columns([3, 1])
    with beside:
        parts.note("Choose a number for a material, then drag a box inside it. Mark two or more, the background too.")
        marked = sorted({region[0] for region in regions})
        numbers = range(1, min(max([5, *marked]) + 1, MAX_CLUSTERS) + 1)
        number = controls.buttons("Material", numbers, label_visibility="visible", wrap=True)
        with st.container(horizontal=True):
            st.button("Undo", on_click=regions.__delitem__, args=[slice(-1, None)], disabled=not regions)
            st.button("Remove all", on_click=regions.clear, disabled=not regions)
        parts.legend(parts.swatch(_colour(mark), f"Material {mark}") for mark in marked)
    boxes = [
        {"type": "rect", "y0": top, "x0": left, "y1": bottom, "x1": right, "line": {"color": _colour(mark), "width": 2}}
        for mark, (top, left), (bottom, right) in views.regions_on(regions, source.bins.shape, index)
    ]
    # Plotly lets a box be dragged only where it has something to select.
    corners = charts.dots("", [0, plane.shape[1]], [0, plane.shape[0]], "rgba(0,0,0,0)", hoverinfo="none")
    attempt = visit.values().setdefault("seed attempt", 0)
    with drawn:
        layout = charts.background_image(views.grey(plane), plane.shape)
        layout |= {"dragmode": "select", "selectdirection": "d"}  # or a flat box would span the image
        event = charts.show(f"seeds {attempt}", [corners], "", "", 480, shapes=boxes, **layout)
    for box in event["selection"]["box"]:
        start, stop = ([pick(box[axis]) for axis in "yx"] for pick in (min, max))
        region = views.region(number, map(math.floor, start), map(math.ceil, stop), source.bins.shape, index)
        regions += [region] if region else []
        visit.values()["seed attempt"] += 1  # a new chart, with nothing selected
        st.rerun()


def _comparison(source: SpectralInput, settings: SpectralSettings, identity: Identity) -> None:
    if (truth := source.truth) is None:
        parts.note("Methods are compared against a mask. Upload one on the left, under “Air scan, mask, layout”.")
    else:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            choices: dict[str, Any] = {
                "methods": controls.several("Methods", METHODS, placeholder="All"),
                "reductions": controls.several("Reductions", REDUCTIONS, ["pca", "none"], placeholder="All"),
                "energies": controls.several("Energies", ENERGIES, ["me"], placeholder="All"),
            }
            wanted = st.button("Compare", type="primary")
        shared = settings.model_dump(exclude_defaults=True, exclude={"method", "reduce", "energy", "edges"})
        done, key = visit.values().setdefault("comparisons", {}), digest(identity, shared, choices)
        if wanted and key not in done:
            with st.spinner("Comparing", show_time=True):
                done[key] = spectral.compare(source.bins, truth, **choices, **shared)["rows"]
        if key in done:
            _ranked("Comparison", done[key])
            if not settings.clusters:
                parts.note("potts, meanshift and hdbscan find the number of clusters; the others are told the mask's.")
    if stored := [record for record in runs.of_kind("spectral") if record["status"] == "FINISHED"]:
        parts.heading("Stored comparisons", "From the command line, each on its own image.", 3)
        with st.container(width=320):
            record = runs.pick_run("Run", stored)
        _ranked("Stored comparison", views.stored_rows(record))


def _ranked(name: str, rows: Sequence[Mapping[str, Any]]) -> None:
    best: dict[str, float] = {}
    for row in rows:
        if row["v_measure"] is not None:
            best.setdefault(row["method"], row["v_measure"])
    drawn, listed = st.columns([2, 3])
    with drawn:
        trace = charts.bars(list(best), list(best.values()), style.ACCENT, ".3f")
        axis, height = {"range": [0, 1.14]}, 80 + 27 * len(best)
        charts.show(name, [trace], "Best V-measure", "", height, yaxis=charts.RANKED, xaxis=axis)
    with listed:
        lines: list[list[object]] = [["Method", "Reduction", "Energy", "Clusters", "V-measure"]]
        for row in rows:
            score = parts.number(row["v_measure"], digits=3)
            lines.append([row["method"], row["reduce"], row["energy"], row.get("clusters"), score])
        parts.table(name, lines, text=(0, 1, 2), best=[0], height=330)
        parts.download("CSV", "comparison.csv", csv_text(rows).encode(), key=f"{name} csv")
    for error in dict.fromkeys(row["error"] for row in rows if row.get("error")):
        parts.note(for_the_page(error))
