"""`fewseg spectral segment`: files in, a folder of results out."""

import json
from os import PathLike
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from fewseg.errors import FewsegError
from fewseg.files import csv_text, require_paths, save_array
from fewseg.settings import validated
from fewseg.spectral.bins import Bins
from fewseg.spectral.io.outputs import Writer, claim, publish
from fewseg.spectral.io.reading import Source, load_bins, load_mask
from fewseg.spectral.model import Model
from fewseg.spectral.pipeline import Result, Summary, run
from fewseg.spectral.settings import SpectralKeywords, SpectralSettings

FORMAT = 1
Mask = str | PathLike | np.ndarray
FILES = {
    "labels": "labels.npy",
    "confidence": "confidence.npy",
    "overlay": "overlay.png",
    "clusters_csv": "clusters.csv",
    "boxes_csv": "boxes.csv",
    "model": "model.npz",
    "result": "result.json",
}
TIFF, NIFTI = "labels.tif", "labels.nii.gz"


class Segmentation(Summary):
    """A summary, and the paths of the files that were written."""

    labels: str
    """Each pixel's cluster, as .npy; -1 is unclassified."""
    label_image: str
    """The same as TIFF, or as NIfTI if the bins were."""
    confidence: str
    """The probability of each pixel's cluster, as .npy."""
    overlay: str
    clusters_csv: str
    boxes_csv: str
    model: str
    """To give as `model` for another image."""
    result: str
    """The summary, as JSON."""


def as_bins(bins: Source | np.ndarray | Bins, air: Source | np.ndarray | None, settings: SpectralSettings) -> Bins:
    if isinstance(bins, Bins) and air is None:
        return bins
    if isinstance(bins, np.ndarray) and (air is None or isinstance(air, np.ndarray)):
        axis = {None: 0, "first": 0, "last": -1}.get(settings.bin_axis, settings.bin_axis)  # type: ignore[arg-type]

        def bins_first(array: np.ndarray) -> np.ndarray:
            return array[None] if isinstance(axis, str) or array.ndim == 2 else np.moveaxis(array, axis or 0, 0)

        return Bins(bins_first(bins), None if air is None else bins_first(air))
    if isinstance(bins, np.ndarray | Bins) or isinstance(air, np.ndarray):
        raise FewsegError("Give the bins and the air scan both as paths or both as arrays.")
    return load_bins(bins, air, settings)


def segment(
    bins: Source | np.ndarray | Bins,
    out: str | PathLike,
    *,
    air: Source | np.ndarray | None = None,
    truth: Mask | None = None,
    seeds: Mask | None = None,
    model: str | PathLike | None = None,
    overwrite: bool = False,
    **settings: Unpack[SpectralKeywords],
) -> Segmentation:
    """Find the materials in a spectral image, and write the labels, a picture, tables and the model to a folder.

    Args:
        bins: One file a bin, a folder of them, one stack, an array or `Bins`.
        out: The folder for the results.
        air: The air scan, if the bins are counts: paths if they are paths, else an array.
        truth: A mask to score against.
        seeds: A mask with a few pixels of each material marked 1, 2, ...
        model: The model.npz of an earlier result, to apply instead of fitting one.
        overwrite: Replace earlier results in `out`.
        **settings: Any of the `SpectralSettings`.

    Returns:
        The clusters, their scores, and the paths of the files.

    Example:
        >>> result = fewseg.spectral.segment("counts.npy", "materials", air="air.npy", truth="mask.npy")
        >>> result["clusters"], result["labels"]
        (5, '.../materials/labels.npy')
    """
    require_paths("To apply a model in memory, use `run`.", model=model)
    spec = validated(SpectralSettings, {key: value for key, value in settings.items() if value is not None})
    folder = claim(out, [*FILES.values(), TIFF, NIFTI], overwrite, inputs=(truth, seeds))
    fitted = Model.load(Path(model)) if model else None
    loaded = as_bins(bins, air, spec)
    truth, seeds = (None if mask is None else load_mask(mask, loaded.shape) for mask in (truth, seeds))
    return write(run(loaded, spec, truth=truth, seeds=seeds, model=fitted), folder)


def write(result: Result, folder: Path) -> Segmentation:
    """Write every file of a result into `folder`, and return its summary with their paths."""
    from PIL import Image

    header = result.image.bins.header
    names = FILES | {"label_image": TIFF if header is None else NIFTI}
    summary = result.summary()
    portable = {**summary, "format": FORMAT}
    writers: dict[str, Writer] = {
        "labels": lambda path: save_array(path, result.labels),
        "label_image": lambda path: _write_label_image(path, result.labels, header),
        "confidence": lambda path: save_array(path, result.confidence),
        "overlay": lambda path: Image.fromarray(result.overlay()).save(path, compress_level=1),
        "clusters_csv": lambda path: path.write_text(clusters_csv(result)),
        "boxes_csv": lambda path: path.write_text(boxes_csv(result)),
        "model": result.model.save,
        "result": lambda path: path.write_text(json.dumps(portable, indent=1, allow_nan=False)),
    }
    stale = (TIFF, NIFTI) if (folder / FILES["result"]).exists() else ()  # or that file is the user's own
    publish(folder, {names[key]: writer for key, writer in writers.items()}, stale)
    return cast(Segmentation, summary | {key: str(folder / name) for key, name in names.items()})


def _numbered(name: str, values: list[Any], first: int) -> dict[str, Any]:
    return {f"{name}_{number}": value for number, value in enumerate(values, first)}


def clusters_csv(result: Result) -> str:
    rows = []
    for row in result.table:
        matches = "; ".join(f"{match['material']} {match['misfit']:.1%}" for match in row["matches"])
        plain = {key: value for key, value in row.items() if key != "spectrum"}
        rows.append(plain | {"matches": matches} | _numbered("bin", row["spectrum"], 1))
    return csv_text(rows)


def boxes_csv(result: Result) -> str:
    rows = [
        {"cluster": box["cluster"], "pixels": box["pixels"]}
        | _numbered("start", box["start"], 0)
        | _numbered("stop", box["stop"], 0)
        for box in result.boxes
    ]
    return csv_text(rows) if rows else "cluster,pixels\n"


def _write_label_image(path: Path, labels: np.ndarray, header: Any) -> None:
    if header is None:
        import tifffile

        tifffile.imwrite(path, labels, photometric="minisblack", compression="zlib", compressionargs={"level": 1})
        return
    import nibabel

    # Only the geometry is taken over: other fields may name the patient.
    grid = header.get_data_shape()[:3]
    image = nibabel.Nifti1Image(
        labels.reshape(grid) if np.prod(grid) == labels.size else labels, header.get_best_affine()
    )
    image.set_qform(*header.get_qform(coded=True))
    image.set_sform(*header.get_sform(coded=True))
    image.header.set_xyzt_units(header.get_xyzt_units()[0])
    image.to_filename(path)
