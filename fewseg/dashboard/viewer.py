"""Side-by-side slices. The browser asks for each picture itself, so paging through a scan runs no Streamlit script."""

import io
import secrets
from collections.abc import Hashable, Sequence
from functools import partial
from weakref import WeakValueDictionary

import numpy as np
import streamlit as st
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fewseg.dashboard import controls, style, visit
from fewseg.imaging.geometry import Scan
from fewseg.imaging.render import viewing
from fewseg.imaging.render.viewing import Slices

# Only its visitor knows a token, and only that visitor's session keeps its slices alive.
_SHOWN: WeakValueDictionary[str, Slices] = WeakValueDictionary()
_LARGEST = 1200

_HTML = """
<div class="panels" tabindex="0" aria-label="Slices"></div>
<p><output></output><input type="range" min="1" aria-label="Slice"><small>Scroll to page, click to enlarge</small></p>
"""
_CSS = f"""
.panels {{ display: grid; gap: 6px; padding: 8px; border-radius: 6px; background: {style.DARK}; outline: none; }}
figure {{ margin: 0; min-width: 0; color: #e8ecf1; font-size: .92rem; }}
figcaption {{ display: flex; gap: .7em; margin: 0 auto 5px; white-space: nowrap; }}
figcaption {{ width: max(var(--width), min(100%, 14em)); }}
figcaption b {{ overflow: hidden; text-overflow: ellipsis; font-weight: 600; }}
figcaption span {{ color: #aab4c0; }}
.frame {{ position: relative; width: var(--width); margin: auto; background: #000; cursor: zoom-in; }}
.alone .frame {{ cursor: zoom-out; }}
.frame img {{ display: block; width: 100%; height: 100%; }}
.frame i {{ position: absolute; font: 600 12px sans-serif; color: #fff; text-shadow: 0 0 3px #000, 0 0 2px #000; }}
.top, .bottom {{ left: 50%; translate: -50%; }}  .left, .right {{ top: 50%; translate: 0 -50%; }}
.top {{ top: 3px; }}  .bottom {{ bottom: 3px; }}  .left {{ left: 5px; }}  .right {{ right: 5px; }}
p {{ display: flex; gap: 1rem; align-items: center; margin: .5rem 0 0; }}
small {{ color: {style.MUTED}; }}
output {{ min-width: 7.5em; font-size: .92rem; font-variant-numeric: tabular-nums; }}
input {{ flex: 1; accent-color: {style.ACCENT}; }}
"""
_JS = """
const places = (globalThis.slicePlaces ??= new Map());  // the slice at which each scan and plane was left

export default function ({ data, parentElement: root }) {
  const [panels, slider, counter] = [".panels", "input", "output"].map((name) => root.querySelector(name));
  const make = (tag, className, ...children) => {
    const element = Object.assign(document.createElement(tag), { className });
    element.append(...children);
    return element;
  };
  const count = data.captions.length;
  const figures = data.captions.map(([title, remark], panel) => {
    const marks = Object.entries(data.marks).map(([edge, letter]) => make("i", edge, letter));
    const frame = make("div", "frame", new Image(), ...marks);
    const caption = make("figcaption", "", make("b", "", title), make("span", "", remark));
    caption.title = title;
    frame.style.aspectRatio = data.aspect;
    frame.onclick = () => { root.alone = root.alone === panel ? undefined : panel; show(); };
    return make("figure", "", caption, frame);
  });
  slider.max = data.count;
  slider.value = places.get(data.place) ?? data.start + 1;
  places.set(data.place, slider.value);
  slider.disabled = data.count < 2;
  root.token = data.token;

  function share() {
    if (!panels.isConnected || data.count < 2) return;
    const address = new URL(location);
    address.searchParams.set("slice", slider.value);
    history.replaceState(history.state, "", address);
  }
  let busy = false;
  async function show() {
    if (busy) return;  // slices passed in the meantime are skipped
    busy = true;
    const wanted = slider.value;
    const alone = root.alone < count;
    const width = panels.clientWidth || innerWidth;
    const [across, height] = alone ? [1, 64] : width < 700 ? [2, 40] : count > 4 ? [3, 32] : [count, 52];
    const room = width / across;
    const side = Math.round(devicePixelRatio * Math.min(room / Math.min(data.aspect, 1), 700));
    const images = data.captions.map(([alt], panel) =>
      Object.assign(new Image(), { alt, src: `slices/${data.token}/${panel}/${wanted - 1}/${side}` }));
    const loaded = await Promise.all(images.map((image) => image.decode())).then(() => true, () => false);
    busy = false;
    if (root.token !== data.token) return;
    if (loaded) {  // all at once, so that no two panels ever show different slices
      figures.forEach((figure, panel) => {
        figure.querySelector("img").replaceWith(images[panel]);
        figure.hidden = alone && panel !== root.alone;
      });
      panels.classList.toggle("alone", alone);
      panels.style.setProperty("--width", `min(100%, ${data.aspect * height}vh)`);
      panels.style.gridTemplateColumns = `repeat(${across}, 1fr)`;
      if (!figures[0].isConnected) panels.replaceChildren(...figures);
    }
    counter.textContent = loaded ? `Slice ${wanted} of ${data.count}` : "Reload the page";
    clearTimeout(root.sharing);
    root.sharing = setTimeout(share, 300);  // browsers limit how often the address may change
    if (slider.value !== wanted || alone !== root.alone < count) show();
  }
  const move = (steps, event) => {
    if (!steps || data.count < 2) return;
    event.preventDefault();
    slider.value = +slider.value + steps;
    slider.oninput();
  };
  let turned = 0;  // a touchpad sends many small turns
  slider.oninput = () => { places.set(data.place, slider.value); show(); };
  panels.onkeydown = (event) => move({ ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 }[event.key], event);
  panels.onwheel = (event) => {
    if (event.ctrlKey || data.count < 2 || !event.target.closest(".frame")) return;
    event.preventDefault();
    turned += event.deltaY;
    if (Math.abs(turned) >= 40) { move(-Math.sign(turned), event); turned = 0; }
  };
  show();
}
"""


