"""The default method: fitting the spatial mixture of `mixture` to an image, and labelling images with it.

The background is first taken to be even. Where a projection proves otherwise, `tissue` finds the classes.
"""

from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np

from fewseg.errors import FewsegError
from fewseg.spectral import grid
from fewseg.spectral.bins import Image, shows_air
from fewseg.spectral.potts import discovery, mixture, noise, thickness, unmixing
from fewseg.spectral.potts.field import CONTRAST, Field, at
from fewseg.spectral.potts.mixture import Gaussians
from fewseg.spectral.potts.pruning import prune
from fewseg.spectral.sampling import Sample, places
from fewseg.spectral.settings import SpectralSettings
from fewseg.spectral.tissue import beam
from fewseg.spectral.tissue import discovery as tissue_discovery
from fewseg.spectral.tissue.layers import Background, Layers, in_cells, is_uneven, parted

MIXED = 0.3  # the doubt about a material's share of a pixel, which sets the confidence of mixtures only
BETTER = 0.05  # the log-density that a typical pixel must gain for a model to be changed
RADIUS = 6  # of the insert for which the detection limit is given


class DetectionLimit(TypedDict):
    diameter: int
    """Of a disk, in pixels."""
    contrast: float
    """Its difference from the background, as a mean over the bins, if it has the background's own spectrum."""
    share: float
    """The same as a share of the background."""


@dataclass(frozen=True)
class Potts:
    """A fitted mixture. A cluster has several Gaussians where its material comes in several thicknesses."""

    centre: np.ndarray
    matrix: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    cluster_of: np.ndarray
    drift: np.ndarray | None = None
    """The background, if it is even: a quadratic in position."""
    shares: np.ndarray | None = None
    """How common each Gaussian is, which is all that is known of the pixels beyond the image's border."""
    variation: np.ndarray | None = None
    """The covariance of the background, if it varies freely."""
    open_beam: np.ndarray | None = None
    """The index of the Gaussian for the open beam around tissue."""
    # These two are of one image. They are not stored, as the background is a picture of it.
    background: Background | None = field(default=None, metadata={"stored": False})
    limit: DetectionLimit | None = field(default=None, metadata={"stored": False})

    @property
    def regional(self) -> bool:
        """False for an image whose materials form no regions: each pixel is then judged alone."""
        return self.drift is not None or self.variation is not None

    @property
    def beam_cluster(self) -> int | None:
        """The cluster that is open beam around tissue, unless seeds have joined that to something else."""
        if self.open_beam is None:
            return None
        cluster = int(self.cluster_of[self.open_beam])
        return cluster if np.count_nonzero(self.cluster_of == cluster) == 1 else None

    def adapted(self, image: Image, sample: Sample, settings: SpectralSettings) -> "Potts":
        """This mixture with the background of another image, unless the drift that it has fits that image as well."""
        if self.variation is not None:
            return self._on_tissue(_layers(image, sample, self.centre, self.matrix, settings), sample)
        if self.drift is None:
            return self
        state, gaussians = Field(sample, self.centre, self.matrix), Gaussians(self.means, self.covariances)
        for _ in range(4):
            state.relabel(gaussians)
            state.refit_drift()
        if state.drift.shape != self.drift.shape:
            return replace(self, drift=state.drift)
        former = state.values + noise.transformed(state.drift - self.drift, state.terms)
        fits = [np.nanmedian(gaussians.log_density(values).max(0)) for values in (state.values, former)]
        return replace(self, drift=state.drift) if fits[0] > fits[1] + BETTER else self

    def _on_tissue(self, layers: Layers, sample: Sample) -> "Potts":
        """Tissue that varies within an image may be thicker or fatter as a whole in the next."""
        assert self.variation is not None and self.shares is not None
        offset = layers.gaussians.means[layers.field.sizes.argmax()] - self.means[self.shares.argmax()]
        shift = self.variation @ np.linalg.solve(self.variation + 0.1 * np.eye(len(offset)), offset)
        found = layers.background
        moved = replace(found, values=found.values + shift.astype(np.float32)[:, None, None])
        gaussians = Gaussians(self.means, self.covariances)
        values = noise.whitened(sample.values, self.centre, self.matrix)
        fits = [gaussians.log_density(each.taken_from_tiles(values, sample)).max(0) for each in (moved, found)]
        changed = np.abs(fits[0] - fits[1]) > 0  # which leaves out open beam and pixels without data
        better = changed.any() and np.median(fits[0][changed]) > np.median(fits[1][changed]) + BETTER
        return replace(self, background=moved if better else found)

    def flattened(self, image: Image, window: grid.Window) -> np.ndarray:
        """A window, whitened and without its background."""
        values = noise.whitened(image[window], self.centre, self.matrix)
        if self.drift is not None:
            values -= noise.transformed(self.drift, noise.drift_terms(places(window, image.shape)))
        elif self.background:
            values = self.background.taken_from(values, window)
        return values

    def label(self, image: Image, window: grid.Window) -> tuple[np.ndarray, np.ndarray]:
        """The labels of a window and their probabilities, the same as if the image were labelled whole."""
        outer, inner = grid.grown(window, mixture.REACH + beam.REACH, image.shape)
        values = self.flattened(image, outer)
        density = Gaussians(self.means, self.covariances).log_density(values)
        if not self.regional:
            odds = np.exp(density - density.max(0))[:, *inner]
            return mixture.winners(np.nan_to_num(odds / odds.sum(0)))
        belief = mixture.mean_field(density, len(outer), shares=self.shares)
        clusters = np.unique(self.cluster_of)
        members = [self.cluster_of == cluster for cluster in clusters]
        belief = np.stack([belief[each].sum(0) for each in members])
        labels, confidence = mixture.winners(belief)
        mixed = mixture.unmix_rims(labels, values, np.array([self.means[each].mean(0) for each in members]), len(outer))
        confidence[mixed] = 0.5
        return np.append(clusters, grid.UNCLASSIFIED).astype(np.int16)[labels[inner]], confidence[inner].clip(0, 1)


