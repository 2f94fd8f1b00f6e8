"""Images without even regions, whose pixels are mixtures: each is given to the material that it holds most of."""

import numpy as np

from fewseg.spectral.potts.noise import some_known, steps
from fewseg.spectral.sampling import Sample

BINS = 6  # with fewer, no direction of the spectrum is left to show the noise alone
TEXTURE = 12  # nearby pixels differ along two directions by this many times the noise's variance
SMOOTHER = 1.15  # and the differences grow with distance this much faster there than in the noise
NEW = 0.07  # the share of a typical spectrum by which a material differs from any mix of the others
FEWEST = 3  # materials: any spectrum without a K-edge is a mix of two
PUREST = 0.01  # the share of the pixels that stands for a material at first


def is_textured(sample: Sample) -> bool:
    """Whether most pixels differ from their neighbours in what they hold, and not only by noise.

    A detector's noise may be shared between bins, but is then as fine-grained along every direction of the spectrum.
    """
    if len(sample.values) < BINS:
        return False
    near, far = (rises[:, some_known(rises, 4000)] for rises in (steps(sample.values, sample.ndim, n) for n in (1, 2)))
    if min(near.shape[1], far.shape[1]) < 500:
        return False
    scale = np.median(np.abs(far), axis=1, keepdims=True).astype(float) + 1e-6 * np.abs(far).max() + 1e-30
    near, far = near / scale, far / scale
    size = (far**2).sum(0)
    calm = far[:, size <= 3 * np.median(size)]  # not across an edge
    axes = np.linalg.eigh(calm @ calm.T)[1].T[[-2, len(far) // 3]]
    (texture_near, noise_near), (texture, noise) = (np.median(np.abs(axes @ rises), axis=1) for rises in (near, far))
    return bool(texture**2 > TEXTURE * noise**2 and texture * noise_near > SMOOTHER * noise * texture_near)


def pure_spectra(sample: Sample, count: int | None, most: int) -> np.ndarray | None:
    """(channels, materials), commonest first: the corners of the cone that the pixels fill. None if it is no cone.

    Scaling a pixel leaves its shares as they are, so neither thickness nor uneven light makes a material.
    """
    pixels = sample.pixels[:: 1 + sample.valid.sum() // 5000].T.astype(float)
    darkest, typical = np.quantile(np.linalg.norm(pixels, axis=0), [0.05, 0.5])
    if darkest < NEW * typical:  # air is no mixture of anything
        return None
    spectra = _refined(pixels, _corners(pixels, NEW * typical, most))
    while spectra.shape[1] >= FEWEST:  # a corner that was only a variety of another has now moved towards it
        apart = 1 / np.linalg.norm(np.linalg.pinv(spectra), axis=1)  # from the span of the others
        if apart.min() >= NEW * typical and spectra.shape[1] <= (count or most):
            break
        spectra = _refined(pixels, np.delete(spectra, apart.argmin(), 1))
    if spectra.shape[1] < FEWEST:
        return None
    if count and spectra.shape[1] < count:
        spectra = _refined(pixels, _corners(pixels, 1e-4 * typical, count))
    return spectra


def _corners(pixels: np.ndarray, least: float, most: int) -> np.ndarray:
    """Successive projection, by quantiles so that a hot pixel is no corner."""
    corners: list[np.ndarray] = []
    left = pixels
    while len(corners) < most:
        far = np.argsort(np.linalg.norm(left, axis=0))[-1 - int(PUREST / 2 * left.shape[1])]
        along = left[:, far] @ left
        chosen = along >= np.quantile(along, 1 - PUREST)
        new = left[:, chosen].mean(1)
        if corners and np.linalg.norm(new) < least:
            break
        corners.append(pixels[:, chosen].mean(1))
        left = left - np.outer(new / (new @ new + 1e-300), new @ left)
    return np.transpose(corners)


def _refined(pixels: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """An extreme pixel is a poor likeness of its material; the mean of the purer half is a better one."""
    for _ in range(3):
        amounts = np.linalg.pinv(spectra) @ pixels
        labels, purity = amounts.argmax(0), amounts.max(0) / (np.abs(amounts).sum(0) + 1e-30)
        members = sorted((labels == label for label in np.unique(labels)), key=np.count_nonzero, reverse=True)
        spectra = np.transpose([pixels[:, own & (purity >= np.median(purity[own]))].mean(1) for own in members])
    return spectra
