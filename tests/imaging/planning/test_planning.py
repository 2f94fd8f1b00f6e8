import math

import nibabel
import numpy as np
import pytest

from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import DataSettings, open_dataset
from fewseg.imaging.geometry import Grid
from fewseg.imaging.phantom import write_phantom
from fewseg.imaging.planning.plan import PlanSettings
from fewseg.imaging.planning.planner import make_plan


@pytest.fixture(scope="module", params=[(12, 64, 64), (32, 48, 48)], ids=["thick", "cubic"])
def pelvis(request, tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("plan") / "data", cases=3, shape=request.param)


def plan_of(path, classes=None, labelled=None, **settings):
    return make_plan(open_dataset(path, DataSettings(classes=classes, labelled=labelled)), PlanSettings(**settings))


def test_mirror_classes_turn_flips_off(pelvis):
    plan = plan_of(pelvis)
    assert (plan.sided, plan.flips, plan.turns) == ((2, 3), (), False)


def test_one_hip_alone_is_sided_too(pelvis):
    assert plan_of(pelvis, [2, 4]).sided == (1,)


def test_merged_hips_may_flip(pelvis):
    plan = plan_of(pelvis, {"hips": [2, 3]})
    assert plan.flips == ("x",)


def test_only_classes_of_one_piece_are_cleaned(pelvis):
    assert plan_of(pelvis, [4]).one_piece == (1,)
    assert plan_of(pelvis, [[1, 4]]).one_piece == ()


@pytest.mark.parametrize(
    ("corners", "side", "cleaned"),
    [([2, 12, 22], 6, ()), ([10, 12, 13], 6, (1,)), ([10], 6, ()), ([10], 16, (1,))],
    ids=["lesions", "organs", "one lesion", "one organ"],
)
def test_a_lone_lesion_in_each_case_is_not_taken_for_an_organ(tmp_path, put, corners, side, cleaned):
    for seed, corner in enumerate(corners):
        label = np.zeros((32, 32, 32), np.uint8)
        label[*[slice(corner, corner + side)] * 3] = 1
        put(tmp_path / f"labels/{seed}.nii", label)
        put(tmp_path / f"images/{seed}.nii", np.random.default_rng(seed).random(label.shape, np.float32))
    assert plan_of(tmp_path, labelled=len(corners)).one_piece == cleaned


def test_ct_gets_a_window_and_slices_follow_thickness(pelvis):
    plan = plan_of(pelvis)
    assert -300 < plan.windows[0][0] < 0 < 250 < plan.windows[0][1] < 1000
    assert plan.dims == (2 if nibabel.load(next((pelvis / "images").iterdir())).shape[2] == 12 else 3)
    assert plan_of(pelvis, window=(60, 500)).windows == ((-190, 310),)


def test_scans_are_coarsened_until_a_patch_sees_enough(pelvis):
    plan = plan_of(pelvis, patch_2d=16, patch_3d=16, context=0.8)
    assert math.prod(plan.patch) <= 16**plan.dims
    assert math.prod(plan.typical) == pytest.approx(20**plan.dims, rel=0.15)
    assert plan_of(pelvis, patch_2d=16, patch_3d=16, context=0).zoom == (1,) * plan.dims


def test_mistakes_are_named(pelvis):
    with pytest.raises(FewsegError, match=r"plan\.patch needs 2 numbers"):
        plan_of(pelvis, dims=2, patch=(8, 8, 8))
    with pytest.raises(FewsegError, match="spacing in mm"):
        plan_of(pelvis).prepared_shape(Grid.plain((100, 512, 512), np.full(3, 1000)))


@pytest.mark.parametrize(("name", "dims", "flips"), [("acdc", 2, ("y", "x")), ("hippocampus", 3, ("x",))])
def test_real_mri_has_no_window_and_no_sides(shared, name, dims, flips):
    plan = plan_of(shared / name, labelled=3)
    assert (plan.dims, plan.windows, plan.flips) == (dims, (None,), flips)


@pytest.mark.parametrize(
    ("classes", "sided"), [([2, 3], (1, 2)), ([2], (1,)), ([79], ())], ids=["kidneys", "one", "cord"]
)
def test_sides_in_a_real_ct(shared, tmp_path, classes, sided):
    for part, name in (("images", "example_ct_sm"), ("labels", "example_seg")):
        (tmp_path / part).mkdir()
        (tmp_path / part / "a.nii.gz").symlink_to(shared / "formats" / "totalsegmentator" / f"{name}.nii.gz")
    assert plan_of(tmp_path, classes).sided == sided
