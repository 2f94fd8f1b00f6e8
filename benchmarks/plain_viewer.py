"""The slice viewer that one would write first: a Streamlit slider over `st.image`, with the image and one overlay."""

import socket
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import nibabel
import numpy as np

# From the key to the frame that shows the new pictures, on the page's own clock.
_STEP = """async (slider) => {
  const images = () => [...document.querySelectorAll("[data-testid=stImage] img")];
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const before = images().map((image) => image.src), start = performance.now();
  slider.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
  slider.dispatchEvent(new KeyboardEvent("keyup", { key: "ArrowRight", bubbles: true }));
  while (images().length < 2 || images().some((image) => before.includes(image.src) || !image.complete)) {
    if (performance.now() - start > 20000) throw new Error("The slider did not move.");
    await frame();
  }
  return (performance.now() - start) / 1000;
}"""


def step(browser, scan, labels) -> float:
    """The median seconds to the next slice."""
    from benchmarks.browser import shows, visit

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    config = ["server.address=127.0.0.1", "server.allowedHosts=127.0.0.1", f"server.port={port}"]
    config += ["server.headless=true", "server.fileWatcherType=none", "browser.gatherUsageStats=false"]
    command = [sys.executable, "-m", "streamlit", "run", __file__, *(f"--{one}" for one in config), "--", scan, labels]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        visit(browser) as page,
    ):
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            page.goto(f"http://127.0.0.1:{port}")
            shows(page, "[data-testid=stImage] img")
            page.locator("[data-test-script-state=notRunning]").wait_for()
            return statistics.median(page.get_by_role("slider").evaluate(_STEP) for _ in range(9))
        finally:
            server.kill()


if __name__ == "__main__":
    import streamlit as st

    @st.cache_resource
    def load(path: str) -> np.ndarray:
        return np.asarray(nibabel.load(path, mmap=False).dataobj).T

    image, classes = map(load, sys.argv[1:])
    index = st.slider("Slice", 0, len(image) - 1, len(image) // 2)
    grey = np.clip((image[index] + 200) / 4, 0, 255).astype(np.uint8)
    overlay = np.dstack([np.where(classes[index], 255, grey), grey, grey]).astype(np.uint8)
    st.image([np.roll(picture, index, 1) for picture in (grey, overlay)], width=340)  # rolled, so no two are alike
