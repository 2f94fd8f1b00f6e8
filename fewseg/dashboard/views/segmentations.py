"""Segmentations: a held-out case or an uploaded scan, under its truth and several models' predictions."""

import threading
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import streamlit as st
from markupsafe import Markup

from fewseg.dashboard import parts, style, viewer
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.data.dataset import read_case
from fewseg.imaging.data.inspection import voxel_digest
from fewseg.imaging.data.traits import Traits, traits_of
from fewseg.imaging.geometry import Scan
from fewseg.imaging.metrics.scores import Scores, score_case, summarise
from fewseg.imaging.render import viewing
from fewseg.imaging.render.meshes import volumes
from fewseg.platform.registry import models
from fewseg.platform.results import Record
from fewseg.platform.ui import overview, uploads
from fewseg.trainers.inference.flags import misfits

if TYPE_CHECKING:
    from fewseg.trainers.inference.estimate import Estimate
    from fewseg.trainers.inference.model import Model

MOST_MODELS = 4
_ONE_AT_A_TIME = threading.Lock()  # visitors share the models, and the memory


@dataclass(frozen=True)
class Subject:
    """The scan on show, and what has been computed on it. It lasts until the visitor turns to another."""

    name: str
    scan: Scan
    truth: np.ndarray | None
    classes: ClassTable

    @cached_property
    def _known(self) -> dict[tuple[str, str], Any]:
        return {}

    @cached_property
    def traits(self) -> Traits:
        return traits_of(self.scan)

    @cached_property
    def voxels(self) -> str:
        return voxel_digest(self.scan.array, self.scan.grid)

    def keep_only(self, run_ids: list[str]) -> None:
        for key in [key for key in self._known if key[0] not in run_ids]:
            del self._known[key]

    def segmented(self, run_id: str, kind: str = "labels") -> np.ndarray:
        """A model's "labels" or "uncertainty"."""
        if (run_id, kind) not in self._known:
            from fewseg.trainers.inference.estimate import estimate
            from fewseg.trainers.runtime import explain_out_of_memory

            model = _model(run_id)
            enhanced = self.truth is None or model.job["scoring"]["enhanced"]  # as `predict`, or as it was scored
            with st.spinner("Segmenting", show_time=True), _ONE_AT_A_TIME, explain_out_of_memory("Crop the scan."):
                result = model.segment(self.scan, tta=enhanced, clean=enhanced, uncertainty=kind == "uncertainty")
                self._known[run_id, "labels"], self._known[run_id, kind] = result.labels, getattr(result, kind)
            self._known[run_id, "estimate"] = estimate(model, result, self.scan.grid)
        return self._known[run_id, kind]

    def estimate(self, run_id: str) -> "Estimate":
        self.segmented(run_id)
        return self._known[run_id, "estimate"]

    def report(self, run_id: str) -> Scores:
        assert self.truth is not None
        if (run_id, "report") not in self._known:
            score = score_case(self.segmented(run_id), self.truth, self.scan.grid.spacing, len(self.classes))
            self._known[run_id, "report"] = summarise([(self.name, "", score)], self.classes)
        return self._known[run_id, "report"]


@st.cache_resource(max_entries=2 * MOST_MODELS, show_spinner="Loading the model")
def _model(run_id: str) -> "Model":
    return models.load_model(run_id)


def page() -> None:
    every = parts.runs("train")
    finished = [record for record in every if record["status"] == "FINISHED" and record["cohort"]]
    if not finished:
        advice = "Once a training has finished, its predictions can be seen here, and it can segment your scans."
        parts.nothing_yet("No models yet", advice, "fewseg demo", "fewseg train DATA")
        return parts.watch("train", parts.states(every))
    with st.sidebar:
        own = parts.choice("Scan", ["Held-out case", "Your scan"], width="stretch") == "Your scan"
        chosen = _pick_models(parts.pick_data(finished))
    if not chosen:
        return parts.heading("Choose a model", "Its predictions are shown beside the image.")
    runs = {title: record["id"] for title, record in chosen.items()}
    first = next(iter(chosen.values()))
    files = st.sidebar.file_uploader("Scan", accept_multiple_files=True, key="scan files") if own else None
    subject = _held_out(first) if files is None else _uploaded(files, first)
    if subject is None or (files and not _may_label(subject, runs, files)):
        return None
    offer = st.sidebar.container()
    _show(subject, runs)
    if files:  # last, as writing a large label map takes a while
        with offer:
            _offer_labels(files, subject, runs)
    return None


