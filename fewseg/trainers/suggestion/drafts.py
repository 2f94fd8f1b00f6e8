"""With a model: its labels for the scans that it doubts most, for the user to correct."""

from pathlib import Path

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import Case, Dataset
from fewseg.imaging.data.own_output import note, origin_of
from fewseg.imaging.io.reading import Input, read_scan
from fewseg.imaging.io.writing import new_file, write_labels
from fewseg.trainers.inference.model import Model
from fewseg.trainers.suggestion.doubts import rank_cases, unfit_cases
from fewseg.trainers.suggestion.intruders import without
from fewseg.trainers.suggestion.results import Suggestion, Suggestions, described, require_count, summary
from fewseg.trainers.suggestion.slices import slices_to_draw

_NOTICE = """These label maps are model-labelled drafts, written by `fewseg suggest`. Nobody has checked them.
Open each over its scan, correct it, and only then save it among the data set's labels.
"""


def _refuse_folder(out: Path, dataset: Dataset) -> None:
    """A draft among the data would be taken for a checked label, or for a scan."""
    cases = *dataset.labelled, *dataset.unlabelled, *dataset.validation, *dataset.test
    sources = (source for case in cases for source in (case.image, case.label) if source)
    folders = {source.paths[0].parent.resolve() for source in sources}
    inside = out.resolve().is_relative_to(dataset.path.resolve()) or out.absolute().is_relative_to(dataset.path)
    if inside or out.resolve() in folders:
        raise FewsegError(f"--out {out} is part of the data set, where drafts would pass for labels. Choose another.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FewsegError(f"--out {out} is not an empty folder, and nothing is overwritten. Choose another.")


def _drafted(model: Model, case: Case, out: Path, slices: int | None) -> Suggestion:
    scan = read_scan(case.image)
    result = model.segment(scan, uncertainty=True)
    values = model.classes.decode(result.labels)
    note(origin := origin_of(values, scan.grid, case.voxels, model.learnt, case.name))
    draft = write_labels(values, Input(case.name, case.image), out, scan.grid, model.classes, origin.mark)
    return {**described(case, slices_to_draw(scan, slices, result.uncertainty)), "draft": str(draft)}


def suggest_with_model(
    model: Model, dataset: Dataset, count: int, slices: int | None, keep_odd: bool, out: Path
) -> Suggestions:
    _refuse_folder(out, dataset)
    intruders = unfit_cases(model, dataset, keep_odd)
    dataset = without(dataset, intruders)
    require_count(count, dataset, intruders)
    ranked = rank_cases(model, dataset, count)
    with new_file(out / "README.txt") as draft:
        draft.write_text(_NOTICE)
    rows: list[Suggestion] = [
        {**_drafted(model, case, out, slices), "uncertainty": uncertainty, "novelty": novelty}
        for case, uncertainty, novelty in track(ranked, "Writing drafts")
    ]
    return {**summary(rows, dataset, intruders), "out": str(out), "drafts": "model-labelled"}
