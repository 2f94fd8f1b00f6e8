"""Estimates and flags, with a network whose sureness follows from the image."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from fewseg.imaging.classes import ClassTable
from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers.inference.calibration import Calibration
from fewseg.trainers.inference.estimate import estimate
from fewseg.trainers.inference.finishing import with_references
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.references import References
from fewseg.trainers.networks.unet import UNetOptions
from tests.trainers.data.test_sampling import plan_for
from tests.trainers.inference.test_inference import CLASSES, RUNTIME, Threshold
from tests.trainers.jobs import tiny_spec, train


class Brightness(torch.nn.Module):
    def forward(self, images):
        return torch.cat([0 * images, 16 * (images - 0.5)], dim=1)


PLAN = plan_for((16, 16, 16), windows=((0, 1),), one_piece=(1,), spacing=(1, 1, 1))
BARE = Model(Brightness(), UNetOptions(), PLAN, ClassTable(values=(0, 4), names=("-", "liver")), runtime=RUNTIME)


def scan(side=8, value=0.8, shape=(16, 16, 16), ground=0.1, mm=(1, 1, 1)):
    image = np.full(shape, ground, np.float32)
    image[2 : 2 + side, 2 : 2 + side, 2 : 2 + side] = value
    return Scan(image[None], Grid.plain(shape, mm))


def estimated(model, scan):
    return estimate(model, model.segment(scan), scan.grid)


@pytest.fixture(scope="module")
def model():
    scans = [scan(side, value) for side in (7, 8, 9) for value in (0.75, 0.8, 0.85)]
    studies = [BARE.segment(one).study for one in scans]
    return replace(BARE, references=References.of(studies, [one.grid for one in scans], PLAN, [1]))


def test_a_usual_scan_has_no_flag_and_doubt_lowers_the_estimate(model):
    sure, unsure, lost = (estimated(model, scan(value=value)) for value in (0.8, 0.7, 0.52))
    assert 1 > sure.dice > unsure.dice > 0.6 > lost.dice > 0
    assert (sure.classes, sure.flags, unsure.flags) == ([sure.dice], [], [])
    assert lost.flags == [f"The estimated Dice is low for liver ({lost.dice:.2f})."]


def test_calibration_is_applied(model):
    harsh = replace(model, calibration=Calibration(powers=(2,)))
    assert estimated(harsh, scan(value=0.7)).dice == pytest.approx(
        estimated(model, scan(value=0.7)).dice ** 2, abs=1e-3
    )


def test_an_unusual_size_is_flagged_and_lowers_the_estimate(model):
    small = estimated(model, scan(4))
    assert "The size of liver is unusual: 12% of that in a typical training scan." in small.flags
    assert small.dice < estimated(model, scan()).dice - 0.05


def test_sizes_are_in_ml_whatever_the_voxels_and_the_field_of_view(model):
    assert estimated(model, scan(16, shape=(32, 32, 44), mm=(0.5, 0.5, 0.5))).flags == []
    assert not any("size" in flag for flag in estimated(model, scan(mm=None)).flags)


@pytest.mark.parametrize(("other", "aspect"), [({"shape": (48, 16, 16)}, "field of view"), ({"ground": 0.4}, "bright")])
def test_another_kind_of_scan_is_flagged_though_the_model_is_sure(model, other, aspect):
    assert f"unlike the training scans ({aspect}" in estimated(model, scan(**other)).flags[0]


@pytest.mark.parametrize(("presence", "unlike"), [((1, 1), True), ((1, 0), False)])
def test_a_scan_that_lacks_most_classes_is_taken_for_another_body_part(presence, unlike):
    two = replace(BARE, network=Threshold(), classes=CLASSES, references=References(presence=presence))
    assert ("(anatomy)" in estimated(two, scan(0)).flags[0]) == unlike


def test_a_missing_class_counts_as_far_as_it_is_expected():
    always, seldom = (estimated(replace(BARE, references=References(presence=(p,))), scan(0)) for p in (1, 0.3))
    assert (always.dice, always.classes) == (0, [0])
    assert always.flags == ["Nothing was found of liver, which nearly every labelled scan has."]
    assert (seldom.dice > 0.9, seldom.classes, seldom.flags) == (True, [None], [])


@pytest.mark.parametrize(
    ("side", "value", "flagged"), [(1, 0.8, False), (2, 0.8, True), (2, 0.55, False), (5, 0.55, True)]
)
def test_a_removed_piece_is_flagged_if_it_may_be_real_or_is_large(side, value, flagged):
    image = scan(7)
    image.array[0, 10 : 10 + side, 10 : 10 + side, 10 : 10 + side] = value
    result = BARE.segment(image)
    assert [piece.voxels for piece in result.removed] == [side**3]
    assert any("Cleaning removed" in flag for flag in estimate(BARE, result, image.grid).flags) == flagged


def test_a_model_of_format_1_gets_an_estimate():
    old = Model.load(Path(__file__).parents[1] / "stored/format-1/model")
    found = estimated(old, scan())
    assert 0 <= found.dice <= 1 and len(found.classes) == len(old.classes) - 1


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("estimate") / "data", cases=8, shape=(8, 32, 32))


@pytest.mark.parametrize("held_out", [2, 0])
def test_training_calibrates_on_held_out_validation_cases_alone(data, tmp_path, held_out):
    spec = tiny_spec(data, "supervised", steps=60, data__validation=held_out, data__test=2)
    outcome = train(spec, tmp_path)[0]
    saved = Model.load(tmp_path / "model")
    rows = [(case["patient"], row) for case in outcome["validation"]["cases"] for row in case["classes"].values()]
    found = [(patient, round(row["dice"], 4)) for patient, row in rows if row["dice"] is not None and not row["missed"]]
    assert found and [(pair.patient, pair.dice) for pair in saved.calibration.pairs] == found * bool(held_out)
    assert saved.references == with_references(saved, open_dataset(data, spec.data)).references != References()


def test_a_training_scan_that_has_gone_costs_only_the_references(data, tmp_path, capsys):
    dataset = open_dataset(shutil.copytree(data, tmp_path / "data"))
    shutil.rmtree(tmp_path / "data")
    assert with_references(BARE, dataset) is BARE
    assert "will not flag unusual scans" in capsys.readouterr().err
