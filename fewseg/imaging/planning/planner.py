"""Derive the plan from a data set. Of the labels, it sees only the labelled training cases'."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fewseg.errors import FewsegError
from fewseg.files import cache_path
from fewseg.imaging.cache import read_cached, write_cached
from fewseg.imaging.classes import IGNORE, ClassTable, values_in
from fewseg.imaging.data.dataset import Case, Dataset, read_case
from fewseg.imaging.geometry import Scan
from fewseg.imaging.planning.plan import Axis, Layout, Plan, PlanSettings

# More labelled cases than this add time, and little knowledge.
_STUDIED_CASES = 32

Reader = Callable[[Case, ClassTable], tuple[Scan, np.ndarray | None]]


def make_plan(dataset: Dataset, settings: PlanSettings, read: Reader = read_case) -> Plan:
    """A caller that wants the labelled cases too can give `read`, and so spare reading them twice."""
    if not dataset.labelled:
        raise FewsegError("No training case has a label map, so there is nothing to plan from.")
    about = [(case.modality, case.patient) for case in dataset.labelled]  # these can change while no voxel does
    path = cache_path("plans", ".json", dataset.fingerprint, dataset.classes, about, settings)
    if known := read_cached(path):
        return Plan.model_validate(known)
    plan = _derive(dataset, settings, read)
    write_cached(path, plan.model_dump(mode="json"))
    return plan


def _derive(dataset: Dataset, settings: PlanSettings, read: Reader) -> Plan:
    from fewseg.imaging.planning import anatomy

    cases = [*dataset.labelled, *dataset.unlabelled]
    layout = Layout(dims=settings.dims or _dims(cases, settings), crop=settings.crop)
    for name in ("spacing", "patch"):
        if len(getattr(settings, name) or ()) not in (0, layout.dims):
            raise FewsegError(f"plan.{name} needs {layout.dims} numbers for a {layout.dims}D plan; or set plan.dims.")
    if settings.crop and len(settings.crop) not in (2, 3):
        raise FewsegError("plan.crop needs two numbers (y, x) or three (z, y, x).")
    sizes = _sizes(cases, layout, settings)

    with ThreadPoolExecutor(2) as pool:
        studied = dataset.labelled[:_STUDIED_CASES]
        studies = list(pool.map(lambda case: _study(*read(case, dataset.classes), layout), studied))
    windows = _windows(studies, settings)
    sided = _agreed([study.sided for study in studies])
    upright = _upright(all(case.grid.oriented for case in cases), layout.dims, any(s.is_ct.any() for s in studies))
    free: tuple[Axis, ...] = ("x",) if upright else ("z", "y", "x")[-layout.dims :]
    flips = settings.flips if settings.flips is not None else () if sided else free
    covered = math.prod(sizes["patch"]) / math.prod(sizes["typical"])
    foreground = round(float(np.clip(1 - covered, 0.2, 0.6)), 2)
    pieces = [(case.patient, study.pieces) for case, study in zip(studied, studies, strict=True)]
    flat = any(1 in case.grid.shape for case in studied)
    return Plan(
        **layout.model_dump(),
        **sizes,
        windows=windows,
        scaling=settings.scaling,
        median=settings.median,
        foreground=foreground if settings.foreground is None else settings.foreground,
        flips=flips,
        turns=layout.dims == 2 and {"y", "x"} <= set(flips) if settings.turns is None else settings.turns,
        sided=sided,
        one_piece=anatomy.single_organs(pieces, flat) if settings.clean else (),
    )


def _upright(oriented: bool, dims: int, is_ct: bool) -> bool:
    """CT and thin-slice volumes lie as the patient lay; other slices come in any orientation."""
    return oriented and (dims == 3 or is_ct)


def _typical(cases: Sequence[Case], layout: Layout) -> tuple[np.ndarray, np.ndarray | None]:
    """The median spacing, where every case has one, and the median size in such voxels."""
    shapes, spacings = zip(*(layout.extent(case.grid) for case in cases), strict=True)
    if None in spacings:
        return np.median(shapes, axis=0), None
    spacing = np.median(spacings, axis=0)
    return np.median(np.multiply(shapes, spacings), axis=0) / spacing, spacing


def _dims(cases: Sequence[Case], settings: PlanSettings) -> Literal[2, 3]:
    if given := settings.patch or settings.spacing:
        return 2 if len(given) == 2 else 3
    shape, spacing = _typical(cases, Layout(dims=2))
    thick = shape[1:].min() > 4 * shape[0] if spacing is None else spacing[0] > 2.5 * spacing[1:].min()
    return 2 if shape[0] < 16 or (thick and shape[0] < 48) else 3


def _sizes(cases: Sequence[Case], layout: Layout, settings: PlanSettings) -> dict[str, Any]:
    """The plan's spacing, zoom, typical size and patch."""
    dims = layout.dims
    shape, known = _typical(cases, layout)
    shape, native = shape[-dims:], np.ones(dims) if known is None else known[-dims:]
    if settings.spacing and known is None:
        raise FewsegError("plan.spacing is set, but not every scan states its spacing. Use plan.context instead.")
    side = settings.patch_2d if dims == 2 else settings.patch_3d
    budget = math.prod(settings.patch) if settings.patch else side**dims

    spacing = np.array(settings.spacing or native)
    # The finest axes are coarsened first, which makes voxels rounder.
    while not settings.spacing and (shape * native / spacing * settings.context).prod() > budget:
        spacing = np.maximum(spacing, spacing.min() * 1.02)
    typical = np.maximum(1, np.rint(shape * native / spacing)).astype(int)

    resize = settings.resize and dims == 2
    patch = settings.patch or ((side, side) if resize else _patch(typical, spacing, budget))
    return {
        "spacing": None if known is None else spacing.round(4).tolist(),
        "zoom": (native / spacing).round(4).tolist(),
        "typical": patch if resize else typical.tolist(),
        "patch": patch,
        "resize": resize,
    }