def fit(image: Image, sample: Sample, settings: SpectralSettings, reduction: np.ndarray | None) -> Potts:
    """`reduction` is a matrix that is applied to the bins first."""
    most = max(settings.most or 0, settings.clusters or 0)
    free = settings.geometry == "auto" and reduction is None and settings.clusters != 1
    if free and (mixed := _of_mixtures(sample, settings.clusters, most)):
        return mixed
    return _of_regions(image, sample, settings, reduction)


def _of_regions(image: Image, sample: Sample, settings: SpectralSettings, reduction: np.ndarray | None) -> Potts:
    most = max(settings.most or 0, settings.clusters or 0)
    geometry = thickness.geometry_of(image.bins, settings.geometry)
    if settings.clusters != 1 and (body := _body_in_open_beam(image, sample, geometry)):
        return _of_tissue(image, sample, settings, *_whitener(body, reduction, sloping=True), np.median(body.pixels, 0))
    centre, matrix = _whitener(sample, reduction)
    state = Field(sample, centre, matrix)
    if settings.clusters != 1:
        discovery.discover(state, most)
        if _may_be_tissue(sample, geometry):
            sloping = _whitener(sample, reduction, sloping=True)
            values = noise.transformed(sloping[1] @ np.linalg.pinv(matrix), state.values)
            if is_uneven(values, grid.interior(state.labels, 2) & (state.labels == state.sizes.argmax())):
                return _of_tissue(image, sample, settings, *sloping, _host(sample, state))
        groups = discovery.scattered_groups(sample, most) if state.count == 1 else []
        if groups and settings.clusters in (None, len(groups)):
            scale = np.diag(1 / (np.mean([group.std(1) for group in groups], 0) + 1e-6 * np.abs(centre).mean() + 1e-20))
            gaussians = Gaussians.of([noise.whitened(group, centre, scale) for group in groups])
            return Potts(centre, scale, gaussians.means, gaussians.covariances, np.arange(len(groups)))
    spectra = np.array([at(sample.values, core).mean(1) for core in state.cores()])
    projection = thickness.is_projection(geometry, sample.ndim, state.sizes, spectra)
    if projection:
        state.tapering = True
        state.settle(4)
        prune(state)
    discovery.split_to(state, settings.clusters or 1, most)
    gaussians = state.gaussians()
    cluster_of = thickness.materials(state, projection, settings.clusters)
    if projection:
        gaussians, cluster_of = thickness.with_thin(state, gaussians, cluster_of)
    shares = np.bincount(state.labels[state.labels >= 0], minlength=len(cluster_of))[: len(cluster_of)]
    core = Potts(centre, matrix, gaussians.means, gaussians.covariances, cluster_of, state.drift, shares / shares.sum())
    host, radius = _host(sample, state), _radius(image.shape)
    if not (matrix @ host).any():
        return core
    share = discovery.faintest(state, matrix @ host, np.pi * radius**2)
    return replace(core, limit=_limit(share, host, radius))


