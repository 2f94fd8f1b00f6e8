"""The weights of linear resampling, which the planner and the trainer must agree on."""

import numpy as np


def tent_weights(old: int, new: int) -> np.ndarray:
    """The (new, old) matrix that resamples one axis over the same extent, and smooths where it shrinks."""
    scale = old / new
    centres = (np.arange(new) + 0.5) * scale - 0.5
    tent = (1 - np.abs(np.arange(old) - centres[:, None]) / max(scale, 1)).clip(0)
    return (tent / tent.sum(1, keepdims=True)).astype(np.float32)
