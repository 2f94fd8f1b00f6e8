"""What a data set holds, how it would be split and planned, and what is wrong with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewseg.console import warn
from fewseg.errors import FewsegError
from fewseg.files import cache_path
from fewseg.imaging.dataset import Case, Dataset, DataSettings, open_dataset, read_case
from fewseg.imaging.geometry import canonical
from fewseg.imaging.inspection import in_parallel
from fewseg.imaging.naming import some
from fewseg.imaging.pictures import Tiles, lay_out, tiles_of
from fewseg.imaging.plan import PlanSettings
from fewseg.imaging.planning import make_plan
from fewseg.settings import Settings, merged, validated
from fewseg.trainers.presets import preset_of, source_of, stated

_SHOWN = 12


class _Checked(Settings):
    """The settings of a job that bear on its data."""

    data: DataSettings = DataSettings()
    plan: PlanSettings = PlanSettings()


def _settings(data: Path | str, given: dict[str, Any]) -> _Checked:
    if given.keys() - {"preset", *_Checked.model_fields}:  # To refuse a mistake in the others takes loading torch.
        from fewseg.trainers.spec import resolve_spec

        spec = resolve_spec(data, settings=given)
        return _Checked(data=spec.data, plan=spec.plan)
    whole = merged(preset_of(given).settings, {key: value for key, value in given.items() if value is not None})
    return validated(_Checked, {key: whole[key] for key in _Checked.model_fields if key in whole})


def _is_picture(path: Path) -> bool:
    with suppress(OSError, SyntaxError), Image.open(path) as picture:
        picture.verify()
        return True
    return False


def _spread(triples: Sequence[Sequence[float]]) -> dict[str, list[float]] | None:
    if not triples:
        return None
    rows = np.percentile(triples, [0, 50, 100], axis=0, method="lower").round(4).tolist()
    return dict(zip(("min", "median", "max"), rows, strict=True))


def _contact_sheet(dataset: Dataset, out: Path | str | None) -> Path | None:
    """Overlays of labelled cases, spread evenly over training and validation. Test cases stay unseen."""
    cases = [case for case in dict.fromkeys([*dataset.labelled, *dataset.validation]) if case.label_digest]
    if not cases:
        return None
    if out is None:
        path = cache_path("sheets", ".png", dataset.fingerprint, dataset.classes, dataset.split(), dataset.path)
        if _is_picture(path):
            return path
    else:
        names = (f"contact-sheet{f'-{number}' if number > 1 else ''}.png" for number in count(1))
        path = next(path for name in names if not (path := Path(out).expanduser() / name).exists())

    def draw(case: Case) -> Tiles:
        scan, labels = read_case(case, dataset.classes)
        assert labels is not None
        image, grid = canonical(scan.array[0], scan.grid)
        return tiles_of((case.name, image, {"labels": canonical(labels, scan.grid)[0]}, grid.spacing))

    shown = [cases[index] for index in np.unique(np.linspace(0, len(cases) - 1, _SHOWN).round().astype(int))]
    title = f"{dataset.path.name}: {len(shown)} of {len(cases)} labelled training and validation cases"
    tiles = in_parallel(draw, shown, "Drawing")
    try:
        return lay_out(path, tiles, dataset.classes, title)
    except OSError as error:
        if out:
            raise
        warn(f"No contact sheet, as the cache cannot be written: {error}")
        return None


def check(
    data: Path | str,
    *,
    labelled: int | None = None,
    preset: str | None = None,
    config: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    out: Path | str | None = None,
) -> dict[str, Any]:
    """Report on a local data set as `train` would see it. Its faults are listed under "problems", not raised."""
    spec = _settings(data, stated(config, settings, labelled=labelled, preset=preset))
    if "://" in str(data):
        raise FewsegError("From Python, check a local folder; `fewseg.platform.s3.local(url)` fetches one.")
    dataset = open_dataset(source_of(data), spec.data)
    classes, problems, plan = dataset.classes, list(dataset.problems), None
    if dataset.labelled and len(classes) > 1 and all(case.label_digest for case in dataset.labelled):
        try:
            derived = make_plan(dataset, spec.plan)
            traits = {"classes of one side": derived.sided, "classes in one piece": derived.one_piece}
            plan = derived.describe()
            plan |= {trait: some((classes.names[i] for i in which), 8) or "none" for trait, which in traits.items()}
        except FewsegError as error:
            problems.append(str(error))
    parts = dataset.parts()
    cases = list({id(case): case for part in parts.values() for case in part}.values())
    grids = [canonical(np.broadcast_to(0, case.grid.shape), case.grid)[1] for case in cases]
    sheet = _contact_sheet(dataset, out)
    return {
        "data": str(dataset.path),
        "layout": dataset.layout,
        "labelled": dataset.label_files[0],
        "unlabelled": dataset.label_files[1],
        "classes": list(classes.values),
        "class_names": list(classes.names),
        "channels": cases[0].channels if cases else None,
        "modalities": dict(Counter(case.modality for case in cases if case.modality)),
        "sizes": _spread([grid.shape for grid in grids]),
        "spacings": _spread([grid.spacing for grid in grids if grid.spacing]),
        "intensities": [min(case.low for case in cases), max(case.high for case in cases)] if cases else None,
        "split": dataset.split(),
        "patients": {part: len({case.patient for case in members}) for part, members in parts.items()},
        "basis": dataset.basis if dataset.validation else None,
        "fingerprint": dataset.fingerprint,
        "plan": plan,
        "sheet": sheet and str(sheet),
        "notes": dataset.notes,
        "problems": problems,
    }