def _may_be_tissue(sample: Sample, geometry: str) -> bool:
    """Whether the image may be a projection: 2D, and without the air that a CT slice shows."""
    if sample.ndim > 2 or geometry != "auto":
        return sample.ndim == 2 and geometry == "projection"
    return not shows_air(sample.pixels.T)


def _body_in_open_beam(image: Image, sample: Sample, geometry: str) -> Sample | None:
    """The sample without its open beam, if the image is a projection of a body that is smaller than the detector."""
    if sample.ndim > 2 or geometry == "ct" or beam.open_beam(sample.values) is None:
        return None
    cells, cell = in_cells(image)
    if (clear := beam.open_beam(cells)) is None or not beam.is_one_body(cells, clear):
        return None
    body = replace(sample, values=beam.without(sample.values, sample.cut(clear[0].repeat(cell, 0).repeat(cell, 1))))
    if body.valid.sum() < beam.FEWEST:
        return None
    whitened = noise.transformed(noise.whitener(body, sloping=True)[1], cells)
    return body if geometry == "projection" or beam.varies_in_thickness(whitened, clear) else None


def _layers(image: Image, sample: Sample, centre: np.ndarray, matrix: np.ndarray, settings: SpectralSettings) -> Layers:
    if sample.ndim > 2:
        raise FewsegError("The model was fitted to a projection of tissue, and this is a volume. Give one projection.")
    least = settings.clusters or 1
    return parted(image, sample, centre, matrix, least, max(settings.most or 0, least))


def _of_tissue(
    image: Image, sample: Sample, settings: SpectralSettings, centre: np.ndarray, matrix: np.ndarray, host: np.ndarray
) -> Potts:
    layers = _layers(image, sample, centre, matrix, settings)
    sizes, background = layers.field.sizes, layers.background
    radius = _radius(background.values.shape[1:])
    share = max(
        tissue_discovery.faintest(layers.field, layers.finer @ matrix @ host, radius),
        discovery.MARGIN * CONTRAST / float(np.linalg.norm(matrix @ host) + 1e-30),
    )
    core = Potts(
        centre,
        matrix,
        layers.gaussians.means,
        layers.gaussians.covariances,
        layers.field.materials(settings.clusters and max(settings.clusters - bool(background.rim), 1)),
        shares=sizes / sizes.sum(),
        variation=np.atleast_2d(np.cov(background.values.reshape(len(matrix), -1), bias=True)),
        background=background,
        limit=_limit(share, host, radius * background.cell),
    )
    if background.rim is None:
        return core
    counts = np.append(np.bincount(core.cluster_of, sizes), layers.clear)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return replace(
        core,
        means=np.vstack([core.means, background.rim.zero]),
        covariances=np.vstack([core.covariances, np.eye(len(matrix))[None]]),
        cluster_of=ranks[[*core.cluster_of, -1]],
        shares=np.append(sizes / sizes.sum(), 0),  # so that the tissue stays the commonest
        open_beam=np.array(len(sizes)),
    )


def _host(sample: Sample, state: Field) -> np.ndarray:
    """The size of each channel in the largest class."""
    return np.abs(sample.values[:, state.labels == state.sizes.argmax()].mean(1, dtype=float))


