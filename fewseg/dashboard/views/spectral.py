"""Spectral: uploaded energy bins, or the phantom, clustered into materials."""

from functools import cache, partial
from typing import Any

import streamlit as st

from fewseg import spectral
from fewseg.dashboard import parts
from fewseg.dashboard.views import clusters
from fewseg.errors import FewsegError
from fewseg.platform.ui import uploads
from fewseg.platform.ui.uploads import SpectralInput
from fewseg.settings import validated
from fewseg.spectral.io.formats import READERS
from fewseg.spectral.settings import MAX_CLUSTERS, METHODS, REDUCTIONS, SpectralSettings

_ENERGIES = {"me": "Multi", "de": "Dual", "se": "Single"}


@cache
def _phantom() -> tuple[SpectralInput, str]:
    made = spectral.phantom()
    source = SpectralInput(made.bins, made.mask, ["phantom.npy"], ["air.npy"], "mask.npy", synthetic=True)
    return source, ", ".join(f"{edge:g}" for edge in made.edges)


def page() -> None:
    with st.sidebar:
        own = parts.choice("Image", ["Phantom", "Your bins"], width="stretch") == "Your bins"
        files, layout = _pick_files() if own else ([], {})
        chosen = _pick_settings("" if own else _phantom()[1])
    if own and not files[0]:
        for name in ("bins", "clustering", "seeds", "comparison"):
            st.session_state.pop(name, None)
        return _upload_prompt()
    settings = validated(SpectralSettings, {key: value for key, value in (chosen | layout).items() if value})
    identity = str([[file.file_id for file in group] for group in files]) + str(layout)
    if own:
        count = len(settings.edges or ())  # it tells which axis of a volume holds the bins
        read = partial(uploads.read_spectral, files[0], files[1], files[2], settings)
        try:
            source = parts.session_cached("bins", (identity, count), read, "Reading")
        except FewsegError as error:
            where = "\nHere, that option is on the left, under “Air scan, mask, layout”." * (" --" in str(error))
            return parts.notice(f"{error}{where}")
    else:
        source = _phantom()[0]
    return clusters.show(source, settings, identity)


def _pick_files() -> tuple[list[Any], dict[str, Any]]:
    bins = st.file_uploader("Bins", accept_multiple_files=True, key="bin files")
    with st.expander("Air scan, mask, layout"):
        air = st.file_uploader("Air scan, if the bins are counts", accept_multiple_files=True, key="air files")
        mask = st.file_uploader("Mask to score against", key="mask file")
        layout = {
            "variable": st.text_input("Variable", placeholder="If a file holds several").strip(),
            "bin_axis": st.selectbox("Bin axis", ["first", "last", "none", "1", "2"], None, placeholder="Automatic"),
            "shape": st.text_input("Shape", placeholder="Of a pixel table: 20,68").strip(),
        }
    return [bins, air, [mask] if mask else []], layout


def _pick_settings(edges: str) -> dict[str, Any]:
    left, right = st.columns(2)
    return {
        "method": left.selectbox("Method", METHODS),
        "clusters": right.selectbox("Clusters (k)", range(MAX_CLUSTERS + 1), format_func=lambda k: str(k or "Auto")),
        "energy": left.selectbox("Energy", _ENERGIES, format_func=_ENERGIES.__getitem__),
        "reduce": right.selectbox("Reduction", ["", *REDUCTIONS], format_func=lambda name: name or "Auto"),
        "edges": st.text_input("Bin edges in keV", edges, placeholder="To name the materials").strip(),
    }


def _upload_prompt() -> None:
    parts.heading("Cluster your own bins", "Upload them on the left. Only you can see them, and they are not stored.")
    st.markdown(
        "- One file for each energy bin, lowest first or numbered, or one stack that holds them all.\n"
        "- Attenuation values, or counts together with an air scan. With a mask, the result is scored.\n"
        f"- File types: {' '.join(f'`{suffix}`' for suffix in READERS)}\n"
        f"- Up to {uploads.MAX_MB} MB in all, both as sent and once unpacked."
    )
