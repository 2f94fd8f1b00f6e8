"""Segmentations: a held-out case or an uploaded scan, under its truth and several models' predictions."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import streamlit as st
from markupsafe import Markup

from fewseg.dashboard import controls, parts, runs, scenes, style, viewer, visit
from fewseg.files import digest
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.data.dataset import read_case
from fewseg.imaging.data.inspection import voxel_digest
from fewseg.imaging.data.traits import Traits, traits_of
from fewseg.imaging.geometry import Scan
from fewseg.imaging.metrics.scores import Metrics, Scores, dice_name, score_case, summarise, without_classes
from fewseg.imaging.render import viewing
from fewseg.imaging.render.meshes import volumes
from fewseg.platform.registry.models import load_model
from fewseg.platform.results import Record
from fewseg.platform.ui import overview, uploads
from fewseg.trainers.inference.flags import guesses, misfits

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
    identity: Hashable
    """Tells it from the other scans of the visit."""
    upload: uploads.UploadedScan | None = None
    undrawn: tuple[int, ...] = ()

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

            with st.spinner("Segmenting", show_time=True), _ONE_AT_A_TIME, explain_out_of_memory("Crop the scan."):
                model = _model(run_id)
                enhanced = self.truth is None or model.job["scoring"]["enhanced"]  # as `predict`, or as it was scored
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
            spacing, classes = self.scan.grid.spacing, len(self.classes)
            score = score_case(self.segmented(run_id), self.truth, spacing, classes, undrawn=self.undrawn)
            self._known[run_id, "report"] = summarise([(self.name, "", score)], self.classes)
        return self._known[run_id, "report"]


@st.cache_resource(max_entries=2 * MOST_MODELS, show_spinner=False)
def _model(run_id: str) -> "Model":
    return load_model(run_id)


def page() -> None:
    every = runs.of_kind("train")
    finished = [record for record in every if record["status"] == "FINISHED" and record["cohort"]]
    if not finished:
        advice = "Once a training has finished, its predictions can be seen here, and it can segment your scans."
        parts.nothing_yet("No models yet", advice, "fewseg demo", "fewseg train DATA")
        return runs.watch("train", runs.states(every))
    with st.sidebar:
        own = controls.buttons("Scan", ["Held-out case", "Your scan"], width="stretch") == "Your scan"
        records = runs.pick_data(finished)
        chosen = _pick_models(records)
        files = controls.files("Scan", "scan files") if own else None
    if files == []:
        visit.forget("upload", "uploaded subject", "shown")
        return _upload_prompt()
    if not chosen:
        return parts.heading("Choose a model", "Its predictions are shown beside the image.")
    models = {title: record["id"] for title, record in chosen.items()}
    first = next(iter(chosen.values()))
    subject = _uploaded(files, first, models) if files else _held_out(first)
    if subject is None or (files and not _may_label(subject, models)):
        return None
    offer = st.sidebar.container()
    _show(subject, models)
    if subject.upload:
        with offer:
            _offer_labels(subject, subject.upload, chosen)
    return None


def _pick_models(records: list[Record]) -> dict[str, Record]:
    """By their titles. At first: the best model that has a baseline, and that baseline."""
    by_id = {record["id"]: record for record in records}
    trained = [record for record in records if "trial" not in record["tags"]]
    rows = sorted(runs.ranking(trained or records), key=lambda row: (not row["baseline"], -row["dice"]))
    usual = [rows[0]["runs"][0], *(rows[0]["baseline"] or [])[:1]] if rows else [records[0]["id"]]
    names = {run_id: runs.title(record) for run_id, record in by_id.items()}
    ids = controls.several("Models", names, usual, most=MOST_MODELS, scope=records[0]["cohort"], stored=True, wrap=True)
    chosen = [by_id[run_id] for run_id in ids]
    for form in ("{method}", "{method}, {labelled} labelled", "{method}, seed {seed}", "{method} ({id:.6})"):
        if len(titled := {form.format(**record): record for record in chosen}) == len(chosen):
            break
    return titled


def _held_out(record: Record) -> Subject | None:
    splits = overview.scored_splits(record)
    with st.sidebar:
        split = "validation"
        titles = {one: one.capitalize() + " (partial labels)" * marked for one, marked in splits.items()}
        if len(splits) > 1:
            split = controls.select("Cases", titles, partial(st.radio, horizontal=True))
        cases = {case: f"{case} ({100 * dice:.1f})" for case, dice in overview.case_dice(record["id"], split).items()}
        name = controls.select("Case, worst first", cases, scope=(record["cohort"], split), stored=True)
    if name is None:
        parts.heading("No scored cases", "This run has kept no scores to choose a case by.")
        return None

    identity = record["cohort"], name

    def read() -> Subject:
        classes = _model(record["id"]).classes
        case = overview.case_named(overview.dataset_of(record), name)
        return Subject(name, *read_case(case, classes), classes, identity, undrawn=case.undrawn)

    return visit.cached("held-out subject", identity, read, "Reading the case")


def _upload_prompt() -> None:
    parts.heading("Segment your own scan", "Upload it on the left. Only you can see it, and it is not stored.")
    st.markdown(
        "- One file (NIfTI, NRRD, MetaImage, DICOM, TIFF, PNG, JPEG, HDF5 or npy), all the files of a DICOM "
        "series, or a file for each channel.\n"
        f"- Up to {uploads.MAX_MB} MB, and {uploads.MAX_VOXELS:,} voxels (512 x 512 x 1024) once unpacked."
    )


def _uploaded(files: list[Any], first: Record, models: dict[str, str]) -> Subject | None:
    """None until the visitor has answered the question of its voxel size."""
    with st.spinner("Loading the models", show_time=True):
        plans = [_model(run_id).plan for run_id in models.values()]
    model, identity = _model(first["id"]), tuple(file.file_id for file in files)
    read = partial(uploads.open_upload, files, model.plan.channels)
    upload = visit.cached("upload", (identity, model.plan.channels), read, "Reading the scan")
    if upload.lacks_spacing:
        upload = upload.spaced(_ask_spacing(upload.scan.grid.shape, identity))
    if upload.lacks_spacing and any(guesses(plan, upload.scan.grid) for plan in plans):
        parts.notice(f"{upload.title} does not state its voxel size, and the labels depend on it. Give it on the left.")
        if not controls.toggle("Guess it from the training scans", False, st.checkbox, scope=identity, private=True):
            return None
    make = partial(Subject, upload.title, upload.scan, None, model.classes, identity, upload)
    return visit.cached("uploaded subject", (first["cohort"], identity, upload.scan.grid), make, "Reading the scan")


def _ask_spacing(shape: tuple[int, ...], identity: Hashable) -> list[float | None]:
    field = partial(st.sidebar.number_input, step=0.1, format="%g")
    ask = partial(controls.number, usual=None, least=1e-6, widget=field, scope=identity, private=True)
    between = ask("Slice spacing (mm)") if shape[0] > 1 else None
    return [between, ask("Pixel height (mm)"), ask("Pixel width (mm)")]


def _may_label(subject: Subject, models: dict[str, str]) -> bool:
    """A scan that `predict` would hold back is labelled only on request."""
    causes = dict.fromkeys(cause for run_id in models.values() for cause in misfits(_model(run_id), subject.traits))
    if not causes:
        return True
    parts.notice(f"The model's labels for this scan would be wrong. {' '.join(causes)}")
    scope = subject.identity, *causes
    return controls.toggle("Label it all the same", False, st.checkbox, scope=scope, private=True)


def _offer_labels(subject: Subject, upload: uploads.UploadedScan, chosen: dict[str, Record]) -> None:
    """A button for each model, which names its file, so that no click can get another's labels."""
    for title, record in chosen.items():
        labels, learnt = subject.segmented(record["id"]), _model(record["id"]).learnt
        make = partial(upload.label_file, labels, subject.classes, learnt)
        name = upload.label_name(f"{record['method']} {record['id'][:6]}")
        parts.download(f"Label map of {title}", name, make, type="primary", width="stretch")


