"""Open beam around a piece of tissue, and the rim where the tissue thins out towards it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from fewseg.spectral import grid
from fewseg.spectral.potts import noise
from fewseg.spectral.potts.field import SMALLEST, unit
from fewseg.spectral.sampling import places
from fewseg.spectral.tissue.field import filled

FLUX = 0.05  # the level of open beam is zero, but for a change in the tube's output since the air scan,
AIR = 0.1  # and less than this share of the body's
CLEAR = 4.0  # a pixel of open beam is within this many times the noise of that level,
THIN = 0.01  # or this share of the body's
FEWEST = 200  # pixels in a body
MARGIN = 2  # pixels beside the beam, which the body covers only in part
REACH = 1  # pixels that bear on whether one is open beam
ONE_RAY = 0.03  # the angle within which the spectra of separate pieces are those of one tissue
TAPER = 0.9  # a body tapers if it has less than this share of its thickness at the first of these depths
DEPTHS = (6, 12)
ROUGHER = 1.6  # it is uneven in thickness if it bends this many times as much along its ray as across
SHARP = 0.25  # an edge is sharp if it gains this share of the thickness in one pixel
STEEP = 4.5  # the rim rises this many times as steeply as the calm parts of the body's inner half


def open_beam(values: np.ndarray) -> np.ndarray | None:
    """Where nothing attenuates, in (channels, tiles, rows, columns). None if that is nowhere or everywhere."""
    level = values.mean(0, keepdims=True)
    bends, smooth = noise.bends(level, 2), grid.denoised(level, 2)[0]
    known = np.isfinite(level[0] + smooth)
    if known.sum() < FEWEST or not np.isfinite(bends).any():
        return None
    clear = CLEAR * 1.48 * np.nanmedian(np.abs(bends)) / np.sqrt(6)
    zero = known & (np.abs(smooth) < min(max(clear, FLUX), AIR * smooth[known].max()))
    if zero.sum() < SMALLEST or (known & ~_near(zero)).sum() < FEWEST:
        return None
    typical = np.median(smooth[known & ~zero])
    beam = known & (smooth < np.median(smooth[zero]) + max(clear, THIN * typical))
    body = known & ~_near(beam)
    return beam if body.sum() >= FEWEST and np.abs(smooth[beam]).mean() < AIR * np.median(smooth[body]) else None


def _near(beam: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(beam, (1, *[2 * MARGIN + 1] * 2))


def without(values: np.ndarray, beam: np.ndarray) -> np.ndarray:
    """The body alone, with NaN around it."""
    return np.where(_near(beam), np.nan, values)


def is_one_body(values: np.ndarray, beam: np.ndarray) -> bool:
    """Whether most of what lies in the beam is one piece, or pieces of one spectrum, rather than unlike objects."""
    body = np.isfinite(values[0]) & ~beam
    piece = grid.regions(~beam)[body]
    sizes, spectra = np.bincount(piece), np.array([np.bincount(piece, row[body]) for row in values])
    spectra = spectra / (np.linalg.norm(spectra, axis=0) + 1e-30)
    alike = np.linalg.norm(spectra - spectra[:, [sizes.argmax()]], axis=0) < ONE_RAY
    return bool(sizes[alike].sum() > 0.8 * sizes.sum())


def varies_in_thickness(values: np.ndarray, beam: np.ndarray) -> bool:
    """Whether the body varies along the ray from zero to its spectrum, at its rim or throughout.

    A CT slice jumps from air to its body, and stays level there but for steps, cupping and noise.
    `values` are whitened, with zero for no attenuation.
    """
    smooth = grid.denoised(without(values, beam), 2)
    known, depth = np.isfinite(smooth[0]), ndimage.distance_transform_edt(~beam[0])[None]
    if not known.any():
        return False
    axes = np.linalg.svd(np.median(smooth[:, known], axis=1)[None])[2]  # the ray, then the directions across it
    smooth = noise.transformed(axes, smooth)
    rings = [np.abs(smooth[0, known & (np.abs(depth - each) < 1)]) for each in DEPTHS]
    if all(ring.size for ring in rings) and np.median(rings[0]) < TAPER * np.median(rings[1]):
        return True
    bends = noise.bends(smooth[..., ::3, ::3], 2)
    bends = np.abs(bends[:, noise.some_known(bends)])
    if len(bends) < 2 or bends.shape[1] < 50:
        return False
    along, *across = np.quantile(bends, 0.3, axis=1)  # low enough to leave out the edges of inserts
    return bool(along > ROUGHER * max(across))


@dataclass(frozen=True)
class Rim:
    """Where thickness changes too fast to be modelled, so that only the rest of the spectrum can show an insert."""

    zero: np.ndarray
    """The open beam's whitened spectrum."""
    ray: np.ndarray
    """The direction in which thickness grows from there."""
    curve: np.ndarray
    """(dimensions, 2): the spectrum as a quadratic in the thickness, as the beam hardens."""
    typical: float
    """The thickness of the body."""
    thickness: np.ndarray
    """For each cell of the rim and the beam, the thickness that the body within would continue with. Else NaN."""
    cell: int

    @classmethod
    def of(cls, cells: np.ndarray, beam: np.ndarray, cell: int) -> "Rim":
        """`cells` are whitened: (dimensions, 1, rows, columns)."""
        zero, known = np.median(cells[:, beam], axis=1), np.isfinite(cells[0])
        values, near = np.nan_to_num(cells - zero.reshape(-1, 1, 1, 1)), _near(beam)
        ray = unit(np.median(values[:, known & ~near], axis=1))
        thickness = np.tensordot(ray, values, 1)
        rim = _rim(np.where(known, thickness, filled(thickness[None], 1.0 * known)[0])[0], beam[0], near[0])[None]
        inner = known & ~rim if (known & ~rim).any() else known & ~near
        typical = float(np.median(thickness[inner]))
        along, spectra = thickness[known & ~beam] / typical, values[:, known & ~beam]
        terms, weights = np.array([along, along**2]), np.ones_like(along)
        for _ in range(5):  # inserts are outliers
            curve = noise.regression(terms, spectra - np.outer(ray, along * typical), weights)
            misfit = ((spectra - np.outer(ray, along * typical) - curve @ terms) ** 2).sum(0)
            weights = 1 / (1 + misfit / (np.median(misfit) + 1e-6)) ** 2
        curve = curve / [typical, typical**2] + np.outer(ray, [1, 0])
        continued = np.where(rim, _continued(thickness, inner), np.nan)[0].astype(np.float32)
        return cls(zero, ray, curve, typical, continued, cell)

    def resting_on(self, tissue: np.ndarray, fitted: np.ndarray) -> "Rim":
        """This rim with the thickness of the whitened `tissue` in those of its cells that were not `fitted`."""
        unknown = np.isfinite(self.thickness) & ~fitted
        return replace(self, thickness=np.where(unknown, self._along(tissue), self.thickness).astype(np.float32))

    def _along(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(self.ray, values, 1) - self.ray @ self.zero

    def levelled(self, values: np.ndarray, window: grid.Window) -> tuple[np.ndarray, np.ndarray]:
        """A whitened window as if the tissue did not thin out, and its open beam."""
        wanted = self.thickness[np.ix_(*(np.arange(side.start, side.stop) // self.cell for side in window))]
        found, rim = self._along(values), np.isfinite(wanted)
        change = np.where(rim, [wanted - found, wanted**2 - found**2], 0)
        beside = np.minimum(ndimage.maximum_filter(np.nan_to_num(found), 2 * REACH + 1), self.typical)
        foot = (beside > SHARP * self.typical) & (found < beside / 2)  # a sharp but blurred edge is cut halfway up
        return values + noise.transformed(self.curve, change), rim & (foot | (found < max(CLEAR, THIN * self.typical)))


def _rim(thickness: np.ndarray, beam: np.ndarray, near: np.ndarray) -> np.ndarray:
    """The beam, and all that is reached from it by climbing steeply inwards."""

    def slopes(image: np.ndarray) -> np.ndarray:
        return np.array([ndimage.gaussian_filter(image, 1, order, mode="nearest") for order in ((1, 0), (0, 1))])

    # The beam may or may not go on beyond the border.
    depths = [ndimage.distance_transform_edt(np.pad(~beam, 1, mode))[1:-1, 1:-1] for mode in ("edge", "constant")]
    rises, inner = slopes(thickness), depths[0] >= np.median(depths[0][~beam])
    climb = np.max([(rises * slopes(depth)).sum(0) for depth in depths], 0)
    steep = climb > STEEP * np.quantile(np.hypot(*rises)[inner], 0.2)
    start = near | (steep & (thickness < np.median(thickness[inner]) / 2))
    rim = ndimage.binary_propagation(start, mask=start | steep)
    return start | (ndimage.gaussian_filter(1.0 * rim, 2) > 0.3)  # without gaps, and past the shoulder


def _continued(thickness: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Beyond the `inner` pixels, a smooth surface that meets them without a step, and goes on as a dome would."""
    shape = inner.shape[1:]
    terms = noise.drift_terms(places(tuple(slice(0, side) for side in shape), shape)[:, None])
    terms = np.concatenate([np.ones_like(terms[:1]), terms])
    dome = noise.transformed(noise.regression(terms[:, inner], thickness[None, inner], np.ones(1)), terms)[0]
    found = filled((thickness - dome)[None], 1.0 * inner)[0]
    for side in [7] * 10 + [3] * 10:
        found = ndimage.uniform_filter(np.where(inner, thickness - dome, found), (1, side, side))
    return dome + found
