"""Scans that cannot be of one kind with others."""

from dataclasses import replace

import numpy as np
import pytest

from fewseg.imaging.data.dataset import DataSettings, open_dataset
from fewseg.imaging.data.profile import Profile
from fewseg.imaging.data.traits import traits_of
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.planning.plan import PlanSettings
from fewseg.imaging.planning.planner import make_plan

SHAPE, SPACING = (6, 40, 40), np.array([5.0, 1, 1])


def ct(seed=0):
    _, y, x = np.indices(SHAPE)
    radius = np.hypot(y - 20, x - 20)
    tissues = np.select([radius < 3, radius < 12, radius < 16], [700, 40, -90], -1000)
    return (tissues + np.random.default_rng(seed).normal(0, 12, SHAPE)).astype(np.int16)


def padded(image, value):
    return np.where(np.indices(SHAPE)[2] < 3, value, image)


def scan(*channels, spacing=SPACING):
    return Scan(np.stack(channels), Grid.plain(channels[0].shape, spacing))


def causes(trained_on, given):
    return " ".join(Profile.of([traits_of(trained_on)]).misfits(traits_of(given), "the others"))


MRI = np.abs(ct(2) + 1000) // 3
WRONG = {
    "plus 1024": (scan(ct(1) + 1024), "Hounsfield"),
    "plus 1024, padded": (scan(padded(ct(1), -2000) + 1024), "Hounsfield"),
    "minus 1024": (scan(ct(1) - 1024), "Hounsfield"),
    "0 to 1": (scan((ct(1).clip(-160, 240) + 160) / 400), "Hounsfield"),
    "windowed": (scan(ct(1).clip(-160, 240)), "Hounsfield"),
    "standardised": (scan(ct(1) / ct(1).std()), "Hounsfield"),
    "tenfold": (scan(ct(1) * 10), "units"),
    "MRI": (scan(MRI), "Hounsfield"),
    "blank": (scan(0 * MRI), "all 0"),
    "metres": (scan(ct(1), spacing=SPACING / 1000), "metres"),
    "centimetres": (scan(ct(1), spacing=SPACING / 10), "another unit"),
    "micrometres across slices": (scan(ct(1), spacing=(5000, 1, 1)), "another unit"),
}
FINE = {
    "deep padding": scan(padded(ct(1), -32768)),
    "air clipped": scan(ct(1).clip(-1000)),
    "metal": scan(np.where(ct(1) > 690, 3071, ct(1))),
    "cropped inside the body": scan(ct(1)[:, 10:30, 10:30]),
    "finer voxels": scan(ct(1).repeat(4, 1).repeat(4, 2), spacing=(5, 0.25, 0.25)),
    "no spacing": scan(ct(1), spacing=None),
}


@pytest.mark.parametrize("name", WRONG)
def test_what_cannot_be_ct_in_hu_and_mm_is_told(name):
    assert WRONG[name][1] in causes(scan(ct()), WRONG[name][0])


@pytest.mark.parametrize("name", FINE)
def test_ordinary_differences_pass(name):
    assert causes(scan(ct()), FINE[name]) == ""


def test_mri_may_have_any_gain_but_not_be_another_modality():
    assert causes(scan(MRI), scan(MRI * 1e4)) == causes(scan(MRI), scan(MRI / 1e4)) == ""
    assert "those of CT" in causes(scan(MRI), scan(ct()))
    assert "is ultrasound" in causes(replace(scan(MRI), modality="MR"), replace(scan(MRI), modality="US"))


def test_swapped_channels_are_told_with_their_order():
    first, second, third = MRI, 600 - MRI, MRI**2.0 / 600
    assert causes(scan(first, second), scan(2 * first + 9, 2 * second)) == ""
    assert "order 1, 0" in causes(scan(first, second), scan(second, first))
    assert "order 2, 0, 1" in causes(scan(first, second, third), scan(second, third, first))


def test_odd_scans_are_named_and_shape_no_plan(tmp_path, put):
    for number in range(4):
        put(tmp_path / f"images/c{number}.nii", ct(number), SPACING)
    put(tmp_path / "labels/c0.nii", (ct() > 500).astype(np.uint8), SPACING)
    clean = open_dataset(tmp_path)
    put(tmp_path / "images/raw.nii", ct(7) + 1024, SPACING)
    put(tmp_path / "images/metres.nii", ct(8), SPACING / 1000)
    mixed = open_dataset(tmp_path)
    assert (mixed.fingerprint, mixed.problems) == (clean.fingerprint, [])
    assert [note.split()[0] for note in mixed.notes] == ["metres", "raw"]

    put(tmp_path / "labels/raw.nii", (ct() > 500).astype(np.uint8), SPACING)
    mixed = open_dataset(tmp_path)
    assert mixed.problems[0].startswith("raw is unlike the rest")
    assert make_plan(mixed, PlanSettings()) == make_plan(clean, PlanSettings())
    kept = open_dataset(tmp_path, DataSettings(keep_odd=True))
    assert (len(kept.labelled), len(kept.unlabelled), kept.problems) == (2, 4, [])
