"""Derive the plan from a data set. Of the labels, it sees only the labelled training cases'."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fewseg.errors import FewsegError
from fewseg.files import cache_path
from fewseg.imaging.cache import read_cached, write_cached
from fewseg.imaging.classes import IGNORE, ClassTable
from fewseg.imaging.data.dataset import Case, Dataset, read_case
from fewseg.imaging.geometry import Scan
from fewseg.imaging.planning import anatomy, appearance, filling, intensity, survival
from fewseg.imaging.planning.plan import Axis, Layout, Plan, PlanSettings
from fewseg.imaging.planning.scribbles import grow_scribbles

# More labelled cases than this add time, and little knowledge.
_STUDIED_CASES = 32
_GLANCED_CASES = 48
_THICK_SLICE = 8
_AXES: tuple[Axis, ...] = "z", "y", "x"

Typical = tuple[np.ndarray, np.ndarray | None]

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
    cases = [*dataset.labelled, *dataset.unlabelled]
    layout = Layout(dims=settings.dims or _dims(cases, settings), crop=settings.crop)
    for name in ("spacing", "patch"):
        if len(getattr(settings, name) or ()) not in (0, layout.dims):
            raise FewsegError(f"plan.{name} needs {layout.dims} numbers for a {layout.dims}D plan; or set plan.dims.")
    if settings.crop and len(settings.crop) not in (2, 3):
        raise FewsegError("plan.crop needs two numbers (y, x) or three (z, y, x).")

    studied, usual = dataset.labelled[:_STUDIED_CASES], _typical(cases, layout)
    count = survival.excerpts_a_case(len(studied), layout.dims)

    def study(case: Case) -> _Study:
        scan, labels = read(case, dataset.classes)
        assert labels is not None
        if settings.grow_scribbles and case.marking == "scribbles":
            labels = grow_scribbles(scan, labels)
        return _study(scan, labels, layout, usual, count)

    with ThreadPoolExecutor(2) as pool:
        studies = list(pool.map(study, studied))
    sizes = _sizes(usual, layout.dims, settings, [excerpt for study in studies for excerpt in study.excerpts])
    sided = _agreed([study.sided for study in studies])
    thumbnails = _thumbnails(dataset, studies, layout)
    oriented, is_ct = all(case.grid.oriented for case in cases), any(study.intensities.is_ct.any() for study in studies)
    upright = _upright(oriented, layout.dims, is_ct) or appearance.stand_one_way_up(thumbnails)
    free: tuple[Axis, ...] = ("x",) if upright else _AXES[-layout.dims :]
    flips = settings.flips if settings.flips is not None else () if sided else free
    covered = math.prod(sizes["patch"]) / math.prod(sizes["typical"])
    foreground = round(float(np.clip(1 - covered, 0.2, 0.6)), 2)
    pieces = [(case.patient, study.pieces) for case, study in zip(studied, studies, strict=True)]
    flat = any(1 in case.grid.shape for case in studied)
    # Shapes guessed from marks say too little, unless several patients agree.
    shapes_known = all(case.marking == "whole" for case in studied) or len({case.patient for case in studied}) > 1
    return Plan(
        **layout.model_dump(),
        **sizes,
        windows=intensity.windows([study.intensities for study in studies], settings),
        scaling=settings.scaling,
        median=settings.median,
        foreground=foreground if settings.foreground is None else settings.foreground,
        flips=flips,
        turns=layout.dims == 2 and {"y", "x"} <= set(flips) if settings.turns is None else settings.turns,
        grow_scribbles=settings.grow_scribbles and any(case.marking == "scribbles" for case in dataset.labelled),
        variety=appearance.variety(thumbnails),
        sided=sided,
        one_piece=anatomy.single_organs(pieces, flat) if settings.clean and shapes_known else (),
    )


def _thumbnails(dataset: Dataset, studies: Sequence["_Study"], layout: Layout) -> list[np.ndarray]:
    """Of the studied cases, and of unlabelled ones from all over the set."""

    def thumbnail(case: Case) -> np.ndarray:
        scan = read_case(case, dataset.classes)[0]
        return appearance.thumbnail(layout.view(scan.array[0], scan.grid))

    others = dataset.unlabelled[:: max(1, math.ceil(len(dataset.unlabelled) / _GLANCED_CASES))]
    with ThreadPoolExecutor(2) as pool:
        return [*(study.thumbnail for study in studies), *pool.map(thumbnail, others)]


def _upright(oriented: bool, dims: int, is_ct: bool) -> bool:
    """CT and thin-slice volumes lie as the patient lay; other slices come in any orientation."""
    return oriented and (dims == 3 or is_ct)


def _typical(cases: Sequence[Case], layout: Layout) -> Typical:
    """The median size in voxels of the median spacing, and that spacing if every case has one."""
    shapes, spacings = zip(*(layout.extent(case.grid) for case in cases), strict=True)
    if None in spacings:
        return np.median(shapes, axis=0), None
    spacing = np.median(spacings, axis=0)
    return np.median(np.multiply(shapes, spacings), axis=0) / spacing, spacing


def _dims(cases: Sequence[Case], settings: PlanSettings) -> Literal[2, 3]:
    if given := settings.patch or settings.spacing:
        return 2 if len(given) == 2 else 3
    return 2 if _typical(cases, Layout(dims=2))[0][0] < 16 else 3


def _sizes(usual: Typical, dims: int, settings: PlanSettings, excerpts: Sequence[survival.Excerpt]) -> dict[str, Any]:
    """The plan's spacing, zoom, typical size and patch."""
    shape, known = usual
    shape, native = shape[-dims:], np.ones(dims) if known is None else known[-dims:]
    if settings.spacing and known is None:
        raise FewsegError("plan.spacing is set, but not every scan states its spacing. Use plan.context instead.")
    side = settings.patch_2d if dims == 2 else settings.patch_3d
    budget = math.prod(settings.patch) if settings.patch else side**dims
    spacing = (
        np.array(settings.spacing)
        if settings.spacing
        else _coarsened(native, shape * native, budget, settings, excerpts)
    )
    typical = np.maximum(1, np.rint(shape * native / spacing)).astype(int)

    resize = settings.resize and dims == 2
    patch = settings.patch or ((side, side) if resize else _patch(typical, spacing, budget))
    return {
        "spacing": None if known is None else spacing.round(4).tolist(),
        "zoom": (native / spacing).round(4).tolist(),
        "typical": patch if resize else typical.tolist(),
        "patch": patch,
        "tolerance": settings.tolerance,
        "resize": resize,
        "survival": None if resize else round(survival.survival(excerpts, spacing, settings.tolerance), 3),
    }


