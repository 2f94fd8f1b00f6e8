"""Scoring label maps, and reading and writing scans.

The peer for scoring is mikan-rs on label maps read by SimpleITK: the fastest of the five tried, the others being
MedPy, MONAI, SimpleITK's own filters and DeepMind's surface-distance. It gives Dice, HD95 and a mean surface distance,
uses every core, and checks neither grids nor values. Files are read and written beside the faster of nibabel and
SimpleITK.
"""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.measure import Row, Took, call, command, loaded, python, seconds

SPACING = (2.0, 0.8, 0.8)
CT = (345, 512, 512)
# Cases, shape and classes.
SETS = {
    "300 small cases, 3 classes": (300, (10, 224, 224), 3),
    "one CT of 512 x 512 x 345, 4 classes": (1, CT, 4),
    "one CT of 256 x 256 x 200, 100 classes": (1, (200, 256, 256), 100),
}


def organs(shape: tuple[int, ...], classes: int, seed: int, error: float = 0) -> np.ndarray:
    """Lumpy balls in the cells of a lattice. With `error`, they are that much off, and have a stray island each."""
    rng, noise = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    side = int(np.ceil(classes ** (1 / 3)))
    labels, size = np.zeros(shape, np.uint8), np.array(shape) // side
    for value, cell in enumerate(rng.permutation(side**3)[:classes], 1):
        part = labels[
            *(slice(i * n, (i + 1) * n) for i, n in zip(np.unravel_index(cell, (side,) * 3), size, strict=True))
        ]
        centre = rng.uniform(-0.1, 0.1, 3) + noise.normal(0, error, 3)
        radii = rng.uniform(0.45, 0.8, 3) * noise.normal(1, error, 3)
        axes = (np.linspace(-1, 1, n + 2, dtype=np.float32)[1:-1] for n in size)
        z, y, x = np.ix_(*((axis - float(c)) / float(r) for axis, c, r in zip(axes, centre, radii, strict=True)))
        lumps = 0.2 * np.sin(5 * y + value) * np.sin(4 * x) + 2 * error * np.sin(17 * y) * np.sin(13 * x)
        part[z**2 + (y**2 + x**2 + lumps) < 1] = value
        if error:
            part[*(slice(start, start + 3) for start in noise.integers(0, size))] = value
    return labels


def scan_of(labels: np.ndarray, seed: int) -> np.ndarray:
    """Noisy tissue in air, with brighter organs."""
    y, x = np.ix_(*(np.linspace(-1, 1, side) for side in labels.shape[1:]))
    image = np.random.default_rng(seed).integers(-20, 20, labels.shape, np.int16)
    image += np.where(y**2 + x**2 < 1.2, 0, -1000).astype(np.int16)
    return image + labels * np.int16(40)


def save(path: Path, array: np.ndarray) -> Path:
    from fewseg.imaging.geometry import Grid
    from fewseg.imaging.io.formats import family, suffix_of

    path.parent.mkdir(parents=True, exist_ok=True)
    family(suffix_of(path)).write(
        path, array[None], Grid(array.shape, Grid.plain(array.shape, SPACING).matrix), None, {}
    )
    return path


def _ours(folder: Path) -> float:
    import fewseg

    return fewseg.evaluate(folder / "found", folder / "truth")["mean"]["dice"]


def _mikan(folder: Path) -> float:
    import mikan
    import SimpleITK as sitk

    def dices(path: Path) -> list[float]:
        truth, found = (
            sitk.ReadImage(folder / part / path.name, imageIO="NiftiImageIO") for part in ("truth", "found")
        )
        scores = mikan.Evaluator(truth, found).labels("all").metrics(["dice", "hd95", "assd"])
        return [row["dice"] for row in scores.values()]

    with ThreadPoolExecutor(2) as pool:
        return float(np.mean(list(pool.map(dices, sorted((folder / "truth").iterdir())))))


def write_set(folder: Path, cases: int, shape: tuple[int, ...], classes: int) -> Path:
    for seed in range(cases):
        for part, error in {"truth": 0, "found": 0.02}.items():
            save(folder / part / f"case{seed}.nii.gz", organs(shape, classes, seed, error))
    return folder


