"""Spectral: uploaded energy bins, or the phantom, clustered into materials."""

from functools import cache, partial
from typing import Any

import streamlit as st

from fewseg import spectral
from fewseg.dashboard import controls, parts, visit
from fewseg.dashboard.views import clusters
from fewseg.platform.ui import spectral_views, uploads
from fewseg.platform.ui.uploads import SpectralInput
from fewseg.spectral.io.formats import READERS
from fewseg.spectral.settings import MAX_CLUSTERS, METHODS, REDUCTIONS

_ENERGIES = {"me": "Multi", "de": "Dual", "se": "Single"}


@cache
def _phantom() -> tuple[SpectralInput, str]:
    made = spectral.phantom()
    source = SpectralInput(made.bins, made.mask, ["phantom.npy"], ["air.npy"], "mask.npy", synthetic=True)
    return source, ", ".join(f"{edge:g}" for edge in made.edges)


def page() -> None:
    with st.sidebar:
        own = controls.buttons("Image", ["Phantom", "Your bins"], width="stretch") == "Your bins"
        files, layout = _pick_files() if own else ([], {})
        chosen = _pick_settings("" if own else _phantom()[1])
    if own and not files[0]:
        visit.forget("bins", "clustering of uploads")
        return _upload_prompt()
    settings = spectral_views.settings_of(chosen | layout)
    if not own:
        return clusters.show(_phantom()[0], settings, clusters.Identity())
    bins, air, mask = (tuple(file.file_id for file in group) for group in files)
    count = len(settings.edges or ())  # it tells which axis of a volume holds the bins
    read = partial(uploads.read_spectral, files[0], files[1], files[2], settings)
    source = visit.cached("bins", (bins, air, mask, layout, count), read, "Reading")
    pixels = bins, layout["variable"], source.bins.shape
    return clusters.show(source, settings, clusters.Identity(pixels, (air, mask, layout["bin_axis"])))


def _pick_files() -> tuple[list[Any], dict[str, Any]]:
    bins = controls.files("Bins", "bin files")
    axes = {"": "Automatic"} | {axis: axis for axis in ("first", "last", "none", "1", "2")}
    with st.expander("Air scan, mask, layout"):
        air = controls.files("Air scan, if the bins are counts", "air files")
        mask = controls.files("Mask to score against", "mask file", many=False)
        layout = {
            "variable": controls.text("Variable", placeholder="If a file holds several", private=True),
            "bin_axis": controls.select("Bin axis", axes, private=True),
            "shape": controls.text("Shape", placeholder="Of a pixel table: 20,68", private=True),
        }
    return [bins, air, mask], layout


def _pick_settings(edges: str) -> dict[str, Any]:
    left, right = st.columns(2)
    counts = {count: str(count or "Auto") for count in range(MAX_CLUSTERS + 1)}
    return {
        "method": controls.select("Method", METHODS, left.selectbox),
        "clusters": controls.select("Clusters (k)", counts, right.selectbox),
        "energy": controls.select("Energy", _ENERGIES, left.selectbox),
        "reduce": controls.select("Reduction", {name: name or "Auto" for name in ("", *REDUCTIONS)}, right.selectbox),
        "edges": controls.text("Bin edges (keV)", edges, "To name the materials", scope=edges),
    }


def _upload_prompt() -> None:
    parts.heading("Cluster your own bins", "Upload them on the left. Only you can see them, and they are not stored.")
    st.markdown(
        "- One file for each energy bin, lowest first or numbered, or one stack that holds them all.\n"
        "- Attenuation values, or counts together with an air scan. With a mask, the result is scored.\n"
        f"- File types: {' '.join(f'`{suffix}`' for suffix in READERS)}\n"
        f"- Up to {uploads.MAX_MB} MB in all, both as sent and once unpacked."
    )
