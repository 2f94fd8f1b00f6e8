"""Label users' scans and write the results beside each other, each on its scan's own grid."""

from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any, NotRequired, TypedDict, Unpack

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.files import csv_text
from fewseg.imaging.io.dicom_seg import write_dicom_seg
from fewseg.imaging.io.reading import Input, dicom_files, find_scans, read_scan
from fewseg.imaging.io.writing import new_file, output_path, refuse_existing, write_labels, write_maps
from fewseg.imaging.render.meshes import volumes, write_surfaces
from fewseg.settings import validated
from fewseg.trainers.inference.in_memory import LabellingOptions
from fewseg.trainers.inference.model import Model
from fewseg.trainers.runtime import explain_out_of_memory, reuse_freed_memory


class PredictOptions(LabellingOptions):
    probabilities: bool = False
    uncertainty: bool = False
    dicom_seg: bool = False
    volumes: bool = False
    meshes: bool = False


class PredictKeywords(TypedDict, total=False):
    """The options of `predict`."""

    tta: bool
    """Average over the flips that the plan allows. On by default."""
    clean: bool
    """Remove small and doubtful pieces of each class that was one piece in training. On by default."""
    overlap: float | None
    """Least overlap of neighbouring windows, from 0 to 0.9."""
    probabilities: bool
    """Also write the probability of each class."""
    uncertainty: bool
    """Also write an uncertainty map."""
    dicom_seg: bool
    """For DICOM scans, also write a DICOM SEG."""
    volumes: bool
    """Also write each class's volume to volumes.csv."""
    meshes: bool
    """Also write each class's surface."""


class FailedScan(TypedDict):
    input: str
    error: str


class Predictions(TypedDict):
    outputs: list[str]
    """A label map for each scan that was done."""
    extras: list[str]
    """The further files that the options asked for."""
    failed: list[FailedScan]
    job_id: NotRequired[str]
    """If it ran as a job on a cluster."""


def _predict_one(model: Model, item: Input, out: Path, options: PredictOptions) -> dict[str, Any]:
    refuse_existing(output_path(item, out))
    if options.dicom_seg and not dicom_files(item.source):
        raise FewsegError("It is not DICOM, so no DICOM SEG can refer to it. Leave out --dicom-seg.")
    scan = read_scan(item.source)
    grid, classes = scan.grid, model.classes
    result = model.segment(scan, **options.model_dump(exclude={"dicom_seg", "volumes", "meshes"}))
    maps = {"probabilities": result.probabilities, "uncertainty": result.uncertainty}
    extras = [write_maps(values, item, out, kind, grid) for kind, values in maps.items() if values is not None]
    if options.dicom_seg:
        extras.append(write_dicom_seg(result.labels, item, out, classes))
    if options.meshes:
        extras += write_surfaces(result.labels, grid, classes, item.name, out)
    sizes = volumes(result.labels, grid, classes) if options.volumes else []
    return {
        # Written last, so a label map means that its scan is done.
        "output": str(write_labels(classes.decode(result.labels), item, out, grid, classes)),
        "extras": list(map(str, extras)),
        "volumes": [{"case": item.name, **row} for row in sizes],
    }


def predict_each(model: Model, items: Sequence[Input], out: Path, options: PredictOptions) -> list[dict[str, Any]]:
    """One record an input. A scan that fails gets an "error", and the others go on."""
    reuse_freed_memory()
    records = []
    for item in track(items, "Predicting"):
        try:
            with explain_out_of_memory("Leave out --probabilities, or crop the scan."):
                records.append(_predict_one(model, item, out, options))
        except (FewsegError, OSError) as error:
            records.append({"input": str(item.source), "error": str(error)})
    return records


def collect(records: Sequence[dict[str, Any]], out: Path) -> Predictions:
    """The result of `predict` from the records of `predict_each`; writes the table of volumes, if any."""
    done = [record for record in records if "output" in record]
    extras = [path for record in done for path in record["extras"]]
    if rows := [row for record in done for row in record["volumes"]]:
        names = chain(["volumes.csv"], (f"volumes-{number}.csv" for number in count(2)))
        table = next(out / name for name in names if not (out / name).exists())
        with new_file(table) as draft:
            draft.write_text(csv_text(rows), encoding="utf-8-sig")
        extras.append(str(table))
    failed = [FailedScan(input=record["input"], error=record["error"]) for record in records if "error" in record]
    return {"outputs": [record["output"] for record in done], "extras": extras, "failed": failed}


def predict(
    model: Model, inputs: Sequence[str | Path], out: str | Path, **options: Unpack[PredictKeywords]
) -> Predictions:
    """Label every scan in the files and folders `inputs`."""
    chosen, folder = validated(PredictOptions, options), Path(out).expanduser().absolute()
    return collect(predict_each(model, find_scans(inputs, model.plan.channels), folder, chosen), folder)
