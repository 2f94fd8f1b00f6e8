"""The whole way from bins in memory to labels, confidence, clusters, boxes and scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fewseg.errors import FewsegError
from fewseg.spectral import grid, sampling
from fewseg.spectral.baselines import classic
from fewseg.spectral.baselines.boxes import Box, find_boxes
from fewseg.spectral.baselines.reduction import reduction
from fewseg.spectral.bins import Bins, Image, shows_air
from fewseg.spectral.checks import check_bins
from fewseg.spectral.io.reading import load_mask
from fewseg.spectral.materials.clusters import Cluster, describe
from fewseg.spectral.model import Model
from fewseg.spectral.potts.fitting import DetectionLimit
from fewseg.spectral.potts.thickness import geometry_of
from fewseg.spectral.scores import UNSCORED, ClusterScores, OptionalScores, scores
from fewseg.spectral.settings import MAX_CLUSTERS, Layout, SpectralSettings

# Settings that concern an image rather than the model applied to it.
OF_THE_IMAGE = {*Layout.model_fields, "edges", "ignore", "crop", "repair", "no_data"}


class Summary(OptionalScores):
    clusters: int
    """How many clusters have pixels."""
    bins: int
    shape: list[int]
    unclassified: int
    """Pixels that are cropped or have no data."""
    table: list[Cluster]
    boxes: list[Box]
    detection_limit: DetectionLimit | None
    """The faintest insert that the default method would have found. None if it was not left to look for one."""
    notes: list[str]
    settings: dict[str, Any]
    """The `SpectralSettings`, with the method's defaults filled in."""


@dataclass(frozen=True)
class Result:
    """What `run` returns. The table, boxes and pictures are computed when first asked for."""

    labels: np.ndarray
    """Each pixel's cluster; -1 is unclassified."""
    confidence: np.ndarray
    """The probability of that cluster: 0 if unclassified, NaN for a method that has none."""
    scores: ClusterScores | None
    """Against the truth, if one was given."""
    model: Model
    """To label other images with."""
    settings: SpectralSettings
    image: Image
    sample: sampling.Sample
    applied: bool = False
    """Whether the model was fitted to another image."""

    @cached_property
    def table(self) -> list[Cluster]:
        """A row for each cluster that has pixels."""
        return describe(self.image.bins, self.labels, self.confidence, self.sample, self.settings, self.model.core)

    def _materials(self) -> list[Cluster]:
        """The rows but that of the open beam around tissue."""
        return [row for row in self.table if row["cluster"] != getattr(self.model.core, "beam_cluster", None)]

    @cached_property
    def boxes(self) -> list[Box]:
        """The objects of every cluster but open beam and the largest other, which is taken as the background."""
        background = max(self._materials(), key=lambda row: row["pixels"], default=None)
        return find_boxes(self.labels, [row["cluster"] for row in self._materials() if row is not background])

    @property
    def unclassified(self) -> int:
        return self.labels.size - sum(row["pixels"] for row in self.table)

    @property
    def detection_limit(self) -> DetectionLimit | None:
        """The faintest insert that the default method would have found in this image."""
        return None if self.settings.clusters or self.applied else getattr(self.model.core, "limit", None)

    @property
    def notes(self) -> list[str]:
        """What a reader of the result should know about how it came about."""
        fitted = int(self.sample.valid.sum())
        if self.settings.method in classic.QUADRATIC:
            fitted = min(fitted, classic.QUADRATIC_PIXELS)
        notes = []
        if not self.applied and fitted < self.labels.size - self.unclassified:
            notes.append(f"{self.settings.method} was fitted on a sample of {fitted:,} pixels, then labelled them all.")
        blank = len(self._materials()) == 1
        if blank and (limit := self.detection_limit):
            notes.append(
                f"Nothing found. An insert {limit['diameter']} pixels across would have been found if it changed the "
                f"bins by {limit['contrast']:.2g} ({100 * limit['share']:.2g}% of the background) or more."
            )
        elif blank and not (self.settings.clusters or self.applied) and self.settings.method == "potts":
            notes.append("Nothing found, but this image allows no estimate of how faint an insert would show.")
        if not getattr(self.model.core, "regional", True):
            notes.append("The materials form no even regions, so each pixel was judged by its own spectrum alone.")
        elif self.settings.method == "potts" and not self.applied and (note := self._geometry_note()):
            notes.append(note)
        if self.unclassified:
            notes.append(f"{self.unclassified:,} pixels are cropped or have no data, and are unclassified (-1).")
        if self.settings.clusters and len(self.table) != self.settings.clusters:
            notes.append(f"Only {len(self.table)} of the {self.settings.clusters} clusters have any pixels.")
        return notes

    def _geometry_note(self) -> str | None:
        """What a 2D image that shows air was taken for, where the user did not say or it makes a difference."""
        geometry = geometry_of(self.image.bins, self.settings.geometry)
        if self.labels.ndim > 2 or geometry == "ct" or self.settings.clusters == 1:
            return None
        if getattr(self.model.core, "open_beam", None) is not None:
            if geometry == "projection":
                return None
            return (
                "The body varies as a thickness does, so the image was taken for a projection with open beam around "
                "it. If it is a CT slice, set geometry=ct."
            )
        if not shows_air(self.sample.pixels.T):
            return None
        if geometry == "projection":
            return (
                "This projection shows no single body in open beam, so each object was taken to be of one material "
                "in any thickness. To look for inserts in one of them, cut the image down to it."
            )
        return (
            "The image shows air, and was taken for a CT slice. If it is a projection, set geometry=projection or "
            "give the counts with their air scan."
        )

    def scatter(self, most: int = 5000) -> tuple[np.ndarray, np.ndarray]:
        """Up to `most` pixels in two components (principal ones if nothing was reduced), and their labels."""
        reduce = "pca" if self.settings.reduce == "none" else self.settings.reduce
        pixels, labels = self.sample.pixels, self.sample.cut(self.labels)[self.sample.valid]
        centre, matrix = reduction(pixels, self.settings.model_copy(update={"reduce": reduce, "components": 2}))
        chosen = np.random.default_rng(0).permutation(len(labels))[:most]
        return np.pad((pixels[chosen] - centre) @ matrix.T, [(0, 0), (0, 2 - len(matrix))]), labels[chosen]

    def overlay(self, index: int | None = None) -> np.ndarray:
        """An RGB picture with clusters and boxes; of a volume, a slice (the middle one) along its shortest axis."""
        from fewseg.spectral.render.pictures import overlay

        return overlay(self.image, self.labels, self.boxes, index)

    def summary(self) -> Summary:
        return {
            "clusters": len(self.table),
            **(self.scores or UNSCORED),
            "bins": self.model.bins,
            "shape": list(self.labels.shape),
            "unclassified": self.unclassified,
            "table": self.table,
            "boxes": self.boxes,
            "detection_limit": self.detection_limit,
            "notes": self.notes,
            "settings": self.settings.model_dump(mode="json"),
        }


