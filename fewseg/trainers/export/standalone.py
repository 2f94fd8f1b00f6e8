"""Label scans with a model that fewseg exported. This file is copied into every export, and needs no fewseg.

    python THIS_FILE MODEL.onnx SCAN.nii.gz LABELS.nii.gz

It needs numpy, scipy, nibabel and onnxruntime; a MONAI bundle runs it with torch in place of onnxruntime. Give one
SCAN for each channel. The steps are those of `fewseg predict`, with the whole scan in memory.
"""

import argparse
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import permutations, product
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from scipy import ndimage

FORMAT = 2

Network = Callable[[np.ndarray], np.ndarray]
"""From float32 windows (n, channels, *size) to probabilities (n, classes, *size)."""

# Superior, posterior and left in RAS, leaning a little so that a scan tilted by 45 degrees has one nearest order.
_DIRECTIONS = (np.eye(3)[::-1] + np.sqrt([[2, 19, 53], [29, 3, 71], [97, 41, 11]]) * 1e-3) * [-1, -1, 1]


def resize(volume: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Linear resampling of (z, y, x) over the same extent, smoothed where it shrinks."""
    for axis, (old, new) in enumerate(zip(volume.shape, shape, strict=True)):
        if old != new:
            centres = (np.arange(new) + 0.5) * old / new - 0.5
            tent = (1 - np.abs(np.arange(old) - centres[:, None]) / max(old / new, 1)).clip(0)
            matrix = (tent / tent.sum(1, keepdims=True)).astype(np.float32)
            volume = np.moveaxis(np.tensordot(matrix, volume, (1, axis)), 0, axis)
    return volume


@dataclass(frozen=True)
class Labeller:
    network: Network
    recipe: dict[str, Any]
    tta: bool = True
    clean: bool = True

    def __post_init__(self) -> None:
        if self.recipe["format"] != FORMAT:
            raise ValueError("This script and the model come from different exports. Use the model's own script.")

    @property
    def plan(self) -> dict[str, Any]:
        return self.recipe["plan"]

    def label(self, image: np.ndarray, spacing: Any = None, directions: Any = None) -> np.ndarray:
        """Label values (z, y, x) for `image` (channels, z, y, x), as it is stored.

        `spacing` is in mm along (z, y, x), and the columns of `directions` are those axes' unit vectors in RAS.
        """
        if image.ndim != 4 or len(image) != len(self.plan["windows"]):
            raise ValueError(f"The model takes ({len(self.plan['windows'])}, z, y, x) voxels, not {image.shape}.")
        values = self.recipe["classes"]["values"]
        result = np.zeros(image.shape[1:], np.min_scalar_type(max(values)))
        image, steps = self._upright(image, spacing, directions)
        prepared = self._prepare(image, self._prepared_shape(image.shape[1:], steps))
        labels, best = np.zeros(image.shape[1:], np.uint8), np.zeros(image.shape[1:], np.float32)
        for index, probability in enumerate(self._probabilities(prepared)):
            probability = resize(probability, labels.shape)
            labels[probability > best] = index
            np.maximum(best, probability, out=best)
        for index in self.plan["one_piece"] if self.clean else ():
            pieces, count = ndimage.label(labels == index, np.ones((3, 3, 3)))
            if count > 1:
                sizes = np.bincount(pieces[pieces > 0])
                means = np.bincount(pieces[pieces > 0], best[pieces > 0]) / sizes.clip(1)
                small, doubtful = self.recipe["stray"]
                stray = (sizes < small * sizes.max()) | (means < doubtful * means[sizes.argmax()])
                labels[(pieces > 0) & stray[pieces]] = 0
        self._upright(result[None], spacing, directions)[0][0] = np.array(values, result.dtype)[labels]
        return result

    def _upright(self, array: np.ndarray, spacing: Any, directions: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """A view of `array` that is turned and cropped as the network expects, and its spacing."""
        shape, order = np.array(array.shape[1:]), [0, 1, 2]
        if directions is not None:
            cosines = _DIRECTIONS @ directions
            orders = [list(order) for order in permutations(range(3)) if 1 not in shape or shape[order[0]] == 1]
            order = max(orders, key=lambda order: np.abs(cosines[range(3), order]).sum())
            array = np.flip(array, tuple(1 + stored for axis, stored in enumerate(order) if cosines[axis, stored] < 0))
        if self.plan["dims"] == 2:
            thickness = (shape**-0.5 if spacing is None else np.array(spacing))[order]
            thickest = thickness.argmax() if thickness.max() > 1.6 * np.median(thickness) else 0
            order.insert(0, order.pop(shape[order].argmin() if 1 in shape else thickest))
        array = array.transpose(0, *(1 + axis for axis in order))
        if crop := self.plan["crop"]:
            sides = zip(array.shape[-len(crop) :], crop, strict=True)
            kept: Any = ..., *(slice(max(0, side - keep) // 2, (side + keep) // 2) for side, keep in sides)
            array = array[kept]
        return array, None if spacing is None else np.array(spacing)[order]

    def _prepared_shape(self, shape: tuple[int, ...], spacing: np.ndarray | None) -> tuple[int, ...]:
        plan, dims = self.plan, self.plan["dims"]
        sides = np.array(shape[-dims:], float)
        if spacing is not None and plan["spacing"]:
            zoom = spacing[-dims:] / plan["spacing"]
        else:
            zoom = np.array(math.sqrt(math.prod(plan["typical"]) / sides.prod()) if dims == 2 else plan["zoom"])
        zoom = np.where(np.maximum(zoom, 1 / zoom) <= 1 + plan["tolerance"], 1, zoom)
        sides = np.array(plan["typical"], float) if plan["resize"] else sides * zoom
        if math.prod(shape[:-dims]) * sides.prod() > self.recipe["most_voxels"]:
            raise ValueError(f"Voxels of {spacing} mm make this scan too large. Check that the spacing is in mm.")
        return (*shape[:-dims], *(max(1, round(round(side, 3))) for side in sides))

    def _prepare(self, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        channels = []
        for channel, window in zip(image, self.plan["windows"], strict=True):
            channel = channel.astype(np.float32)
            finite = np.isfinite(channel)
            channel[~finite] = channel.min(where=finite, initial=np.inf)
            sample = channel[tuple(slice(None, None, max(1, side // 96)) for side in channel.shape)]
            low, high = (window[0], window[-1]) if window else np.percentile(sample, [0.5, 99.5])
            if high <= low:
                low, high = channel.min(), channel.max()
            if (median := self.plan["median"]) > 1:
                channel = ndimage.median_filter(channel, (1, median, median))
            if self.plan["scaling"] == "slice" and not window:
                low, high = channel.min((1, 2), keepdims=True), channel.max((1, 2), keepdims=True)
            channel -= np.float32(low)
            channel /= np.maximum(np.float32(high) - np.float32(low), np.float32(1e-30))
            channel = resize(channel.clip(0, 1, out=channel), shape)
            if window:
                channel = np.interp(channel, (np.array(window) - low) / (high - low), np.linspace(0, 1, len(window)))
            channels.append(channel.astype(np.float16))
        return np.stack(channels).astype(np.float32)

    def _window(self, shape: tuple[int, ...]) -> list[int]:
        """The patch, or the whole scan if that is small and the network takes any size."""
        patch = self.plan["patch"]
        sides = zip(shape[-len(patch) :], patch, strict=True)
        whole = [max(size, side + -side % math.gcd(size, 16)) for side, size in sides]
        window = whole if math.prod(whole) <= self.recipe["whole_patches"] * math.prod(patch) else patch
        return [1] * (3 - len(patch)) + window

    def _probabilities(self, image: np.ndarray) -> np.ndarray:
        """Evenly spread windows, blended with Gaussian weights."""
        shape, window = image.shape[1:], self._window(image.shape[1:])
        missing = [max(0, size - side) for side, size in zip(shape, window, strict=True)]
        image = np.pad(image, [(0, 0), *((amount // 2, amount - amount // 2) for amount in missing)])
        spans = []
        for side, size in zip(image.shape[1:], window, strict=True):
            gaps = math.ceil((side - size) / max(1, int(size * (1 - self.recipe["overlap"]))))
            starts = (round(index * (side - size) / max(1, gaps)) for index in range(gaps + 1))
            spans.append([slice(start, start + size) for start in starts])
        bells = (np.exp(-32 * ((np.arange(size) - (size - 1) / 2) / size) ** 2) for size in window)
        bell = reduce(np.multiply.outer, bells).astype(np.float32)
        sums = np.zeros((len(self.recipe["classes"]["values"]), *image.shape[1:]), np.float32)
        for box in product(*spans):
            sums[:, *box] += self._predict(image[:, *box]) * bell
        sums /= sums.sum(0)
        return sums[:, *(slice(amount // 2, amount // 2 + side) for amount, side in zip(missing, shape, strict=True))]

    def _predict(self, window: np.ndarray) -> np.ndarray:
        planar = self.plan["dims"] == 2
        window, views = window[:, 0] if planar else window, self.recipe["views"] if self.tta else [[]]
        parts = self.network(np.stack([np.flip(window, view) for view in views]))
        mean = np.mean([np.flip(part, view) for part, view in zip(parts, views, strict=True)], axis=0)
        return mean[:, None] if planar else mean

    def label_file(self, scan: str | Sequence[str], out: str | Path) -> None:
        """From a NIfTI file, or one for each channel, to a NIfTI label map on the same grid."""
        out = Path(out)
        if out.exists() or out.is_symlink():
            raise FileExistsError(f"{out} already exists, and nothing is overwritten.")
        files: list[Any] = [nibabel.load(path) for path in ([scan] if isinstance(scan, str) else scan)]
        first, header = files[0], files[0].header
        if any(file.shape != first.shape or not np.allclose(file.affine, first.affine, atol=1e-3) for file in files):
            raise ValueError("The channels must be stored on one grid.")
        shape = (*first.shape, 1)[:3]
        image = np.concatenate([np.asarray(file.dataobj).reshape(*shape, -1).T for file in files])
        axes = first.affine[:3, 2::-1]
        sizes = np.linalg.norm(axes, axis=0)
        mm = {"meter": 1000, "micron": 0.001}.get(header.get_xyzt_units()[0], 1)
        labels = self.label(image, sizes * mm, axes / sizes if header["sform_code"] or header["qform_code"] else None)

        result = type(first)(labels.T.reshape(first.shape[:3]), None)
        for key in header:  # The geometry alone: other fields may name the patient.
            if key.startswith(("pixdim", "xyzt", "qform", "sform", "srow", "quatern", "qoffset")):
                result.header[key] = header[key]
        out.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(result, out)

    def label_files(self, scans: Sequence[str | Sequence[str]], folder: str | Path) -> None:
        """Each label map takes the name of its scan's first file."""
        if not scans:
            raise ValueError("There is no scan to label. Give a folder that holds .nii or .nii.gz files.")
        for scan in scans:
            self.label_file(scan, Path(folder) / Path(scan if isinstance(scan, str) else scan[0]).name)


def from_onnx(path: str | Path, tta: bool = True, clean: bool = True) -> Labeller:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    recipe = json.loads(session.get_modelmeta().custom_metadata_map["fewseg"])
    return Labeller(lambda windows: session.run(None, {"image": windows})[0], recipe, tta, clean)


def from_torch(network: Any, device: Any, metadata: str | Path, tta: bool = True, clean: bool = True) -> Labeller:
    import torch

    @torch.no_grad()
    def run(windows: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(windows).to(device)).cpu().numpy()

    return Labeller(run, json.loads(Path(metadata).read_bytes())["fewseg"], tta, clean)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Label a NIfTI scan with an ONNX model that fewseg exported.")
    parser.add_argument("model")
    parser.add_argument("scan", nargs="+", help="one file for each channel")
    parser.add_argument("labels", help="the label map to write")
    parser.add_argument("--no-tta", action="store_true", help="do not average over flips")
    parser.add_argument("--no-clean", action="store_true", help="keep stray pieces")
    given = parser.parse_args()
    try:
        from_onnx(given.model, not given.no_tta, not given.no_clean).label_file(given.scan, given.labels)
    except (OSError, ValueError, nibabel.filebasedimages.ImageFileError) as error:
        parser.error(str(error))
