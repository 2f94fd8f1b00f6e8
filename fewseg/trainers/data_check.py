"""What a data set holds, how it would be split and planned, and what is wrong with it."""

import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Case, Dataset, DataSettings
from fewseg.imaging.geometry import canonical_sizes, canonical_steps
from fewseg.imaging.naming import some
from fewseg.imaging.planning.plan import PlanSettings
from fewseg.imaging.planning.planner import make_plan
from fewseg.imaging.render.contact_sheet import Sheet
from fewseg.settings import Settings, merged, validated
from fewseg.trainers.lineage import open_for_run
from fewseg.trainers.presets import preset_settings, source_of, stated


class Spread(TypedDict):
    """Over the cases, each along (z, y, x); None along an axis for which no case states it."""

    min: list[float | None]
    median: list[float | None]
    max: list[float | None]


class LabelReport(TypedDict):
    """What one label was taken for."""

    marking: Literal["whole", "slices", "scribbles", "regions", "unclear"]
    """With "unclear", one of the problems names it."""
    not_labelled: int | None
    """The value in it that means "not labelled". With "slices" and no such value, its blank slices are."""
    undrawn: list[int]
    """The values of the classes that were not drawn."""


class DataReport(TypedDict):
    data: str
    layout: str
    labelled: int
    """Cases that have a label map."""
    unlabelled: int
    """Cases that have none."""
    classes: list[int]
    """The label values, with 0."""
    class_names: list[str]
    labels: dict[str, LabelReport]
    """By case, for each label that the run would use."""
    channels: int | None
    modalities: dict[str, int]
    """How many cases state each modality."""
    sizes: Spread | None
    """In voxels."""
    spacings: Spread | None
    """In mm."""
    intensities: list[float] | None
    """The lowest and the highest."""
    split: dict[str, list[str]]
    """The cases of each part: labelled, unlabelled, validation and test."""
    patients: dict[str, int]
    """How many patients each part has."""
    basis: str | None
    """A sentence on what the scores will rest on."""
    fingerprint: str
    """Changes when the data or the split does."""
    plan: dict[str, str] | None
    """How the scans would be prepared, in words."""
    sheet: str | None
    """The path of a contact sheet."""
    notes: list[str]
    problems: list[str]
    """What must be mended before training."""


class _Checked(Settings):
    """The settings of a job that bear on its data."""

    data: DataSettings = DataSettings()
    plan: PlanSettings = PlanSettings()
    start_from: str | None = None


def _has_gpu() -> bool:
    """Asking torch takes seconds, so it is asked only on a machine with NVIDIA's driver."""
    if not (Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi")):
        return False
    from fewseg.trainers.runtime import has_gpu

    return has_gpu()


def _settings(data: Path | str, given: dict[str, Any], find_model: Callable[[str], Path]) -> _Checked:
    if given.keys() - {"preset", "data", "plan"}:  # To refuse a mistake in the others takes loading torch.
        from fewseg.trainers.spec import resolve_spec

        spec = resolve_spec(data, settings=given, find_model=find_model)
        return _Checked(data=spec.data, plan=spec.plan, start_from=spec.network.start_from)
    whole = merged(preset_settings(given, _has_gpu), {key: value for key, value in given.items() if value is not None})
    return validated(_Checked, {key: whole[key] for key in _Checked.model_fields if key in whole})


def _spread(triples: Sequence[Sequence[float | None]]) -> Spread | None:
    axes = [[value for value in axis if value] for axis in zip(*triples, strict=True)]
    if not any(axes):
        return None
    low, median, high = (
        [np.percentile(axis, share, method="lower").round(4).item() if axis else None for axis in axes]
        for share in (0, 50, 100)
    )
    return {"min": low, "median": median, "max": high}


def _label_report(case: Case, dataset: Dataset) -> LabelReport:
    classes, unclear = dataset.classes, any(case.name in doubt.cases for doubt in dataset.doubts)
    stated = None if case.marking == "whole" else classes.not_labelled
    return {
        "marking": "unclear" if unclear else case.marking,
        "not_labelled": stated if case.unmarked is None else case.unmarked,
        "undrawn": [classes.values[index] for index in case.undrawn],
    }


def check(
    data: Path | str,
    *,
    labelled: int | None = None,
    preset: str | None = None,
    config: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    out: Path | str | None = None,
    copy: Path | None = None,
    find_model: Callable[[str], Path] = Path,
) -> DataReport:
    """Report on a data set, or its local `copy`, as `train` would see it. Faults are under "problems", not raised."""
    spec = _settings(data, stated(config, settings, labelled=labelled, preset=preset), find_model)
    source, ancestor = source_of(data), find_model(spec.start_from) if spec.start_from else None
    dataset = open_for_run(copy or Path(source), source, spec.data, ancestor)[0]
    classes, problems, plan, sheet = dataset.classes, list(dataset.problems), None, Sheet(dataset)
    if dataset.labelled and len(classes) > 1 and all(case.label_digest for case in dataset.labelled):
        try:
            derived = make_plan(dataset, spec.plan, sheet.read)
            traits = {"classes of one side": derived.sided, "classes in one piece": derived.one_piece}
            plan = derived.describe()
            plan |= {trait: some((classes.names[i] for i in which), 8) or "none" for trait, which in traits.items()}
        except FewsegError as error:
            problems.append(str(error))
    parts = dataset.parts()
    cases = list({id(case): case for part in parts.values() for case in part}.values())
    sizes = [canonical_sizes(case.grid) for case in cases]
    return {
        "data": str(dataset.path),
        "layout": dataset.layout,
        "labelled": dataset.label_files[0],
        "unlabelled": dataset.label_files[1],
        "classes": list(classes.values),
        "class_names": list(classes.names),
        "labels": {case.name: _label_report(case, dataset) for case in cases if case.label_digest},
        "channels": cases[0].channels if cases else None,
        "modalities": dict(Counter(case.modality for case in cases if case.modality)),
        "sizes": _spread([shape for shape, _ in sizes]),
        "spacings": _spread([canonical_steps(case.grid) for case in cases]),
        "intensities": [min(case.low for case in cases), max(case.high for case in cases)] if cases else None,
        "split": dataset.split(),
        "patients": {part: len({case.patient for case in members}) for part, members in parts.items()},
        "basis": dataset.basis if dataset.validation else None,
        "fingerprint": dataset.fingerprint,
        "plan": plan,
        "sheet": sheet.save(out),
        "notes": dataset.notes,
        "problems": problems,
    }
