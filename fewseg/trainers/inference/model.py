"""A trained model: weights, plan and class table; on disk, a folder of safetensors and JSON."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewseg import __version__
from fewseg.errors import FewsegError
from fewseg.files import atomic
from fewseg.imaging.classes import ClassTable, runs
from fewseg.imaging.cleaning import Piece, remove_stray_pieces
from fewseg.imaging.data.learnt import Learnt
from fewseg.imaging.data.profile import Profile
from fewseg.imaging.geometry import Scan
from fewseg.imaging.planning.plan import Plan
from fewseg.trainers.data.prepare import SLAB_VOXELS, prepare_image
from fewseg.trainers.data.resample import along, resize, restack, span, weights
from fewseg.trainers.inference.calibration import Calibration
from fewseg.trainers.inference.ensemble import segment_together
from fewseg.trainers.inference.flags import profile_from_plan
from fewseg.trainers.inference.in_memory import Image, Spacing, label_image
from fewseg.trainers.inference.references import References
from fewseg.trainers.inference.sliding_window import OVERLAP, Segmenter
from fewseg.trainers.inference.study import Study
from fewseg.trainers.networks import Frame, NetworkSettings, build_network, network_options
from fewseg.trainers.runtime import Device, Runtime
from fewseg.trainers.tensor_files import read_tensors, storable, write_tensors

FORMAT = 2


@dataclass(frozen=True)
class Segmentation:
    """All but the `study` is on the scan's own grid."""

    study: Study
    labels: np.ndarray
    """Class indices (z, y, x); `ClassTable.decode` gives the user's values."""
    probabilities: np.ndarray | None = None
    """(classes, z, y, x), in half precision, before cleaning."""
    uncertainty: np.ndarray | None = None
    """Entropy of the probabilities, from 0 (sure) to 1 (all classes alike)."""
    removed: list[Piece] = field(default_factory=list)
    """What cleaning took away."""

    @cached_property
    def voxels(self) -> np.ndarray:
        """Of each foreground class."""
        return np.bincount(*runs(self.labels.reshape(-1)), 1 + len(self.study.shares))[1:].astype(int)

    @property
    def removed_by_class(self) -> list[list[Piece]]:
        """For each foreground class."""
        return [[piece for piece in self.removed if piece.index == 1 + column] for column in range(len(self.voxels))]


def frame_of(plan: Plan, classes: ClassTable) -> Frame:
    return Frame(plan.channels, len(classes), plan.patch)