def _pick_models(records: list[Record]) -> dict[str, Record]:
    """By their titles. At first: the best model that has a baseline, and that baseline."""
    by_id = {record["id"]: record for record in records}
    trained = [record for record in records if "trial" not in record["tags"]]
    rows = sorted(parts.ranking(trained or records), key=lambda row: (not row["baseline"], -row["dice"]))
    usual = [rows[0]["runs"][0], *(rows[0]["baseline"] or [])[:1]] if rows else [records[0]["id"]]
    names = {run_id: parts.run_name(record) for run_id, record in by_id.items()}
    key = f"models {records[0]['cohort']}"
    ids = st.multiselect(
        "Models", names, usual, format_func=names.__getitem__, max_selections=MOST_MODELS, key=key, wrap=True
    )
    chosen = [by_id[run_id] for run_id in ids]
    for form in ("{method}", "{method}, {labelled} labelled", "{method}, seed {seed}", "{method} ({id:.6})"):
        if len(titled := {form.format(**record): record for record in chosen}) == len(chosen):
            break
    return titled


def _held_out(record: Record) -> Subject | None:
    splits = [split for split in ("validation", "test") if f"final/{split}/dice" in record["metrics"]]
    with st.sidebar:
        split = st.radio("Cases", splits, format_func=str.capitalize, horizontal=True) if len(splits) > 1 else None
        dice = overview.case_dice(record["id"], split or "validation")
        name = st.selectbox("Case, worst first", dice, format_func=lambda case: f"{case} ({100 * dice[case]:.1f})")
    if name is None:
        parts.heading("No scored cases", "This run has kept no scores to choose a case by.")
        return None

    def read() -> Subject:
        classes = _model(record["id"]).classes
        return Subject(name, *read_case(overview.case_named(overview.dataset_of(record), name), classes), classes)

    return parts.session_cached("subject", (record["cohort"], name), read, "Reading the case")


def _uploaded(files: list[Any], first: Record) -> Subject | None:
    if not files:
        for name in ("subject", "shown", "label file"):
            st.session_state.pop(name, None)
        parts.heading("Segment your own scan", "Upload it on the left. Only you can see it, and it is not stored.")
        st.markdown(
            "- One file (NIfTI, NRRD, MetaImage, DICOM, TIFF, PNG, JPEG, HDF5 or npy), all the files of a DICOM "
            "series, or a file for each channel.\n"
            f"- Up to {uploads.MAX_MB} MB, and {uploads.MAX_VOXELS:,} voxels (512 x 512 x 1024) once unpacked."
        )
        return None
    model = _model(first["id"])

    def read() -> Subject:
        name = files[0].name + f" and {len(files) - 1} more" * (len(files) > 1)
        return Subject(name, uploads.read_upload(files, model.plan.channels), None, model.classes)

    return parts.session_cached(
        "subject", (first["cohort"], [file.file_id for file in files]), read, "Reading the scan"
    )


def _may_label(subject: Subject, runs: dict[str, str], files: list[Any]) -> bool:
    """A scan that `predict` would hold back is labelled only on request."""
    causes = dict.fromkeys(cause for run_id in runs.values() for cause in misfits(_model(run_id), subject.traits))
    if not causes:
        return True
    parts.notice(f"The model's labels for this scan would be wrong. {' '.join(causes)}")
    return st.checkbox("Label it all the same", key=f"force {[file.file_id for file in files]}")


def _offer_labels(files: list[Any], subject: Subject, runs: dict[str, str]) -> None:
    run_id = runs[st.selectbox("Label map of", runs) if len(runs) > 1 else next(iter(runs))]
    labels, learnt = subject.segmented(run_id), _model(run_id).learnt
    make = partial(uploads.label_file, files, subject.scan, labels, subject.classes, learnt)
    name, contents = parts.session_cached(
        "label file", (run_id, st.session_state["subject"][0]), make, "Writing the label map"
    )
    parts.download("Label map", name, contents, type="primary", width="stretch")


