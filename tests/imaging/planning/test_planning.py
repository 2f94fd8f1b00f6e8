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
    fat, muscle, marrow, cortex = np.interp(
        [-100, 50, 400, 1200], plan.windows[0], np.linspace(0, 1, len(plan.windows[0]))
    )
    assert muscle - fat > 0.2 and cortex - marrow > 0.08
    assert plan.dims == (2 if nibabel.load(next((pelvis / "images").iterdir())).shape[2] == 12 else 3)
    assert plan_of(pelvis, window=(60, 500)).windows == ((-190, 310),)


def test_scans_are_coarsened_until_a_patch_sees_enough(pelvis):
    plan = plan_of(pelvis, patch_2d=16, patch_3d=16, context=0.8)
    assert math.prod(plan.patch) <= 16**plan.dims
    assert math.prod(plan.typical) == pytest.approx(20**plan.dims, rel=0.15)
    assert plan_of(pelvis, patch_2d=16, patch_3d=16, context=0).zoom == (1,) * plan.dims


def ct_with(put, folder, change):
    image, label = np.full((20, 32, 32), -1000, np.int16), np.zeros((20, 32, 32), np.uint8)
    image[:, 6:26, 6:26], label[5:15, 10:20, 10:20] = 40, 1
    image[label > 0] = 700
    change(image)
    put(folder / "images/a.nii", image)
    put(folder / "labels/a.nii", label)
    return plan_of(folder).windows


@pytest.mark.parametrize(
    ("where", "value"), [(np.s_[6:9, 11:14, 11:14], 9000), *((np.s_[:, :4], pad) for pad in (-2000, -8192, -32768))]
)
def test_neither_metal_nor_padding_changes_the_window(tmp_path, put, where, value):
    plain = ct_with(put, tmp_path / "plain", lambda image: None)
    assert plain[0] and ct_with(put, tmp_path / "odd", lambda image: image.__setitem__(where, value)) == plain


@pytest.mark.parametrize(("side", "coarsened"), [(3, False), (100, True)])
def test_pictures_are_coarsened_only_as_far_as_their_labels_survive(tmp_path, put, side, coarsened):
    rng = np.random.default_rng(0)
    for case in range(2):
        label = np.zeros((1, 400, 400), np.uint8)
        for y, x in rng.integers(0, 300, (200 // side, 2)):
            label[0, y : y + side, x : x + side] = 1
        put(tmp_path / f"labels/{case}.npy", label[0])
        put(tmp_path / f"images/{case}.npy", label[0] + rng.random((400, 400)))
    plan = plan_of(tmp_path, labelled=2, patch_2d=96, context=1, label_loss=0.025, tolerance=0.25)
    assert plan.survival > 0.9
    prepared = plan.prepared_shape(Grid((1, 400, 400)))[1:]
    assert max(prepared) < 130 if coarsened else prepared == (400, 400)


def test_a_spacing_near_the_plans_is_not_resampled(pelvis):
    plan = plan_of(pelvis, context=0, tolerance=0.25)
    near, far = (Grid.plain((40, 40, 40), (*[9] * (3 - plan.dims), *np.multiply(plan.spacing, x))) for x in (1.2, 1.5))
    assert (plan.prepared_shape(near)[-1], plan.prepared_shape(far)[-1]) == (40, 60)


@pytest.mark.parametrize(("turned", "flips"), [(False, ("x",)), (True, ("y", "x"))])
def test_unlabelled_pictures_show_whether_all_stand_one_way_up(tmp_path, put, turned, flips):
    rng, label = np.random.default_rng(0), np.zeros((32, 32), np.uint8)
    label[12:20, 12:20] = 1
    put(tmp_path / "labels/0.npy", label)
    for case in range(12):
        image = np.linspace(1, 0, 32)[:, None] + rng.random((32, 32)) - 0.5 * label
        put(tmp_path / f"images/{case}.npy", np.rot90(image, case * turned))
    plan = plan_of(tmp_path)
    assert (plan.flips, plan.turns) == (flips, turned)


def test_partial_labels_of_one_patient_show_no_shape(tmp_path, put):
    label = np.full((32, 32, 32), 9, np.uint8)
    label[16], label[16, 4:28, 4:28] = 0, 1
    put(tmp_path / "labels/a.nii", label)
    put(tmp_path / "images/a.nii", np.random.default_rng(0).random(label.shape, np.float32))
    assert make_plan(open_dataset(tmp_path, DataSettings(not_labelled=9)), PlanSettings()).one_piece == ()


def test_mistakes_are_named(pelvis):
    with pytest.raises(FewsegError, match=r"plan\.patch needs 2 numbers"):
        plan_of(pelvis, dims=2, patch=(8, 8, 8))
    with pytest.raises(FewsegError, match="spacing in mm"):
        plan_of(pelvis).prepared_shape(Grid.plain((100, 512, 512), np.full(3, 1000)))


@pytest.mark.parametrize(
    ("name", "dims", "flips"),
    [
        ("acdc", 2, ("y", "x")),
        ("hippocampus", 3, ("x",)),
        ("prostate/labelled-4.csv", 3, ("x",)),
        ("breast/labelled-10.csv", 2, ("x",)),
    ],
)
def test_real_mri_and_ultrasound_have_no_window_and_no_sides(shared, name, dims, flips):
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
