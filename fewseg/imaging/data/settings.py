"""The `data.*` settings."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from fewseg.imaging.classes import Choice
from fewseg.settings import Settings


class DataSettings(Settings):
    labelled: int | None = Field(None, ge=1)
    """Train on the labels of this many patients, and never read the other training labels. Default: all."""
    validation: float | None = Field(None, ge=0)
    """Patients held out for validation, unless the data set lists them: a count, or a share below 1."""
    test: float | None = Field(None, ge=0)
    """Patients held out for testing, unless the data set lists them: a count, or a share below 1."""
    folds: int | None = Field(None, ge=2)
    """Cross-validate with this many folds, as `--folds` does. Nobody is then held out by default."""
    fold: int | None = Field(None, ge=1)
    """Train only this fold, counted from 1, with its patients as the test cases."""
    split_seed: int = 0
    """Decides who is held out, who is labelled first and who shares a fold; the training seed does not."""
    patient_pattern: str | None = None
    """A regular expression that finds the patient in a case's name, such as `^(\\d+)_`."""
    classes: Choice | None = None
    """The classes to learn, by value or name: `[1, 3]` picks two, and `{hips: [2, 3]}` merges and names.
    A `*` in a name stands for any text, so `["*"]` merges all."""
    not_labelled: int | None = None
    """The label value of voxels that nobody has judged. Default: one that fills the room between strokes or slices."""
    sparse: bool | None = None
    """`true`: slices with no label at all are not labelled. `false`: they are background, and thin labels are not
    scribbles. Default: each label's shape decides."""
    undrawn: list[int | str] | None = None
    """The classes, by value or name, that were not drawn wherever a label lacks them. Any other class that it lacks
    is absent from the scan, so `[]` says that every class was looked for."""
    channels: int | None = Field(None, ge=1)
    """Read the fourth axis of 4D images as this many channels."""

    keep_odd: bool = False
    """Also use scans that are unlike the rest in modality, units, order of channels or size, as in a mixed set."""

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.fold and self.fold > (self.folds or 0):
            raise ValueError(f"data.fold={self.fold} needs data.folds of {max(2, self.fold)} or more.")
        return self
