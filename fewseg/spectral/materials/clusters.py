"""The table of clusters: size, confidence, spectrum and material."""

import numpy as np

from fewseg.spectral import grid
from fewseg.spectral.bins import Bins, Image
from fewseg.spectral.materials.matching import MATERIALS, Naming, match
from fewseg.spectral.potts import thickness
from fewseg.spectral.potts.fitting import Potts
from fewseg.spectral.potts.noise import drift_terms, transformed, whitened
from fewseg.spectral.sampling import Sample
from fewseg.spectral.settings import SpectralSettings


class Cluster(Naming):
    cluster: int
    """Its number in the labels."""
    pixels: int
    share: float
    """Of the classified pixels."""
    confidence: float | None
    """The mean over its pixels. None for a method that has none."""
    spectrum: list[float]
    """The mean attenuation in each bin."""


def describe(
    bins: Bins, labels: np.ndarray, confidence: np.ndarray, sample: Sample, settings: SpectralSettings, core: object
) -> list[Cluster]:
    """A row for each cluster that has pixels. Spectra are means over every bin, whatever was clustered."""
    image = Image(bins, settings.model_copy(update={"energy": "me", "smooth": 0}))
    count = int(labels.max()) + 1
    sizes, trust, measured = np.zeros((3, count))
    totals = np.zeros((len(bins.values), count))
    for window in grid.blocks(labels.shape):
        values, classified = image[window].reshape(len(totals), -1), labels[window].ravel().astype(np.intp) + 1
        sizes += np.bincount(classified, minlength=count + 1)[1:]
        trust += np.bincount(classified, confidence[window].ravel(), count + 1)[1:]
        classified[np.isnan(values[0])] = 0
        measured += np.bincount(classified, minlength=count + 1)[1:]
        totals += [np.bincount(classified, row, count + 1)[1:] for row in values]
    present = np.flatnonzero(sizes)
    spectra = (totals / np.maximum(measured, 1)).T[present]
    rows: list[Cluster] = [
        {
            "cluster": int(cluster),
            "pixels": int(sizes[cluster]),
            "share": float(sizes[cluster] / sizes.sum()),
            "confidence": None if np.isnan(trust[cluster]) else float(trust[cluster] / sizes[cluster]),
            "spectrum": spectrum.tolist(),
            "material": None,
            "matches": [],
        }
        for cluster, spectrum in zip(present, spectra, strict=True)
    ]
    if settings.edges:
        values = np.stack([image[window] for window in sample.windows], 1)
        if isinstance(core, Potts) and core.background and core.matrix.shape[1] == len(values):
            white = whitened(values, core.centre, core.matrix)
            values -= transformed(np.linalg.pinv(core.matrix), white - core.background.taken_from_tiles(white, sample))
        beam = core.beam_cluster if isinstance(core, Potts) else None
        geometry = thickness.geometry_of(bins, settings.geometry) if beam is None else "projection"
        projection = thickness.is_projection(geometry, labels.ndim, sizes[present], spectra)
        _name(rows, values, labels, sample, settings.edges, projection, beam)
    return rows


def _name(
    rows: list[Cluster],
    values: np.ndarray,
    labels: np.ndarray,
    sample: Sample,
    edges: tuple[float, ...],
    projection: bool,
    beam: int | None,
) -> None:
    """Match each cluster's inner pixels or, in a projection, their difference from the slab around them."""
    tiles = sample.cut(labels)
    tiles[np.isnan(values[0])] = grid.UNCLASSIFIED
    inside = grid.interior(tiles, labels.ndim)
    terms = np.concatenate([np.ones_like(values[:1]), drift_terms(sample.places)])
    strongest = max(np.linalg.norm(row["spectrum"]) for row in rows)
    host = None
    for row in sorted(rows, key=lambda row: -row["pixels"]):
        own = tiles == row["cluster"]
        own = own & inside if (own & inside).sum() >= 5 else own
        pixels = values[:, own] if own.any() else np.array(row["spectrum"])[:, None]
        spectrum, noise = pixels.mean(1), np.linalg.norm(pixels.std(1)) / np.sqrt(pixels.shape[1])
        if row["cluster"] == beam or (not projection and np.linalg.norm(spectrum) < 0.1 * strongest):
            row["material"] = "air"
            continue
        naming = match(spectrum, edges, host, float(noise))
        row["material"], row["matches"] = naming["material"], naming["matches"]
        if projection and not host and own.any():
            host = row["material"] if row["material"] in MATERIALS else "PMMA"
            values = values - transformed(np.linalg.lstsq(terms[:, own].T, pixels.T)[0].T, terms)