def _scoring(scratch: Path) -> Iterator[Row]:
    for number, (title, size) in enumerate(SETS.items()):
        folder = write_set(scratch / str(number), *size)
        ours = command("evaluate", folder / "found", folder / "truth", "--json")
        theirs = python("-m", "benchmarks.evaluation", folder)
        note = f"Dice {json.loads(ours.result)['mean']['dice']:.5f} against {float(theirs.result):.5f}"
        yield Row("evaluate", "command", title, ours, "mikan-rs", theirs, note)
        ours = loaded(["fewseg.imaging.metrics.evaluation", "nibabel", "scipy.spatial", "scipy.ndimage"], _ours, folder)
        yield Row("evaluate", "Python", title, ours, "mikan-rs", loaded(["mikan"], _mikan, folder))


def _read(library: str, path: Path) -> None:
    module = import_module(library)
    if library == "nibabel":
        np.asarray(module.load(path).dataobj)
    elif library != "SimpleITK":
        module.read_scan(path)
    else:
        module.ReadImage(module.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)


def _write(library: str, like: Path, shape: tuple[int, ...]) -> float:
    """The seconds that writing alone takes."""
    module, labels, path = import_module(library), organs(shape, 4, 0), like.parent / f"{library}{like.name}"
    if library == "nibabel":
        return seconds(lambda: module.save(module.Nifti1Image(labels.T, np.eye(4)), path))
    if library == "SimpleITK":
        return seconds(lambda: module.WriteImage(module.GetImageFromArray(labels), path, True, 1))
    from fewseg.imaging.io.reading import find_scans, read_scan

    (item,), grid = find_scans([like]), read_scan(like).grid
    return seconds(lambda: module.write_labels(labels, item, path, grid))


def _write_series(folder: Path, image: np.ndarray) -> Path:
    from pydicom import Dataset, uid

    folder.mkdir()
    header = Dataset()
    header.SOPClassUID, header.SeriesInstanceUID, header.Modality = uid.CTImageStorage, uid.generate_uid(), "CT"
    header.ImageOrientationPatient, header.PixelSpacing = [1, 0, 0, 0, 1, 0], list(SPACING[1:])
    header.RescaleSlope, header.RescaleIntercept = 1, -1024
    for z, plane in enumerate(image):
        header.ImagePositionPatient = [0, 0, z * SPACING[0]]
        header.set_pixel_data((plane + 1024).astype(np.uint16), "MONOCHROME2", 12)
        header.save_as(folder / f"{z}.dcm", enforce_file_format=True)
    return folder


def _files(scratch: Path) -> Iterator[Row]:
    formats = [f"fewseg.imaging.io.formats.{name}" for name in ("nifti", "itk", "dicom")]
    for shape in ((35, 512, 512), CT):
        image, size = scan_of(organs(shape, 4, 0), 0), " x ".join(map(str, shape[::-1]))
        paths = {kind: save(scratch / size / f"ct{kind}", image) for kind in (".nii.gz", ".nrrd")}
        for kind, path in (paths | {"DICOM": _write_series(scratch / size / "series", image)}).items():
            libraries = ["SimpleITK", "nibabel"][: 1 + (kind == ".nii.gz")]
            theirs = {library: loaded([library], _read, library, path) for library in libraries}
            peer = min(theirs, key=lambda library: theirs[library].seconds)
            ours = loaded(["fewseg.imaging.io.reading", *formats], _read, "fewseg.imaging.io.reading", path)
            yield Row("read a scan", "Python", f"{size}, {kind}", ours, peer, theirs[peer])
        libraries = "fewseg.imaging.io.writing", "SimpleITK", "nibabel"
        times = {library: Took(call(_write, library, paths[".nii.gz"], shape).result) for library in libraries}
        peer = min(libraries[1:], key=lambda library: times[library].seconds)
        yield Row(
            "write a label map", "Python", f"{size}, .nii.gz", times[libraries[0]], peer, times[peer], "ours syncs"
        )


def run(scratch: Path) -> Iterator[Row]:
    yield from _scoring(scratch)
    yield from _files(scratch)


if __name__ == "__main__":
    print(_mikan(Path(sys.argv[1])))