def _show(subject: Subject, models: dict[str, str]) -> None:
    grid, truth = subject.scan.grid, subject.truth
    subject.keep_only(list(models.values()))
    lacks = "no orientation, so no edge is marked" if grid.spacing else "neither voxel size nor orientation"
    unoriented = "" if grid.oriented else f"; the file gives {lacks}"
    parts.heading(subject.name, f"{str(grid).partition(' from ')[0]}{unoriented}")
    with st.container(horizontal=True, gap="medium", vertical_alignment="center"):
        views = ["Axial", "Coronal", "Sagittal", "3D"] if min(grid.shape) > 1 else ["Image"]
        view = controls.buttons("View", views)
        layers = ["Labels", "Uncertainty"] if truth is None else ["Labels", "Errors", "Uncertainty"]
        layer = controls.buttons("Layer", layers, disabled=view == "3D")
        outline = controls.buttons("Style", ["Fill", "Outline"], disabled=view == "3D") == "Outline"
        zoom = controls.toggle("Zoom in", True, partial(st.toggle, disabled=view == "3D"))
    if view != "3D" and layer == "Uncertainty":  # it brings the labels with it, in one pass
        uncertainties = [subject.segmented(run_id, "uncertainty") for run_id in models.values()]
    maps = [] if truth is None else [("Truth", truth)]
    maps += [(title, subject.segmented(run_id)) for title, run_id in models.items()]
    with st.container():
        if view == "3D":
            scenes.show(maps, grid, subject.classes.names)
        else:
            labels = [values for _, values in maps]
            drawn = uncertainties if layer == "Uncertainty" else labels[-len(models) :]
            if layer == "Errors":  # to find a class that nobody drew is no error
                drawn = [without_classes(values, subject.undrawn) for values in drawn]
            panels = [viewing.Panel(), *([] if truth is None else [viewing.Panel(truth)])]
            panels += [viewing.Panel(values, layer.lower()) for values in drawn]  # type: ignore[arg-type]
            _slices(subject, models, panels, labels, "axial" if view == "Image" else view.lower(), outline, zoom)
    _legend(subject.classes, "Labels" if view == "3D" else layer)
    if truth is None:
        _volumes(subject, models)
    else:
        _scores(subject, models)
    for title, run_id in models.items():
        if truth is not None and subject.voxels in _model(run_id).learnt.labelled:
            st.text(f"{title} was trained on this case, so its scores here overstate its accuracy.")
        for sentence in subject.estimate(run_id).flags:
            st.text(f"{title}: {sentence}")