def run(
    bins: Bins | np.ndarray,
    settings: SpectralSettings | None = None,
    *,
    truth: np.ndarray | None = None,
    seeds: np.ndarray | None = None,
    model: Model | None = None,
) -> Result:
    """Segment a spectral image in memory, with a new model or a fitted one.

    Args:
        bins: The image: `Bins`, or attenuation shaped (bins, rows, columns) or (bins, slices, rows, columns).
        settings: How to cluster.
        truth: A mask to score against.
        seeds: A mask that is 0 except where you marked a region. The clusters then bear the regions' numbers.
        model: The model of an earlier result, to apply instead of fitting one.

    Returns:
        The labels, with their confidence, clusters, boxes and scores.

    Example:
        >>> phantom = fewseg.spectral.phantom()
        >>> result = fewseg.spectral.run(phantom.bins, truth=phantom.mask)
        >>> result.labels.shape, result.scores["v_measure"] > 0.9
        ((64, 96), True)
    """
    bins, settings = bins if isinstance(bins, Bins) else Bins(np.asarray(bins)), settings or SpectralSettings()
    if model:
        model.check(bins)
        settings = _for_model(model, settings, seeds)
    settings = settings.resolved()
    if settings.edges and len(settings.edges) != len(bins.values) + 1:
        count = len(bins.values)
        raise FewsegError(
            f"edges: {count} bins have {count + 1} edges, not {len(settings.edges)}. Include the top one."
        )
    check_bins(bins, settings)
    truth = None if truth is None else load_mask(np.asarray(truth), bins.shape)
    seeds = None if seeds is None else _checked_seeds(load_mask(np.asarray(seeds), bins.shape))
    image = Image(bins, settings)
    sample = sampling.sample(image)
    applied = model is not None
    model = model.adapted(image, sample) if model else Model.fit(image, sample, settings, seeds)
    labels, confidence = model.label(image)
    if seeds is not None:
        marked = (seeds > 0) & (labels != grid.UNCLASSIFIED)
        labels[marked], confidence[marked] = seeds[marked], 1
    scored = None if truth is None else scores(truth, labels, settings.ignore)
    return Result(labels, confidence, scored, model, settings, image, sample, applied)


def _for_model(model: Model, settings: SpectralSettings, seeds: np.ndarray | None) -> SpectralSettings:
    given = settings.model_dump(exclude_defaults=True)
    fixed = [key for key, value in given.items() if key not in OF_THE_IMAGE and value != getattr(model.settings, key)]
    if fixed or seeds is not None:
        raise FewsegError(f"A fitted model fixes {', '.join(fixed) or 'seeds'}. Leave that out, or leave out --model.")
    return model.settings.model_copy(update=given)


def _checked_seeds(seeds: np.ndarray) -> np.ndarray:
    marks = np.unique(seeds[seeds > 0])
    if not 2 <= len(marks) <= MAX_CLUSTERS:
        raise FewsegError(
            f"The seeds mark {len(marks)} materials. Mark 2 to {MAX_CLUSTERS}, the background among them, "
            "each with its own positive number, and leave the rest 0."
        )
    # A picture's colours are numbers too large for a label.
    return seeds if marks[-1] < 2**15 - 1 else np.where(seeds > 0, np.searchsorted(marks, seeds) + 1, 0)


def seed_mask(shape: Sequence[int], regions: Iterable[tuple[int, Sequence[int], Sequence[int]]]) -> np.ndarray:
    """Make the `seeds` of `run` or `segment` from boxes.

    Args:
        shape: The image's shape, without its bins.
        regions: For each box, its number from 1, its start and its exclusive stop, with an index for each axis.

    Returns:
        A mask that holds each box's number, and 0 elsewhere.

    Example:
        >>> fewseg.spectral.seed_mask((2, 4), [(1, (0, 0), (1, 2)), (2, (1, 3), (2, 4))]).tolist()
        [[1, 1, 0, 0], [0, 0, 0, 2]]
    """
    seeds = np.zeros(shape, np.int16)
    for number, start, stop in regions:
        fits = len(start) == len(stop) == len(shape) and all(
            0 <= a < min(b, n) for a, b, n in zip(start, stop, shape, strict=True)
        )
        if not fits or not 0 < number < 2**15 - 1:
            raise FewsegError(f"Seed {number} from {start} to {stop} must have a positive number and lie in {shape}.")
        seeds[tuple(map(slice, start, stop))] = number
    return seeds