def _radius(shape: tuple[int, ...]) -> int:
    return min(RADIUS, max(shape) // 4)


def _limit(share: float, host: np.ndarray, radius: int) -> DetectionLimit | None:
    if radius < 3 or not np.isfinite(share):
        return None
    return {"diameter": 2 * radius, "contrast": float(share * host.mean()), "share": float(share)}


def _of_mixtures(sample: Sample, count: int | None, most: int) -> Potts | None:
    """In the space of the materials' amounts, the nearest unit vector is that of the largest amount."""
    spectra = unmixing.pure_spectra(sample, count, most) if unmixing.is_textured(sample) else None
    if spectra is None:
        return None
    units = np.eye(spectra.shape[1])
    spreads = np.array([MIXED**2 * units] * len(units))
    return Potts(np.zeros(len(spectra)), np.linalg.pinv(spectra), units, spreads, np.arange(len(units)))


def fit_seeded(
    image: Image, sample: Sample, seeds: np.ndarray, settings: SpectralSettings, reduction: np.ndarray | None
) -> Potts:
    """One cluster for each positive value of `seeds`: the material that it marks, in all its thicknesses."""
    found = _of_regions(image, sample, settings, reduction)
    marks, own = _marked_classes(found, image, seeds)
    if lost := sorted(set(np.unique(seeds[seeds > 0]).tolist()) - set(marks.tolist())):
        raise FewsegError(f"Seed {lost[0]} lies only on pixels that have no data. Mark it elsewhere.")
    # Each class goes to the nearest seed of its own material or, if there is none, to the nearest of all.
    distance = np.linalg.norm(found.means[:, None] - found.means[own], axis=2)
    cluster_of = marks[np.lexsort((distance, found.cluster_of[:, None] != found.cluster_of[own]))[:, 0]]
    if np.array_equal(cluster_of[own], marks):
        return replace(found, cluster_of=cluster_of, limit=None)
    grown = _grown(image, sample, seeds, reduction)  # the seeds tell apart what was found to be one class
    if found.drift is None:
        return grown
    others = np.setdiff1d(np.arange(len(found.means)), own)
    return replace(
        grown,
        means=np.vstack([grown.means, found.means[others]]),
        covariances=np.vstack([grown.covariances, found.covariances[others]]),
        cluster_of=np.append(grown.cluster_of, cluster_of[others]),
    )


def _marked_classes(found: Potts, image: Image, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each patch of a seed that has data, its number and the class that it lies in."""
    gaussians = Gaussians(found.means, found.covariances)
    marks: list[int] = []
    classes: list[int] = []
    for window in grid.blocks(image.shape):
        if (marked := seeds[window] > 0).any():
            density = gaussians.log_density(found.flattened(image, window))
            marked &= np.isfinite(density[0])
            for number in np.unique(seeds[window][marked]):
                own = marked & (seeds[window] == number)
                patch = grid.regions(own[None])[0][own] - 1
                classes += np.argmax([np.bincount(patch, row[own]) for row in density], 0).tolist()
                marks += [number] * (len(classes) - len(marks))
    return np.array(marks, int), np.array(classes, int)


def _grown(image: Image, sample: Sample, seeds: np.ndarray, reduction: np.ndarray | None) -> Potts:
    """A Gaussian for each seed, grown from the pixels that bear it."""
    centre, matrix = _whitener(sample, reduction)
    state = Field(sample, centre, matrix)
    parts = [
        (seeds[window][marked], image[window][:, marked], places(window, image.shape)[:, marked])
        for window in grid.blocks(image.shape)
        if (marked := seeds[window] > 0).any()
    ]
    marks, values, where = (np.hstack(part) for part in zip(*parts, strict=True))
    clusters, valid = np.unique(marks), np.isfinite(values[0])
    values, terms = noise.whitened(values, centre, matrix), noise.drift_terms(where)

    def marked_gaussians() -> Gaussians:
        level = values - noise.transformed(state.drift, terms)
        return Gaussians.of([level[:, valid & (marks == cluster)] for cluster in clusters])

    # The means stay with the marks; the drift and the spread are learnt from the regions that grow from them.
    gaussians = marked_gaussians()
    for _ in range(4):
        state.relabel(gaussians)
        state.refit_drift()
        gaussians = marked_gaussians()
        for label, core in enumerate(state.cores()):
            if core.size > np.count_nonzero(marks == clusters[label]):
                gaussians.covariances[label] = Gaussians.of([at(state.values, core)]).covariances[0]
    return Potts(centre, matrix, gaussians.means, gaussians.covariances, clusters, state.drift)


def _whitener(sample: Sample, reduction: np.ndarray | None, sloping: bool = False) -> tuple[np.ndarray, np.ndarray]:
    if reduction is None:
        return noise.whitener(sample, sloping)
    _, matrix = noise.whitener(replace(sample, values=noise.transformed(reduction, sample.values)), sloping)
    return sample.pixels.mean(0, dtype=float), matrix @ reduction