@dataclass(frozen=True)
class Model:
    network: nn.Module
    settings: NetworkSettings
    plan: Plan
    classes: ClassTable
    job: dict[str, Any] = field(default_factory=dict)
    """The resolved settings of the run that trained it."""
    runtime: Runtime = field(default_factory=Runtime.choose)
    profile: Profile = field(default_factory=Profile, repr=False)
    """What its training scans were like."""
    learnt: Learnt = field(default_factory=Learnt, repr=False)
    """Whom it and its ancestors were trained on."""
    references: References = field(default_factory=References, repr=False)
    """What is usual for its training scans, and for its labels of them."""
    calibration: Calibration = field(default_factory=Calibration, repr=False)
    """How its estimates of Dice were adjusted on held-out cases."""
    folds: tuple["Model", ...] = field(default=(), repr=False)
    """The models of its cross-validation, if their ensemble is to label in its place."""
    _segmenters: dict[tuple[bool, float], Segmenter] = field(default_factory=dict, init=False, repr=False)

    def save(self, folder: Path) -> None:
        with atomic(folder) as draft:
            draft.mkdir()
            write_tensors(draft / "weights.safetensors", self.network.state_dict())
            self.save_record(draft)
            for number, fold in enumerate(self.folds):
                fold.save(draft / f"fold-{number}")

    def save_record(self, folder: Path) -> None:
        """All but the weights."""
        parts = {"network": self.settings, "plan": self.plan, "classes": self.classes}
        parts |= {"profile": self.profile, "learnt": self.learnt}
        parts |= {"references": self.references, "calibration": self.calibration}
        record: dict[str, Any] = {name: part.model_dump(mode="json") for name, part in parts.items()}
        record = {"format": FORMAT, "fewseg": __version__, **record, "job": self.job}
        record |= {"precision": self.runtime.precision, "folds": len(self.folds)}
        with atomic(folder / "model.json") as draft:
            draft.write_text(json.dumps(record, indent=2))

    @classmethod
    def load(cls, folder: str | Path, device: Device = "auto") -> "Model":
        folder = Path(folder)
        if not (folder / "model.json").is_file():
            raise FewsegError(f"{folder} is not a fewseg model: it has no model.json. Give the folder `train` names.")
        try:
            record = json.loads((folder / "model.json").read_bytes())
            if record["format"] > FORMAT:
                raise FewsegError(f"{folder} was saved by fewseg {record['fewseg']}. Upgrade fewseg to open it.")
            settings, plan = network_options(record["network"]["name"])(**record["network"]), Plan(**record["plan"])
            classes = ClassTable(**record["classes"])
            if record["format"] == 1 and (classes.sparse or classes.not_labelled is not None):
                plan = plan.model_copy(update={"one_piece": ()})  # that was judged from strokes, which show no shape
            network = build_network(settings, frame_of(plan, classes))
            network.load_state_dict(read_tensors(folder / "weights.safetensors")[0])
            # As it was scored, but that emulating bf16 would take many times as long.
            scored_in = record.get("precision", record["job"].get("precision"))
            runtime = Runtime.choose(device, "fp32" if scored_in == "fp32" else "auto")
            profile = Profile(**record["profile"]) if "profile" in record else profile_from_plan(plan)
            learnt = Learnt(**record.get("learnt", {}))
            estimating = References(**record.get("references", {})), Calibration(**record.get("calibration", {}))
            folds = tuple(cls.load(folder / f"fold-{number}", device) for number in range(record.get("folds", 0)))
            about = record["job"], runtime, profile, learnt, *estimating, folds
            return cls(network.eval(), settings, plan, classes, *about)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise FewsegError(f"The model in {folder} is damaged ({error}). Copy it again from its run.") from None

    def digest(self) -> str:
        """Equal for models that label alike."""
        total = hashlib.sha256(f"{self.plan.model_dump_json()} {self.classes.model_dump_json()}".encode())
        for tensor in storable(self.network.state_dict()).values():
            total.update(tensor.flatten().view(torch.uint8).numpy().data)
        for fold in self.folds:
            total.update(fold.digest().encode())
        return total.hexdigest()

    def _segmenter(self, tta: bool, overlap: float) -> Segmenter:
        """Kept, because copying the network to the device takes longer than labelling a small picture."""
        if (tta, overlap) not in self._segmenters:
            self._segmenters[tta, overlap] = Segmenter(self.network, self.plan, self.runtime, tta, overlap)
        return self._segmenters[tta, overlap]

    def predict(
        self,
        image: Image,
        *,
        spacing: Spacing = None,
        tta: bool = True,
        clean: bool = True,
        overlap: float | None = None,
        force: bool = False,
    ) -> Image:
        """Label a scan in memory, exactly as `fewseg.predict` labels its file.

        Args:
            image: A SimpleITK image, a nibabel image, or an array shaped (z, y, x) or (y, x), after a channel axis if
                the model has several. An array has no orientation, so it must lie as the training scans did: if they
                had one, with z towards the head, y towards the back and x towards the patient's left.
            spacing: An array's voxel size in mm, in the order of its axes. Needed if the training scans had one.
            tta: Average over the flips that the plan allows.
            clean: Remove small and doubtful pieces of each class that was one piece in training.
            overlap: Least overlap of neighbouring windows, from 0 to 0.9.
            force: Label the scan even if it cannot be of the training scans' kind, such as CT that is not in HU.

        Returns:
            Your label values, as the same kind of object, on the same grid and with the same geometry.

        Example:
            >>> import SimpleITK as sitk
            >>> model = fewseg.load_model("model")
            >>> image = sitk.ReadImage("scans/images/synthetic_008.nii.gz")
            >>> model.predict(image).GetSize()
            (32, 32, 6)
            >>> model.predict(sitk.GetArrayFromImage(image), spacing=image.GetSpacing()[::-1]).shape
            (6, 32, 32)
        """
        return label_image(self, image, spacing, tta=tta, clean=clean, overlap=overlap, force=force)

    def segment(
        self,
        scan: Scan,
        *,
        tta: bool = True,
        clean: bool = True,
        probabilities: bool = False,
        uncertainty: bool = False,
        overlap: float | None = None,
    ) -> Segmentation:
        how = segment_together if self.folds else Model.segment_alone
        return how(
            self, scan, tta=tta, clean=clean, probabilities=probabilities, uncertainty=uncertainty, overlap=overlap
        )

    def segment_alone(
        self, scan: Scan, *, tta: bool, clean: bool, probabilities: bool, uncertainty: bool, overlap: float | None
    ) -> Segmentation:
        grid, count = scan.grid, len(self.classes)
        image = prepare_image(scan, self.plan)
        result = Segmentation(
            Study(image.numpy()),
            np.zeros(grid.shape, np.uint8),
            np.zeros((count, *grid.shape), np.float16) if probabilities else None,
            np.zeros(grid.shape, np.float16) if uncertainty else None,
        )
        if result.probabilities is not None:
            result.probabilities[0] = 1  # Outside a centre crop.
        shape = self.plan.extent(grid)[0]
        labels, certainty = np.zeros(shape, np.uint8), np.zeros(shape, np.float16)
        segmenter = self._segmenter(tta, OVERLAP if overlap is None else overlap)
        depth = max(1, 2 * SLAB_VOXELS // (count * math.prod(shape[1:])))
        rows, columns = (weights(old, new) for old, new in zip(image.shape[2:], shape[1:], strict=True))
        start = 0
        for slab in restack(result.study.watch(segmenter.probabilities(image)), image.shape[1], shape[0], depth):
            slices = slice(start, start := start + slab.shape[1])
            _paint(labels[slices], certainty[slices], slab, rows, columns)
            if probabilities or uncertainty:
                slab = resize(slab, shape[1:])
            if result.probabilities is not None:
                self.plan.view(result.probabilities, grid)[:, slices] = slab.half().cpu().numpy()
            if result.uncertainty is not None:
                entropy = torch.special.entr(slab).sum(0) / math.log(count)
                self.plan.view(result.uncertainty, grid)[slices] = entropy.clamp(0, 1).half().cpu().numpy()
        if clean:
            result.removed.extend(remove_stray_pieces(labels, certainty, self.plan.one_piece))
        self.plan.view(result.labels, grid)[...] = labels
        return result


def _paint(labels: np.ndarray, certainty: np.ndarray, slab: Tensor, rows: Tensor, columns: Tensor) -> None:
    """Write the likeliest classes of `slab`, resampled in plane by `rows` and `columns`, and their probabilities.

    Where background wins at every voxel that contributes, it wins in the blend too, so only the rest is resampled.
    """
    found = (slab[1:].amax(0) > slab[0]).any(0).cpu()
    if not found.any():
        return
    down, across = span(rows[:, found.any(1)].any(1)), span(columns[:, found.any(0)].any(1))
    for axis, matrix in ((-2, rows[down]), (-1, columns[across])):
        sources = span(matrix.any(0))
        part = slab.narrow(axis, sources.start, sources.stop - sources.start)
        slab = along(part, matrix[:, sources].to(slab.device), axis)
    peaks = slab.max(0)
    labels[:, down, across] = peaks.indices.byte().cpu().numpy()
    certainty[:, down, across] = peaks.values.half().cpu().numpy()