def _coarsened(
    native: np.ndarray, extent: np.ndarray, budget: int, settings: PlanSettings, excerpts: Sequence[survival.Excerpt]
) -> np.ndarray:
    """The spacing at which a patch spans `settings.context` of a scan, or the last before it that keeps the labels."""

    def shortfall(spacing: np.ndarray) -> float:
        return float(((extent / spacing * settings.context).prod() / budget) ** (1 / len(extent)))

    def loses_too_much(spacing: np.ndarray) -> bool:
        # Without the tolerance, which would spare only the scans that happen to lie near `spacing`.
        lost = 1 - survival.survival(excerpts, spacing, tolerance=0)
        return lost > settings.label_loss * np.clip(shortfall(spacing), 1, 2)

    ladder = [native]
    while shortfall(ladder[-1]) > 1:  # The finest axes are coarsened first, which makes voxels rounder.
        ladder.append(np.maximum(ladder[-1], ladder[-1].min() * 1.02))
    return ladder[bisect_left(ladder, True, lo=1, key=loses_too_much) - 1]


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

    intensities: intensity.Intensities
    thumbnail: np.ndarray
    excerpts: list[survival.Excerpt]
    sided: dict[int, bool]
    pieces: anatomy.Boxes


def _study(scan: Scan, labels: np.ndarray, layout: Layout, usual: Typical, excerpts: int) -> _Study:
    image, labels = layout.view(scan.array, scan.grid), np.ascontiguousarray(layout.view(labels, scan.grid))
    intensities, spacing = intensity.intensities(image, labels, scan.modality), layout.extent(scan.grid)[1]
    upright = _upright(scan.grid.oriented, layout.dims, bool(intensities.is_ct.any()))
    # Without a spacing, a picture is scaled to the typical one's area, and so counts in that one's pixels.
    pixel = math.sqrt(usual[0][1:].prod() / math.prod(labels.shape[1:])) if layout.dims == 2 else 1
    voxel = np.full(3, pixel) if usual[1] is None else np.array(spacing)
    if labels.max() == IGNORE:
        labels = filling.nearest_marks(labels, spacing or (1 if layout.dims == 3 else _THICK_SLICE, 1, 1))
    return _Study(
        intensities,
        appearance.thumbnail(image[0]),
        survival.excerpts(labels, voxel[-layout.dims :], excerpts),
        anatomy.sided(image[0], labels, spacing or (1, 1, 1), layout.dims, upright),
        anatomy.lone_pieces(labels),
    )


def _agreed(verdicts: Sequence[dict[int, bool]]) -> tuple[int, ...]:
    """The classes of which something holds in half or more of the cases that have them."""
    votes = defaultdict(list)
    for verdict in verdicts:
        for index, holds in verdict.items():
            votes[index].append(holds)
    return tuple(sorted(index for index, vote in votes.items() if np.mean(vote) >= 0.5))
