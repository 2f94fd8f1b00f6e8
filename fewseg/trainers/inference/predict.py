"""Label users' scans and write the results beside each other, each on its scan's own grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict, Unpack

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.files import digest, staging
from fewseg.imaging.data.inspection import voxel_digest
from fewseg.imaging.data.own_output import origin_of
from fewseg.imaging.data.traits import traits_of
from fewseg.imaging.io.dicom_seg import write_dicom_seg
from fewseg.imaging.io.reading import Input, dicom_files, find_scans, read_scan
from fewseg.imaging.io.writing import write_labels, write_maps
from fewseg.imaging.render.meshes import volumes, write_surfaces
from fewseg.settings import validated
from fewseg.trainers.inference.flags import guesses, removals, require_fit
from fewseg.trainers.inference.in_memory import LabellingOptions
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.out_folder import OutFolder, Receipt, checksum, scan_key, stamp
from fewseg.trainers.runtime import explain_out_of_memory, reuse_freed_memory

_LABELLING = {"tta", "clean", "overlap"}


class PredictOptions(LabellingOptions):
    probabilities: bool = False
    uncertainty: bool = False
    dicom_seg: bool = False
    volumes: bool = False
    meshes: bool = False

    @property
    def kinds(self) -> list[str]:
        """The options that ask for further files for each scan."""
        return [kind for kind in ("probabilities", "uncertainty", "dicom_seg", "meshes") if getattr(self, kind)]


class PredictKeywords(TypedDict, total=False):
    """The options of `predict`."""

    tta: bool
    """Average over the flips that the plan allows. On by default."""
    clean: bool
    """Remove small and doubtful pieces of each class that was one piece in training. On by default."""
    overlap: float | None
    """Least overlap of neighbouring windows, from 0 to 0.9."""
    force: bool
    """Also label the scans that cannot be of the training scans' kind, which are otherwise held back."""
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


class PredictedCase(TypedDict):
    case: str
    """The scan's name, without its suffix."""
    output: str | None
    """Its label map; None if it was held back, or failed."""
    flags: list[str]
    """What to know about it, in sentences; empty if all is well."""


class Predictions(TypedDict):
    outputs: list[str]
    """A label map for each scan that was done."""
    extras: list[str]
    """The further files that the options asked for."""
    failed: list[FailedScan]
    """The scans that were held back, or could not be done."""
    cases: list[PredictedCase]
    """Every input."""
    job_id: NotRequired[str]
    """If it ran as a job on a cluster."""


@dataclass(frozen=True)
class Failure:
    item: Input
    error: str


def out_folder(
    path: Path,
    model: Model,
    options: PredictOptions,
    url: str | None = None,
    fetch: Callable[[str], Path] | None = None,
) -> OutFolder:
    recipe = digest(model.digest(), options.model_dump(include=_LABELLING))
    return OutFolder(path, recipe, options.kinds, url, fetch)


def label_scan(model: Model, item: Input, stage: Path, options: PredictOptions) -> Receipt:
    """Write all the files of one scan into the empty folder `stage`."""
    if options.dicom_seg and not dicom_files(item.source):
        raise FewsegError("It is not DICOM, so no DICOM SEG can refer to it. Leave out --dicom-seg.")
    as_read, scan = stamp(item), read_scan(item.source)
    grid, classes, voxels = scan.grid, model.classes, voxel_digest(scan.array, scan.grid)
    causes = require_fit(model, traits_of(scan), options.force, "add --force")
    with explain_out_of_memory("Leave out --probabilities, or crop the scan."):
        result = model.segment(scan, **options.model_dump(include={*_LABELLING, "probabilities", "uncertainty"}))
        values = classes.decode(result.labels)
        origin = origin_of(values, grid, voxels, model.learnt, item.name)
        maps = {"probabilities": result.probabilities, "uncertainty": result.uncertainty}
        extras = [write_maps(found, item, stage, kind, grid) for kind, found in maps.items() if found is not None]
        if options.dicom_seg:
            extras.append(write_dicom_seg(result.labels, item, stage, classes, origin.mark))
        if options.meshes:
            extras += write_surfaces(result.labels, grid, classes, item.name, stage)
        output = write_labels(values, item, stage, grid, classes, origin.mark)
    names = {path: path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file()}
    return Receipt(
        case=item.name,
        scan=scan_key(voxels, grid),
        stamp=as_read,
        output=names[output],
        extras=[names[path] for path in extras],
        kinds=options.kinds,
        files={name: checksum(path) for path, name in names.items()},
        volumes=volumes(result.labels, grid, classes),
        flags=[*causes, *guesses(model.plan, grid), *removals(result.removed, grid, classes)],
        origin=origin,
    )


def predict_each(
    model: Model, items: Sequence[Input], out: OutFolder, options: PredictOptions
) -> list[Receipt | Failure]:
    """One record an input. A scan that fails does not stop the others."""

    def record(item: Input) -> Receipt | Failure:
        stage = out.path
        try:
            if receipt := out.finished(item):
                return receipt
            with staging(out.path) as stage:
                return out.keep(label_scan(model, item, stage, options), stage)
        except (FewsegError, OSError) as error:
            return Failure(item, str(error).replace(str(stage), str(out.path)))

    reuse_freed_memory()
    return [record(item) for item in track(items, "Predicting")]


def collect(records: Sequence[Receipt | Failure], out: OutFolder, options: PredictOptions) -> Predictions:
    """The result of `predict` from the records of `predict_each`; writes the table of volumes, if asked for."""

    def case(record: Receipt | Failure) -> PredictedCase:
        if isinstance(record, Failure):
            return {"case": record.item.name, "output": None, "flags": [record.error]}
        return {"case": record.case, "output": str(out.path / record.output), "flags": record.flags}

    done = [record for record in records if isinstance(record, Receipt)]
    extras = [out.path / name for receipt in done for name in receipt.extras]
    if options.volumes and done:
        extras.append(out.write_volumes(done))
    return {
        "outputs": [str(out.path / receipt.output) for receipt in done],
        "extras": list(map(str, extras)),
        "failed": [{"input": str(one.item.source), "error": one.error} for one in records if isinstance(one, Failure)],
        "cases": list(map(case, records)),
    }


def predict(
    model: Model, inputs: Sequence[str | Path], out: str | Path, **options: Unpack[PredictKeywords]
) -> Predictions:
    """Label every scan in the files and folders `inputs`."""
    chosen = validated(PredictOptions, options)
    folder = out_folder(Path(out).expanduser().absolute(), model, chosen)
    return collect(predict_each(model, find_scans(inputs, model.plan.channels), folder, chosen), folder, chosen)
