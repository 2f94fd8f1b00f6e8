"""The default method: fitting the spatial mixture of `mixture` to an image, and labelling images with it."""

from dataclasses import dataclass, replace

import numpy as np

from fewseg.errors import FewsegError
from fewseg.spectral import grid
from fewseg.spectral.bins import Image
from fewseg.spectral.potts import discovery, mixture, noise, thickness, unmixing
from fewseg.spectral.potts.field import Field, at
from fewseg.spectral.potts.mixture import Gaussians
from fewseg.spectral.potts.pruning import prune
from fewseg.spectral.sampling import Sample, places
from fewseg.spectral.settings import SpectralSettings

MIXED = 0.3  # the doubt about a material's share of a pixel, which sets the confidence of mixtures only


@dataclass(frozen=True)
class Potts:
    """A fitted mixture. A cluster has several Gaussians where its material comes in several thicknesses."""

    centre: np.ndarray
    matrix: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    cluster_of: np.ndarray
    drift: np.ndarray | None = None
    """None for an image whose materials form no regions: each pixel is then judged alone."""
    shares: np.ndarray | None = None
    """How common each Gaussian is, which is all that is known of the pixels beyond the image's border."""

    def adapted(self, sample: Sample) -> "Potts":
        """This mixture with the drift of another image, unless the drift that it has fits that image as well."""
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
        return replace(self, drift=state.drift) if fits[0] > fits[1] + 0.05 else self

    def label(self, image: Image, window: grid.Window) -> tuple[np.ndarray, np.ndarray]:
        """The labels of a window and their probabilities, the same as if the image were labelled whole."""
        outer, inner = grid.grown(window, mixture.REACH, image.shape)
        values = noise.whitened(image[outer], self.centre, self.matrix)
        if self.drift is not None:
            values -= noise.transformed(self.drift, noise.drift_terms(places(outer, image.shape)))
        density = Gaussians(self.means, self.covariances).log_density(values)
        if self.drift is None:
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


def fit(sample: Sample, settings: SpectralSettings, reduction: np.ndarray | None) -> Potts:
    """`reduction` is a matrix that is applied to the bins first."""
    most = max(settings.most or 0, settings.clusters or 0)
    free = settings.geometry == "auto" and reduction is None and settings.clusters != 1
    if free and (mixed := _of_mixtures(sample, settings.clusters, most)):
        return mixed
    centre, matrix = _whitener(sample, reduction)
    state = Field(sample, centre, matrix)
    if settings.clusters != 1:
        discovery.discover(state, most)
        groups = discovery.scattered_groups(sample, most) if state.count == 1 else []
        if groups and settings.clusters in (None, len(groups)):
            scale = np.diag(1 / (np.mean([group.std(1) for group in groups], 0) + 1e-6 * np.abs(centre).mean() + 1e-20))
            gaussians = Gaussians.of([noise.whitened(group, centre, scale) for group in groups])
            return Potts(centre, scale, gaussians.means, gaussians.covariances, np.arange(len(groups)))
    spectra = np.array([at(sample.values, core).mean(1) for core in state.cores()])
    projection = thickness.is_projection(settings.geometry, sample.ndim, state.sizes, spectra)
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
    return Potts(centre, matrix, gaussians.means, gaussians.covariances, cluster_of, state.drift, shares / shares.sum())


def _of_mixtures(sample: Sample, count: int | None, most: int) -> Potts | None:
    """In the space of the materials' amounts, the nearest unit vector is that of the largest amount."""
    spectra = unmixing.pure_spectra(sample, count, most) if unmixing.is_textured(sample) else None
    if spectra is None:
        return None
    units = np.eye(spectra.shape[1])
    spreads = np.array([MIXED**2 * units] * len(units))
    return Potts(np.zeros(len(spectra)), np.linalg.pinv(spectra), units, spreads, np.arange(len(units)))


def fit_seeded(image: Image, sample: Sample, seeds: np.ndarray, reduction: np.ndarray | None) -> Potts:
    """One cluster for each positive value of `seeds`, grown from the pixels that bear it."""
    centre, matrix = _whitener(sample, reduction)
    state = Field(sample, centre, matrix)
    parts = [
        (seeds[window][marked], image[window][:, marked], places(window, image.shape)[:, marked])
        for window in grid.blocks(image.shape)
        if (marked := seeds[window] > 0).any()
    ]
    marks, values, where = (np.hstack(part) for part in zip(*parts, strict=True))
    clusters, valid = np.unique(marks), np.isfinite(values[0])
    if lost := sorted(set(clusters.tolist()) - set(marks[valid].tolist())):
        raise FewsegError(f"Seed {lost[0]} lies only on pixels that have no data. Mark it elsewhere.")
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


def _whitener(sample: Sample, reduction: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if reduction is None:
        return noise.whitener(sample)
    _, matrix = noise.whitener(replace(sample, values=noise.transformed(reduction, sample.values)))
    return sample.pixels.mean(0, dtype=float), matrix @ reduction