def _show(subject: Subject, runs: dict[str, str]) -> None:
    grid, truth = subject.scan.grid, subject.truth
    subject.keep_only(list(runs.values()))
    lacks = "no orientation, so no edge is marked" if grid.spacing else "neither voxel size nor orientation"
    unoriented = "" if grid.oriented else f"; the file gives {lacks}"
    parts.heading(subject.name, f"{str(grid).partition(' from ')[0]}{unoriented}")
    with st.container(horizontal=True, gap="medium", vertical_alignment="center"):
        views = ["Axial", "Coronal", "Sagittal", "3D"] if min(grid.shape) > 1 else ["Image"]
        view = parts.choice("View", views, key=f"view {len(views)}")
        layers = ["Labels", "Uncertainty"] if truth is None else ["Labels", "Errors", "Uncertainty"]
        layer = parts.choice("Layer", layers, key=f"layer {len(layers)}", disabled=view == "3D")
        outline = parts.choice("Style", ["Fill", "Outline"], disabled=view == "3D") == "Outline"
        zoom = st.toggle("Zoom in", True, disabled=view == "3D")
    with st.container():  # for the spinners, which would otherwise displace the viewer and make it start afresh
        if view != "3D" and layer == "Uncertainty":  # it brings the labels with it, in one pass
            uncertainties = [subject.segmented(run_id, "uncertainty") for run_id in runs.values()]
        maps = [] if truth is None else [("Truth", truth)]
        maps += [(title, subject.segmented(run_id)) for title, run_id in runs.items()]
    with st.container():
        if view == "3D":
            viewer.show_surfaces(maps, grid, subject.classes.names)
        else:
            labels = [values for _, values in maps]
            drawn = uncertainties if layer == "Uncertainty" else labels[-len(runs) :]
            panels = [viewing.Panel(), *([] if truth is None else [viewing.Panel(truth)])]
            panels += [viewing.Panel(values, layer.lower()) for values in drawn]  # type: ignore[arg-type]
            _slices(subject, runs, panels, labels, "axial" if view == "Image" else view.lower(), outline, zoom)
    _legend(subject.classes, "Labels" if view == "3D" else layer)
    if truth is None:
        _volumes(subject, runs)
    else:
        _scores(subject, runs)
    for title, run_id in runs.items():
        if truth is not None and subject.voxels in _model(run_id).learnt.labelled:
            st.text(f"{title} was trained on this case, so its scores here overstate its accuracy.")
        for sentence in subject.estimate(run_id).flags:
            st.text(f"{title}: {sentence}")


def _slices(
    subject: Subject, runs: dict[str, str], panels: list, labels: list, plane: str, outline: bool, zoom: bool
) -> None:
    scan, truth, place = subject.scan, subject.truth, f"{subject.name} {subject.scan.grid}"
    channel = st.sidebar.selectbox("Channel", range(len(scan.array))) if len(scan.array) > 1 else 0
    image = scan.array[channel]
    low, high = map(float, viewing.usual_window(image))
    step = float(f"{((high - low) or 1) / 20:.1g}")
    form: dict[str, Any] = {"step": step, "format": "%.0f" if step >= 1 else "%.3g"}
    width = st.sidebar.number_input(
        "Window", step / 100, value=(high - low) or 1.0, key=f"window {place} {channel}", **form
    )
    level = st.sidebar.number_input("Level", value=(low + high) / 2, key=f"level {place} {channel}", **form)
    window = level - width / 2, level + width / 2
    focus = viewing.occupied(labels) if zoom else None
    slices = viewing.Slices(image, scan.grid, plane, panels, window, truth, outline, focus)
    captions = [("Image", "")] + [("Truth", "")] * (truth is not None)
    for title, run_id in runs.items():
        if truth is None:
            captions.append((title, f"estimated Dice {100 * subject.estimate(run_id).dice:.0f}"))
        else:
            dice = subject.report(run_id)["mean"]["dice"]
            captions.append((title, "" if dice is None else f"Dice {100 * dice:.1f}"))
    viewer.show_slices(slices, captions, f"{place} {plane}", slices.key_slice(labels[0]))


def _legend(classes: ClassTable, layer: str) -> None:
    entries = [parts.swatch(style.class_colour(index), name) for index, name in enumerate(classes.names) if index]
    if layer == "Errors":
        entries.append(Markup('<b style="margin-left:auto">Errors</b>'))
        entries += [parts.swatch(style.class_colour(index), kind) for kind, index in viewing.ERRORS.items()]
    if layer == "Uncertainty":
        colours = ",".join(map(style.rgb, viewing.HEAT))
        scale = f'<span class="swatch" style="width:7em;background:linear-gradient(90deg,{colours})"></span>'
        entries.append(Markup(f'<span style="margin-left:auto">sure {scale}unsure</span>'))
    parts.legend(entries)


def _scores(subject: Subject, runs: dict[str, str]) -> None:
    reports = {title: subject.report(run_id) for title, run_id in runs.items()}
    unit = next(iter(reports.values()))["unit"]
    lines: list[list[object]] = [[f"Dice in % / HD95 in {unit}", "Mean", *subject.classes.names[1:]]]
    for title, report in reports.items():
        scores = [report["mean"], *report["classes"].values()]
        lines.append(
            [title, *(s["hd95"] if s["dice"] is None else f"{100 * s['dice']:.1f} / {s['hd95']:.1f}" for s in scores)]
        )
    parts.table("Scores of this case", lines)


def _volumes(subject: Subject, runs: dict[str, str]) -> None:
    grid = subject.scan.grid
    lines: list[list[object]] = [[f"Volume in {'ml' if grid.voxel_ml else 'voxels'}", *subject.classes.names[1:]]]
    for title, run_id in runs.items():
        rows = volumes(subject.segmented(run_id), grid, subject.classes)
        lines.append([title, *(f"{row['ml']:,.1f}" if grid.voxel_ml else f"{row['voxels']:,}" for row in rows)])
    parts.table("Volumes", lines)
