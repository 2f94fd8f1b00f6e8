"""The frame around the pages."""

import streamlit as st
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.routing import Route

from fewseg.dashboard import parts, style, visit
from fewseg.dashboard.views import compare, review, search, segmentations, spectral

PAGES = {"Compare": compare, "Segmentations": segmentations, "Review": review, "Search": search, "Spectral": spectral}


def _to_the_root(request: Request) -> RedirectResponse:
    return RedirectResponse(f"./?{request.url.query}".removesuffix("?"))


# Streamlit serves its first page at the root alone.
FIRST_PAGE = Route(f"/{next(iter(PAGES)).lower()}", _to_the_root)


def main() -> None:
    st.set_page_config(page_icon=style.ICON, layout="wide", initial_sidebar_state=270)
    pages = [st.Page(module.page, title=title, url_path=title.lower()) for title, module in PAGES.items()]
    chosen = st.navigation(pages, position="top")
    st.set_page_config(page_title=f"{chosen.title} · fewseg")
    st.logo(style.LOGO, size="medium")
    st.html(f"<style>{style.CSS}</style>")
    with visit.mirrored(chosen.title), parts.explained():
        chosen.run()