def _slices(
    subject: Subject, models: dict[str, str], panels: list, labels: list, plane: str, outline: bool, zoom: bool
) -> None:
    scan, truth = subject.scan, subject.truth
    image, window = viewer.pick_picture(scan, subject.identity, private=bool(subject.upload))
    focus = viewing.occupied(labels) if zoom else None
    slices = viewing.Slices(image, scan.grid, plane, panels, window, truth, outline, focus)
    captions = [("Image", "")] + [("Truth", "")] * (truth is not None)
    for title, run_id in models.items():
        if truth is None:
            captions.append((title, f"estimated Dice {100 * subject.estimate(run_id).dice:.0f}"))
        else:
            dice = (report := subject.report(run_id))["mean"]["dice"]
            captions.append((title, "" if dice is None else f"{dice_name(report['partial'])} {100 * dice:.1f}"))
    viewer.show_slices(slices, captions, f"{digest(subject.identity)} {plane}", slices.key_slice(labels[0]))


def _legend(classes: ClassTable, layer: str) -> None:
    entries = [parts.swatch(style.class_colour(index), name) for index, name in enumerate(classes.names) if index]
    if layer == "Errors":
        entries.append(Markup('<b style="margin-left:auto">Errors</b>'))
        entries += [parts.swatch(style.rgb(colour), kind) for kind, colour in viewing.ERRORS.items()]
    if layer == "Uncertainty":
        colours = ",".join(map(style.rgb, viewing.HEAT))
        scale = f'<span class="swatch" style="width:7em;background:linear-gradient(90deg,{colours})"></span>'
        entries.append(Markup(f'<span style="margin-left:auto">sure {scale}unsure</span>'))
    parts.legend(entries)


def _scores(subject: Subject, models: dict[str, str]) -> None:
    reports = {title: subject.report(run_id) for title, run_id in models.items()}
    first = next(iter(reports.values()))
    heading = "Marked Dice in %, on partial labels" if first["partial"] else f"Dice in % / HD95 in {first['unit']}"
    lines: list[list[object]] = [[heading, "Mean", *subject.classes.names[1:]]]

    def cell(scores: Metrics) -> str | None:
        distance = "" if scores["hd95"] is None else f" / {scores['hd95']:.1f}"
        return None if scores["dice"] is None else f"{100 * scores['dice']:.1f}{distance}"

    lines += [[title, *map(cell, [one["mean"], *one["classes"].values()])] for title, one in reports.items()]
    parts.table("Scores of this case", lines)


def _volumes(subject: Subject, models: dict[str, str]) -> None:
    grid = subject.scan.grid
    lines: list[list[object]] = [[f"Volume in {'ml' if grid.voxel_ml else 'voxels'}", *subject.classes.names[1:]]]
    for title, run_id in models.items():
        rows = volumes(subject.segmented(run_id), grid, subject.classes)
        lines.append([title, *(f"{row['ml']:,.1f}" if grid.voxel_ml else f"{row['voxels']:,}" for row in rows)])
    parts.table("Volumes", lines)
