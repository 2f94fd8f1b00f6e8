"""A fitted model of any method: fitting it, labelling an image block by block, and its file."""

import json
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from fewseg.errors import FewsegError
from fewseg.files import require_paths
from fewseg.settings import validated
from fewseg.spectral import grid
from fewseg.spectral.baselines import classic
from fewseg.spectral.baselines.reduction import reduction
from fewseg.spectral.bins import Bins, Image
from fewseg.spectral.potts import fitting
from fewseg.spectral.sampling import Sample, sample
from fewseg.spectral.settings import Layout, SpectralSettings

FORMAT = 3  # 2 had no `variation`, and 1 no `shares` either
THREADS = 4  # each holds a block, of up to 100 MB
MAX_FILE_BYTES = 2**28


@dataclass(frozen=True)
class Model:
    """A fitted model, for the `model` of `run`. `save(path)` writes it, and `Model.load(path)` reads it."""

    settings: SpectralSettings
    bins: int
    counts: bool
    """Whether it was fitted to counts with an air scan."""
    core: fitting.Potts | classic.Classic

    @classmethod
    def fit(cls, image: Image, sample: Sample, settings: SpectralSettings, seeds: np.ndarray | None = None) -> "Model":
        core: fitting.Potts | classic.Classic
        if seeds is not None and (settings.method != "potts" or settings.clusters):
            raise FewsegError("Seeds set the clusters of the potts method. Leave out --method and --clusters.")
        if settings.method != "potts":
            core = classic.fit(sample, settings)
        else:
            matrix = None if settings.reduce == "none" else reduction(sample.pixels, settings)[1]
            core = (
                fitting.fit(image, sample, settings, matrix)
                if seeds is None
                else fitting.fit_seeded(image, sample, seeds, settings, matrix)
            )
        return cls(settings, len(image.bins.values), image.bins.air is not None, core)

    def check(self, bins: Bins) -> None:
        if len(bins.values) != self.bins:
            raise FewsegError(
                f"The model was fitted to {self.bins} bins and this image has {len(bins.values)}. Give the same bins."
            )
        if self.counts and bins.air is None and bins.values.dtype.kind != "f":
            raise FewsegError("The model was fitted to counts with an air scan. Give this image's air scan with --air.")

    def adapted(self, image: Image, sample: Sample) -> "Model":
        if isinstance(self.core, fitting.Potts):
            return replace(self, core=self.core.adapted(image, sample, self.settings))
        return self

    def label(self, image: Image) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's cluster and its probability, which takes half the room in a very large image."""
        labels = np.empty(image.shape, np.int16)
        confidence = np.empty(image.shape, np.float32 if labels.size <= 2**24 else np.float16)

        def fill(window: grid.Window) -> None:
            labels[window], confidence[window] = self.core.label(image, window)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, THREADS)) as threads:
            list(threads.map(fill, grid.blocks(image.shape)))
        return labels, confidence

    def save(self, path: str | Path) -> None:
        """An npz file of plain arrays, one of which is JSON text."""
        settings = self.settings.model_dump(mode="json", exclude={*Layout.model_fields, "ignore"})
        about = {"format": FORMAT, "settings": settings, "bins": self.bins, "counts": self.counts}
        stored = (part.name for part in fields(self.core) if part.metadata.get("stored", True))
        arrays = {name: value for name in stored if (value := getattr(self.core, name)) is not None}
        with Path(path).open("wb") as file:
            np.savez(file, about=json.dumps(about), **arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Model":
        """From `model.npz`, or the folder that holds it."""
        require_paths(path=path)
        path = Path(path).expanduser()
        path = path / "model.npz" if path.is_dir() else path
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                    raise ValueError("it is too large to be one")
            with np.load(path) as file:
                arrays = dict(file)
            about = json.loads(str(arrays.pop("about")))
            if about["format"] not in range(1, FORMAT + 1):
                raise FewsegError(
                    f"{path} has format {about['format']}, and this fewseg reads up to {FORMAT}. Upgrade fewseg."
                )
            settings = validated(SpectralSettings, about["settings"])
            core = (fitting.Potts if settings.method == "potts" else classic.Classic)(**arrays)
            model = cls(settings, int(about["bins"]), bool(about["counts"]), core)
            # Arrays that do not fit each other fail here, with the file's name, rather than on the user's image.
            probe = Image(Bins(np.ones((model.bins, *[4] * _ndim(core)))), settings.model_copy(update={"crop": 0}))
            model.adapted(probe, sample(probe)).label(probe)
        except FewsegError:
            raise
        except Exception as error:  # zip, zlib, JSON and numpy each have their own
            raise FewsegError(
                f"Cannot read the model {path}: {error}. Give the model.npz that `fewseg spectral segment` wrote."
            ) from None
        return model


def _ndim(core: fitting.Potts | classic.Classic) -> int:
    """A quadratic has nine terms in a volume."""
    return 3 if isinstance(core, fitting.Potts) and core.drift is not None and core.drift.shape[1] == 9 else 2
