"""Whom a model has learnt from, as hashes of voxels: they name nobody, and cannot be found by trying numbers."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fewseg.imaging.data.inspection import digest_of
from fewseg.settings import Settings

if TYPE_CHECKING:
    from fewseg.imaging.data.dataset import Case, Dataset


def _joined(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set().union(*groups)))


class Learnt(Settings):
    labelled: tuple[str, ...] = ()
    """The scans of the patients whose labels it was trained on."""
    unlabelled: tuple[str, ...] = ()
    """The other scans that it was trained on."""
    ground_truth: tuple[str, ...] = ()
    """Each scan with its true label, in training or scoring. A prediction that equals one is not the model's own."""

    def and_from(self, dataset: "Dataset", uses_unlabelled: bool) -> "Learnt":
        """With what a run on `dataset` adds."""
        patients = {case.patient for case in dataset.labelled}
        cases = *dataset.labelled, *dataset.unlabelled
        scored = *dataset.labelled, *dataset.validation, *dataset.test
        return self | Learnt(
            labelled=tuple(case.voxels for case in cases if case.patient in patients),
            unlabelled=tuple(case.voxels for case in dataset.unlabelled if uses_unlabelled),
            ground_truth=tuple(digest_of(case.voxels, case.label_voxels) for case in scored),
        )

    def __or__(self, other: "Learnt") -> "Learnt":
        return Learnt(**{name: _joined(own, getattr(other, name)) for name, own in self})

    @property
    def scans(self) -> set[str]:
        return {*self.labelled, *self.unlabelled}

    def is_truth(self, scan: str, labels: str) -> bool:
        return digest_of(scan, labels) in self.ground_truth


def pseudonyms(cases: Iterable["Case"]) -> dict[str, str]:
    """For each patient of `cases`, a name that follows from their scans' voxels, and so is the same in every run."""
    scans: dict[str, list[str]] = {}
    for case in cases:
        scans.setdefault(case.patient, []).append(case.voxels)
    return {patient: digest_of("patient", sorted(digests))[:16] for patient, digests in scans.items()}
