"""Opening the data of a run so that nobody is held out whom the model it starts from has learnt from."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from fewseg.errors import FewsegError
from fewseg.files import after_a_move
from fewseg.imaging.data.dataset import Dataset, DataSettings, Names, open_dataset
from fewseg.imaging.data.learnt import Learnt

FACTS = "facts.json"


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}


def learnt_of(folder: Path, data: Path | None = None, *, unlabelled: bool = True) -> Learnt | None:
    """Whom the model in `folder` has learnt from; None if that cannot be known.

    A model of format 1 records nobody, but the facts of its run, beside it, name its cases. They are looked for where
    it was trained, and else in `data`. Without `unlabelled`, only the labelled scans are read.
    """
    record = _read(folder / "model.json")
    if "learnt" in record:
        return Learnt.model_validate(record["learnt"])
    job, split = record.get("job") or {}, _read(folder.parent / FACTS).get("split")
    path = Path(job["source"]) if "source" in job and Path(job["source"]).exists() else data
    if not (job and split and path):
        return None
    uses_unlabelled = unlabelled and job["method"]["name"] != "supervised"
    names = {"labelled": split["labelled"], "unlabelled": split["unlabelled"] if uses_unlabelled else []}
    try:
        dataset = open_dataset(path, DataSettings.model_validate(job["data"]), split=names)
    except (FewsegError, OSError):
        return None
    parent = job["network"].get("start_from")
    parent = parent and after_a_move(Path(parent))
    inherited = learnt_of(parent, data, unlabelled=unlabelled) if parent and parent != folder else None
    return (inherited or Learnt()).and_from(dataset, uses_unlabelled)


def open_for_run(
    path: Path, source: str, settings: DataSettings, start_from: str | Path | None, split: Names | None = None
) -> tuple[Dataset, Learnt]:
    """The data set at `path`, a local copy of `source`, and whom the model in `start_from` has learnt from."""
    learnt = learnt_of(Path(start_from), path) if start_from else Learnt()
    dataset = open_dataset(path, settings, split=split, learnt=learnt.scans if learnt else (), place=source)
    trained_on = _read(Path(start_from, "model.json")).get("job", {}).get("source") if start_from else None
    if learnt is None and trained_on == source and dataset.draws_hold_out:
        dataset.problems.append(
            "The model in network.start_from was trained on this data set, but does not record on whom, so nobody "
            "can be held out. Name it by its run's id, or give the split in a manifest."
        )
    elif learnt is None and trained_on and (dataset.held_out or settings.folds):
        dataset.notes.append(
            f"The model in network.start_from does not record whom it has learnt from. If {trained_on} held any "
            "patient who is held out here, the scores overstate accuracy."
        )
    return dataset, learnt or Learnt()
