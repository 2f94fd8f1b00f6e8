"""The frame around the pages."""

import streamlit as st

from fewseg.dashboard import parts, style
from fewseg.dashboard.views import compare, review, search, segmentations, spectral

PAGES = {"Compare": compare, "Segmentations": segmentations, "Review": review, "Search": search, "Spectral": spectral}


def main() -> None:
    st.set_page_config(page_icon=style.ICON, layout="wide", initial_sidebar_state=270)
    pages = [st.Page(module.page, title=title, url_path=title.lower()) for title, module in PAGES.items()]
    chosen = st.navigation(pages, position="top")
    st.set_page_config(page_title=f"{chosen.title} · fewseg")
    st.logo(style.LOGO, size="medium")
    st.html(f"<style>{style.CSS}</style>")
    with parts.explained():
        chosen.run()
