"""Review: a folder that `predict` wrote, worst first, with each scan under its label map."""

from functools import partial

import numpy as np
import streamlit as st

from fewseg.dashboard import controls, parts, style, viewer, visit
from fewseg.imaging.geometry import Scan
from fewseg.imaging.render import viewing
from fewseg.imaging.render.review_page import volume_text
from fewseg.platform.ui import predictions
from fewseg.trainers.inference.out_folder import Contents, OutFolder, Receipt


def page() -> None:
    if not (folders := predictions.folders()):
        advice = "Once a model has labelled some scans on this machine, they can be looked through here, worst first."
        return parts.nothing_yet("No predictions yet", advice, "fewseg predict MODEL SCANS --out DIR")
    folder = folders[controls.select("Folder", list(folders), st.sidebar.selectbox, stored=True)]
    place = str(folder.path)
    contents = visit.cached("predictions", (place, folder.version), folder.contents, "Reading the folder")
    if receipt := _pick_scan(contents, place):
        with parts.explained():
            _show(folder, receipt)
    else:
        parts.heading("No label maps", "Those that were edited or removed since they were written are not shown.")
    return _overview(contents, place)


def _pick_scan(contents: Contents, place: str) -> Receipt | None:
    receipts = {receipt.output: receipt for receipt in contents.worst_first}
    flagged = {name: receipt for name, receipt in receipts.items() if receipt.flags}

    def title(name: str) -> str:
        return f"{receipts[name].case} ({receipts[name].estimated_dice:.2f}{', flagged' * (name in flagged)})"

    with st.sidebar:
        listed = flagged if flagged and controls.toggle("Flagged scans only") else receipts
        name = controls.select("Scan, worst first", {name: title(name) for name in listed}, scope=place, stored=True)
    return receipts[name] if name else None


def _show(folder: OutFolder, receipt: Receipt) -> None:
    parts.heading(receipt.case, f"Model-labelled, with an estimated Dice of {receipt.estimated_dice:.2f}")
    if receipt.flags:
        parts.notice("\n".join(receipt.flags))
    key = folder.path, receipt.files, receipt.stamp
    scan, labels = visit.cached("reviewed", key, partial(folder.read, receipt), "Reading the scan")
    _slices(scan, labels, f"{folder.path} {receipt.output}")
    lines: list[list[object]] = [["Class", "Volume", "Estimated Dice"]]
    for index, row in enumerate(receipt.rows, start=1):
        name = parts.swatch(style.class_colour(index), row["name"])
        lines.append([name, volume_text(row), parts.number(row["estimated_dice"])])
    parts.table("Classes", lines)


def _slices(scan: Scan, labels: np.ndarray, place: str) -> None:
    plane = viewing.acquired_plane(scan.grid)
    with st.container(horizontal=True, gap="medium", vertical_alignment="center"):
        if min(scan.grid.shape) > 1:
            views = [view.capitalize() for view in viewing.PLANES]
            plane = controls.buttons("View", views, plane.capitalize(), scope=plane).lower()
        outline = controls.buttons("Style", ["Fill", "Outline"]) == "Outline"
        focus = viewing.occupied([labels]) if controls.toggle("Zoom in", True) else None
    image, window = viewer.pick_picture(scan, place)
    panels = [viewing.Panel(), viewing.Panel(labels)]
    slices = viewing.Slices(image, scan.grid, plane, panels, window, outline=outline, focus=focus)
    viewer.show_slices(slices, [("Image", ""), ("Labels", "")], f"{place} {plane}", slices.key_slice(labels))


def _overview(contents: Contents, place: str) -> None:
    parts.heading(f"All scans in {place}", contents.basis, level=3)
    lines: list[list[object]] = [["Scan", "Estimated Dice", "Flags"]]
    lines += [[case, None, cause] for case, cause in contents.failures.items()]
    lines += [[one.case, parts.number(one.estimated_dice), " ".join(one.flags)] for one in contents.worst_first]
    parts.table("Scans", lines, text=(0, 2))
