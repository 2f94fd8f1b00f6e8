"""Label users' scans and write the results beside each other, each on its scan's own grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict, Unpack

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.files import digest, staging
from fewseg.imaging.data.inspection import voxel_digest
from fewseg.imaging.data.own_output import origin_of
from fewseg.imaging.data.traits import traits_of
from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.dicom_seg import write_dicom_seg
from fewseg.imaging.io.reading import Input, dicom_files, find_scans, read_scan
from fewseg.imaging.io.writing import write_labels, write_maps
from fewseg.imaging.render.meshes import volumes_of, write_surfaces
from fewseg.settings import validated
from fewseg.trainers.inference.estimate import Estimate, estimate
from fewseg.trainers.inference.flags import require_fit
from fewseg.trainers.inference.in_memory import LabellingOptions
from fewseg.trainers.inference.model import Model, Segmentation
from fewseg.trainers.inference.out_folder import OutFolder, PredictedClass, Receipt, checksum, plain, scan_key, stamp
from fewseg.trainers.inference.summaries import review, volumes_table
from fewseg.trainers.runtime import explain_out_of_memory, reuse_freed_memory

_LABELLING = {"tta", "clean", "overlap"}
_REFERRING = {"dicom_seg": "DICOM SEG", "rtstruct": "RTSTRUCT"}


class PredictOptions(LabellingOptions):
    probabilities: bool = False
    uncertainty: bool = False
    dicom_seg: bool = False
    rtstruct: bool = False
    volumes: bool = False
    meshes: bool = False
    review: bool = False

    @property
    def kinds(self) -> list[str]:
        """The options that ask for further files for each scan."""
        kinds = "probabilities", "uncertainty", "dicom_seg", "rtstruct", "meshes"
        return [kind for kind in kinds if getattr(self, kind)]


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
    rtstruct: bool
    """For DICOM scans, also write an RTSTRUCT."""
    volumes: bool
    """Also write each class's volume and estimated Dice to volumes.csv."""
    meshes: bool
    """Also write each class's surface."""
    review: bool
    """Also write review.html, a page of overlays, worst first. It holds pictures of the scans."""


class FailedScan(TypedDict):
    input: str
    error: str


class PredictedCase(TypedDict):
    case: str
    """The scan's name, without its suffix."""
    output: str | None
    """Its label map; None if it was held back, or failed."""
    estimated_dice: float
    """The mean Dice over the classes that its label map is expected to have; 0 if it has no label map."""
    flags: list[str]
    """The reasons to look at it, in sentences; empty if all is well."""
    classes: list[PredictedClass]
    """Empty if it has no label map."""


class Predictions(TypedDict):
    outputs: list[str]
    """A label map for each scan that was done."""
    extras: list[str]
    """The further files that the options asked for."""
    failed: list[FailedScan]
    """The scans that were held back, or could not be done."""
    cases: list[PredictedCase]
    """Every input."""
    basis: str
    """What the estimates rest on."""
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
    recipe = digest(model.digest(), model.references, model.calibration, options.model_dump(include=_LABELLING))
    return OutFolder(path, recipe, options.kinds, url, fetch)


def label_scan(model: Model, item: Input, stage: Path, options: PredictOptions) -> Receipt:
    """Write all the files of one scan into the empty folder `stage`."""
    for kind, name in _REFERRING.items():
        if getattr(options, kind) and not dicom_files(item.source):
            raise FewsegError(f"It is not DICOM, so no {name} can refer to it. Leave out --{kind.replace('_', '-')}.")
    as_read, scan = stamp(item.source), read_scan(item.source)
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
        if options.rtstruct:
            from fewseg.imaging.io.rtstruct.writing import write_rtstruct  # it loads pydicom

            extras.append(write_rtstruct(result.labels, item, stage, grid, classes, origin.mark))
        if options.meshes:
            extras += write_surfaces(result.labels, grid, classes, item.name, stage)
        output = write_labels(values, item, stage, grid, classes, origin.mark)
    names = {path: path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file()}
    estimated = estimate(model, result, grid)
    return Receipt(
        case=item.name,
        scan=scan_key(voxels, grid),
        stamp=as_read,
        source=plain(item.source),
        output=names[output],
        extras=[names[path] for path in extras],
        kinds=options.kinds,
        files={name: checksum(path) for path, name in names.items()},
        estimated_dice=estimated.dice,
        rows=_rows(model, result, estimated, grid),
        flags=[*causes, *estimated.flags],
        basis=model.calibration.basis,
        origin=origin,
    )


def _rows(model: Model, result: Segmentation, estimated: Estimate, grid: Grid) -> list[PredictedClass]:
    rows = volumes_of(result.voxels.tolist(), grid, model.classes)
    return [
        PredictedClass(
            value=row["value"],
            name=row["class"],
            voxels=row["voxels"],
            ml=row["ml"],
            estimated_dice=dice,
            removed_voxels=sum(piece.voxels for piece in removed),
        )
        for row, dice, removed in zip(rows, estimated.classes, result.removed_by_class, strict=True)
    ]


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
    """The result of `predict` from the records of `predict_each`; writes the table and the page, if asked for."""

    def case(record: Receipt | Failure) -> PredictedCase:
        if isinstance(record, Failure):
            return PredictedCase(case=record.item.name, output=None, estimated_dice=0, flags=[record.error], classes=[])
        return PredictedCase(
            case=record.case,
            output=str(out.path / record.output),
            estimated_dice=record.estimated_dice,
            flags=record.flags,
            classes=record.rows,
        )

    done = [record for record in records if isinstance(record, Receipt)]
    failed = [record for record in records if isinstance(record, Failure)]
    for failure in failed:
        out.note_failure(failure.item.name, failure.error)
    extras = [out.path / name for receipt in done for name in receipt.extras]
    if options.volumes and done:
        extras.append(out.write_summary("volumes.csv", volumes_table, done))
    if options.review and done:
        extras.append(out.write_summary("review.html", partial(review, out), done))
    return {
        "outputs": [str(out.path / receipt.output) for receipt in done],
        "extras": list(map(str, extras)),
        "failed": [{"input": str(one.item.source), "error": one.error} for one in failed],
        "cases": list(map(case, records)),
        "basis": done[0].basis if done else "",
    }


def predict(
    model: Model, inputs: Sequence[str | Path], out: str | Path, **options: Unpack[PredictKeywords]
) -> Predictions:
    """Label every scan in the files and folders `inputs`."""
    chosen = validated(PredictOptions, options)
    folder = out_folder(Path(out).expanduser().absolute(), model, chosen)
    return collect(predict_each(model, find_scans(inputs, model.plan.channels), folder, chosen), folder, chosen)
