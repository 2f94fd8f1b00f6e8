"""The settings of a spectral segmentation."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, TypedDict, get_args

from pydantic import BeforeValidator, Field, PositiveInt, field_validator

from fewseg.settings import Settings

Method = Literal["potts", "kmeans", "meanshift", "spectral", "ward", "hdbscan", "gmm", "birch", "bgmm", "ibgmm", "otsu"]
Reduction = Literal["pca", "ica", "nmf", "none"]
Energy = Literal["se", "de", "me"]
METHODS: tuple[str, ...] = get_args(Method)
REDUCTIONS: tuple[str, ...] = get_args(Reduction)
ENERGIES: tuple[str, ...] = get_args(Energy)
MAX_CLUSTERS = 32


def _listed(text: Any) -> Any:
    return text.strip("[]() ").replace(",", " ").replace("x", " ").split() if isinstance(text, str) else text


def _energies(text: Any) -> Any:
    """As people type them: with their unit, and between semicolons where the comma is the decimal mark."""
    if not isinstance(text, str):
        return text
    text = re.sub("(?i)kev", " ", text)
    return (
        [part.strip().replace(",", ".") for part in text.strip("[](); ").split(";")] if ";" in text else _listed(text)
    )


class Layout(Settings):
    """Where the bins are in a file, when the file does not make it plain."""

    variable: str | None = None
    """The array to read from a MAT, HDF5 or npz file that holds several."""
    bin_axis: int | Literal["first", "last", "none"] | None = Field(None, union_mode="left_to_right")
    """The axis of a stack along which the bins lie, counted from 0; "none" for a volume of one bin."""
    shape: Annotated[tuple[PositiveInt, ...], BeforeValidator(_listed), Field(min_length=2, max_length=3)] | None = None
    """The image's shape, when the file is a table of pixels by bins."""


class Preparation(Settings):
    """What is done to the bins before they are clustered."""

    energy: Energy = "me"
    """Sum all bins (se), sum the lower and the upper half (de), or keep each (me)."""
    crop: int = Field(0, ge=0)
    """Pixels at each edge to leave unclassified."""
    repair: bool = False
    """Replace dead and stuck pixels with the mean of their neighbours."""
    smooth: float | None = Field(None, ge=0, le=16)
    """Sigma of a Gaussian blur, in pixels. By default 0.5 for the paper's methods and 0 for potts."""
    no_data: float | None = None
    """A value that means "not measured"."""


class SpectralSettings(Preparation, Layout):
    """How to cluster. An unknown or invalid setting is an error.

    Example:
        >>> fewseg.spectral.SpectralSettings(method="bgmm", clusters=3).resolved().reduce
        'pca'
    """

    method: Method = "potts"
    """The clustering method."""
    reduce: Reduction | None = None
    """The dimension reduction. By default pca for the paper's methods and none for potts."""
    components: int = Field(2, ge=1)
    """Dimensions that the reduction keeps."""
    clusters: int | None = Field(None, ge=1, le=MAX_CLUSTERS)
    """The number of clusters. By default the method chooses."""
    most: int | None = Field(None, ge=2, le=MAX_CLUSTERS)
    """The most clusters that a method may choose. By default 2 for the paper's methods and 16 for potts."""
    geometry: Literal["auto", "projection", "ct"] = "auto"
    """In a projection, potts joins regions that differ only in thickness; in CT it keeps them apart."""
    edges: Annotated[tuple[Annotated[float, Field(ge=1, le=800)], ...], BeforeValidator(_energies)] | None = None
    """Bin edges in keV, one more than there are bins. With them, clusters are matched to materials."""
    ignore: int | None = None
    """A value of the truth mask that means "not labelled"."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seed of the random numbers."""

    @field_validator("method", "reduce", "energy", "geometry", mode="before")
    @classmethod
    def _any_spelling(cls, name: Any) -> Any:
        return name.lower().replace("-", "").replace("_", "").replace(" ", "") if isinstance(name, str) else name

    @field_validator("edges")
    @classmethod
    def _rising(cls, edges: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if edges is not None and (len(edges) < 2 or any(low >= high for low, high in pairwise(edges))):
            raise ValueError("give two or more rising energies in keV, such as 16,33,41,50,90,120")
        return edges

    def resolved(self) -> "SpectralSettings":
        """These settings with the method's own defaults filled in."""
        own = (0.0, "none", 16) if self.method == "potts" else (0.5, "pca", 2)
        pairs = zip(("smooth", "reduce", "most"), own, strict=True)
        return self.model_copy(update={key: value for key, value in pairs if getattr(self, key) is None})


class SharedKeywords(TypedDict, total=False):
    """The `SpectralSettings` that a comparison does not vary. None means the default."""

    variable: str | None
    bin_axis: int | Literal["first", "last", "none"] | None
    shape: Sequence[int] | str | None
    crop: int | None
    repair: bool | None
    smooth: float | None
    no_data: float | None
    components: int | None
    clusters: int | None
    most: int | None
    geometry: Literal["auto", "projection", "ct"] | None
    edges: Sequence[float] | str | None
    ignore: int | None
    seed: int | None


class SpectralKeywords(SharedKeywords, total=False):
    """Every one of the `SpectralSettings`."""

    method: str | None
    reduce: str | None
    energy: str | None