def _picture(request: Request) -> Response:
    token, panel, index, side = (request.path_params[key] for key in ("token", "panel", "index", "side"))
    slices = _SHOWN.get(token)
    if slices is None or panel >= len(slices.panels) or index >= slices.count:
        return Response(status_code=404)
    file = io.BytesIO()
    slices.picture(panel, index, min(side, _LARGEST)).save(file, "JPEG", quality=95, subsampling=0)
    return Response(file.getvalue(), media_type="image/jpeg", headers={"Cache-Control": "no-store"})


ROUTE = Route("/slices/{token}/{panel:int}/{index:int}/{side:int}", _picture)


def pick_picture(scan: Scan, scope: Hashable, private: bool = False) -> tuple[np.ndarray, tuple[float, float]]:
    """The channel to show, or all three of a colour image, and its window."""
    images = viewing.channels(scan)
    with st.sidebar:
        name = controls.select("Channel", list(images), scope=tuple(images)) if len(images) > 1 else next(iter(images))
        low, high = map(float, viewing.usual_window(images[name]))
        span = (high - low) or 1.0
        step = float(f"{span / 20:.1g}")
        field = partial(st.number_input, step=step, format="%.0f" if step >= 1 else "%.3g")
        width = controls.number("Window", span, step / 100, field, scope=(scope, name), private=private)
        level = controls.number("Level", (low + high) / 2, None, field, scope=(scope, name), private=private)
    return images[name], (level - width / 2, level + width / 2)


def show_slices(slices: Slices, captions: Sequence[tuple[str, str]], place: str, start: int) -> None:
    """A panel for each caption. It opens on slice `start` unless the visitor has been to `place` before."""
    token = secrets.token_urlsafe(24)
    _SHOWN[token] = slices
    # The browser may still be asking for the ones before.
    visit.values()["shown"] = [*visit.values().get("shown", [])[-1:], slices]
    start = visit.asked("slice", lambda words: range(1, slices.count + 1).index(int(words[0])), start)
    if slices.count > 1:
        visit.share("slice", None)
    about = {"count": slices.count, "aspect": slices.aspect, "marks": slices.marks}
    data = about | {"token": token, "captions": captions, "place": place, "start": start}
    st.components.v2.component("slices", html=_HTML, css=_CSS, js=_JS)(key="slices", data=data)
