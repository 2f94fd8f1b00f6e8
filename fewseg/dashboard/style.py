"""How the dashboard looks. It is all code, so that a wheel needs no data files and a browser no other host."""

from fewseg.imaging.render.pictures import palette

INK, MUTED, LINE, ACCENT, DARK = "#1b2430", "#5f6b7a", "#e2e6ec", "#0072b2", "#101317"

THEME = {
    "theme.base": "light",
    "theme.primaryColor": ACCENT,
    "theme.textColor": INK,
    "theme.borderColor": "#d5dae2",
    "theme.secondaryBackgroundColor": "#f3f5f8",
    "theme.baseFontSize": 15,
    "theme.baseRadius": "6px",
    "theme.showWidgetBorder": True,
    "theme.showSidebarBorder": True,
}

_MARK = (
    f'<rect width="32" height="32" rx="7" fill="{ACCENT}"/><circle cx="13" cy="14" r="7" fill="#fff"/>'
    '<circle cx="21" cy="20" r="5.5" fill="#e69f00"/>'
)
_WORD = f'<text x="41" y="24" font-family="sans-serif" font-size="22" font-weight="700" fill="{INK}">fewseg</text>'
ICON = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">{_MARK}</svg>'
LOGO = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 134 32" width="134" height="32">{_MARK}{_WORD}</svg>'

CSS = f"""
[data-testid=stMainBlockContainer] {{ padding: 4.4rem 2rem 2rem; max-width: 1700px; }}
[data-testid=stHeader] {{ border-bottom: 1px solid {LINE}; }}
[data-testid=stVerticalBlock] {{ gap: .7rem; }}
[data-testid=stSidebarUserContent] {{ padding-bottom: 1rem; }}
[data-testid=stSidebarHeader] {{ margin-bottom: .2rem; }}
[data-testid=stSidebar] [data-testid=stFileUploaderDropzone] {{ padding: .4rem; min-height: 0; }}
[data-testid=stFileUploaderDropzoneInstructions] {{ display: none; }}
[data-testid=stSidebarContent] {{ padding-inline: .4rem; }}
[data-stale=true] {{ opacity: 1 !important; }}
/* Until it is drawn again, a button would give the file of the choices before. */
[data-stale=true] [data-testid=stDownloadButton] {{ pointer-events: none; opacity: .4; transition: opacity 0s .2s; }}
/* Nothing that comes and goes may move a control from under the pointer. */
[data-testid=stElementContainer]:has([data-testid=stSpinner]) {{ position: fixed; z-index: 1000000; right: 1rem;
  bottom: 1rem; width: auto; padding: .5rem 1rem; border: 1px solid {LINE}; border-radius: 6px; background: #fff; }}
[data-testid=stMultiSelect] input {{ min-width: 3rem; }}  /* as when focused, or it would lose a line at a click */
.st-key-address, .st-key-turning {{ position: absolute; }}
.heading {{ font-size: 1.35rem; font-weight: 650; margin: 0; padding: 0; line-height: 1.3; overflow-wrap: anywhere; }}
h3.heading {{ font-size: 1.02rem; }}
.note {{ color: {MUTED}; font-size: .88rem; margin: 0; overflow-wrap: anywhere; }}
.notice {{ padding: .7rem 1rem; border-radius: 6px; background: #fdf0e9; border-left: 4px solid #d55e00;
  white-space: pre-wrap; overflow-wrap: anywhere; }}
.sheet {{ overflow: auto; border: 1px solid {LINE}; border-radius: 6px; }}
.sheet table {{ width: 100%; border-collapse: separate; border-spacing: 0; font-size: .92rem;
  font-variant-numeric: tabular-nums; }}
.sheet th, .sheet td {{ padding: .34rem .75rem; text-align: right; white-space: nowrap; }}
.sheet th {{ position: sticky; top: 0; background: #f3f5f8; color: {MUTED}; font-weight: 600; }}
.sheet td {{ border-top: 1px solid {LINE}; }}
.sheet .text {{ text-align: left; white-space: normal; overflow-wrap: break-word; max-width: 26rem; }}
.sheet .best td {{ font-weight: 650; background: #f1f8fc; }}
.sheet a {{ color: {ACCENT}; text-decoration: underline; font-weight: 400; display: inline-block;
  padding: .3rem; margin: -.3rem 0; }}
.sheet progress {{ width: 5rem; margin-right: .5rem; accent-color: {ACCENT}; }}
.swatch {{ display: inline-block; width: .75em; height: .75em; border-radius: 3px; margin-right: .45em; }}
.legend {{ display: flex; flex-wrap: wrap; gap: .2rem 1.1rem; font-size: .92rem; }}
.figures {{ display: flex; flex-wrap: wrap; gap: .3rem 2.2rem; }}
.figures b {{ display: block; font-size: 1.35rem; font-weight: 650; line-height: 1.25; }}
.st-key-overlay img {{ max-height: 420px; object-fit: contain; }}
@media (max-width: 1050px) {{
  [data-testid=stMainBlockContainer] {{ padding-inline: 1rem; }}
  [data-testid=stMain] [data-testid=stColumn] {{ min-width: 100%; }}
  [data-testid=stMain] [data-testid=stHorizontalBlock] {{ row-gap: .6rem; }}
  .sheet .text {{ white-space: nowrap; max-width: none; }}
}}
"""


def rgb(colour: object) -> str:
    return "rgb({},{},{})".format(*colour)  # type: ignore[misc]


def class_colour(index: int) -> str:
    """As in every picture that fewseg draws."""
    return rgb(palette(index + 1)[index])


# The same hues, in an order that starts with those which stand out best on white.
SERIES = [class_colour(index) for index in (7, 1, 3, 6, 5, 2)] + [INK]