def _patch(typical: np.ndarray, spacing: np.ndarray, budget: int) -> tuple[int, ...]:
    """The typical scan, cut down along its longest extent in mm until it fits; sides halve evenly."""

    def grain(side: int) -> int:
        return 16 if side > 48 else 8

    patch = [max(8, round(side / grain(side)) * grain(side)) for side in typical.tolist()]
    while math.prod(patch) > budget:
        longest = int(np.argmax([side * step * (side > 8) for side, step in zip(patch, spacing, strict=True)]))
        patch[longest] -= grain(patch[longest])
    return tuple(patch)


@dataclass(frozen=True)
class _Study:
    """What one labelled case shows."""

    is_ct: np.ndarray
    """For each channel."""
    ranges: np.ndarray
    """The lowest and the highest usual intensity of any structure, (2, channels)."""
    sided: dict[int, bool]
    pieces: dict[int, np.ndarray | None]


def _study(scan: Scan, labels: np.ndarray | None, layout: Layout) -> _Study:
    from fewseg.imaging.planning import anatomy

    assert labels is not None
    image, labels = layout.view(scan.array, scan.grid), np.ascontiguousarray(layout.view(labels, scan.grid))
    coarse = tuple(slice(None, None, max(1, side // 192)) for side in labels.shape)
    values, owners = image[:, *coarse].reshape(len(image), -1), labels[coarse].ravel()
    low, high = np.percentile(values, [0.5, 99.99], axis=1)
    # Air is at -1000 HU, and padding no lower than -3024; signed MRI has no such floor.
    is_ct = (scan.modality == "CT") | ((low > -3100) & (low < -850) & (high > 50) & (high < 32000))
    drawn = [index for index in values_in(owners) if index not in (0, IGNORE)]
    ranges = [np.percentile(values.compress(owners == index, axis=1), [1, 99], axis=1) for index in drawn]
    spread = np.array(ranges) if ranges else np.full((1, 2, len(image)), np.nan)
    upright = _upright(scan.grid.oriented, layout.dims, bool(is_ct.any()))
    return _Study(
        is_ct,
        np.stack([spread[:, 0].min(0), spread[:, 1].max(0)]),
        anatomy.sided(image[0], labels, layout.extent(scan.grid)[1] or (1, 1, 1), layout.dims, upright),
        anatomy.lone_pieces(labels),
    )


def _windows(studies: Sequence[_Study], settings: PlanSettings) -> tuple[tuple[float, float] | None, ...]:
    is_ct = np.mean([study.is_ct for study in studies], axis=0) >= 0.5
    ranges = [study.ranges for study in studies if np.isfinite(study.ranges).all()]
    if isinstance(settings.window, tuple):
        level, width = settings.window
        return tuple((level - width / 2, level + width / 2) if ct or not is_ct.any() else None for ct in is_ct)
    if settings.window == "none" or not ranges:
        return (None,) * len(is_ct)
    # The margin keeps what surrounds the structures visible: fat beside an organ, muscle beside bone.
    bounds = zip(is_ct, np.min(ranges, axis=0)[0], np.max(ranges, axis=0)[1], strict=True)
    return tuple((round(min(low - 50, -150)), round(max(high + 50, 200))) if ct else None for ct, low, high in bounds)


def _agreed(verdicts: Sequence[dict[int, bool]]) -> tuple[int, ...]:
    """The classes of which something holds in half or more of the cases that have them."""
    votes = defaultdict(list)
    for verdict in verdicts:
        for index, holds in verdict.items():
            votes[index].append(holds)
    return tuple(sorted(index for index, vote in votes.items() if np.mean(vote) >= 0.5))
