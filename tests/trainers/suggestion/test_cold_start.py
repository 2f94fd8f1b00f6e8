import json
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from typer.testing import CliRunner

import fewseg
from fewseg.cli import app
from fewseg.errors import FewsegError
from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.geometry import Grid, Scan
from fewseg.imaging.io.reading import read_scan
from fewseg.trainers.suggestion.cold_start import choose, rank_unlabelled
from fewseg.trainers.suggestion.likeness import Likeness
from fewseg.trainers.suggestion.slices import slices_to_draw, spread


def save(path, array, spacing=(2, 2, 5)):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array.astype(np.float32), np.diag([*spacing, 1])), path)


def ball(centre, seed):
    """A noisy (i, j, k) volume with a bright ball at `centre` along i."""
    i, j, k = np.indices((24, 24, 10))
    inside = (i - centre) ** 2 + (j - 12) ** 2 + (2 * k - 9) ** 2 < 50
    return 500 + 300 * ndimage.gaussian_filter(inside * 1.0, 1) + np.random.default_rng(seed).normal(0, 8, i.shape)


@pytest.fixture
def data(tmp_path):
    """Six scans of one look, four of another, and no label."""
    for seed, name in enumerate([*(f"left{n}" for n in range(6)), *(f"right{n}" for n in range(4))]):
        save(tmp_path / "data/images" / f"{name}.nii", ball(7 if "left" in name else 16, seed))
    return tmp_path / "data"


def label(data, name):
    save(data / "labels" / f"{name}.nii", nibabel.load(data / "images" / f"{name}.nii").get_fdata() > 650)


def names(rows):
    return [row["name"] for row in rows]


def chosen(places, known=0, patients=None):
    patients = patients or list(map(str, range(len(places))))
    looks = [dict.fromkeys(("anatomy", "contrast", "texture", "field of view", "voxel size"), (x,)) for x in places]
    return list(choose(Likeness.of(looks, patients), patients, known))


def test_a_scan_of_each_group_comes_first_and_a_freak_waits():
    first, second, *rest = chosen([0, 0.1, 0.2, 0.3, 0.4, 5, 5.1, 5.2, 30])
    assert first < 5 <= second and 8 in rest[1:]


def test_a_group_that_has_a_labelled_scan_waits():
    assert chosen([0.2, 0, 0.1, 0.3, 0.4, 5, 5.1, 5.2], known=1)[0] >= 5


@given(st.lists(st.tuples(st.floats(-5, 5), st.sampled_from("abcd")), min_size=1, max_size=9))
def test_every_scan_is_chosen_once_and_every_patient_before_any_again(scans):
    places, patients = map(list, zip(*scans, strict=True))
    order = chosen(places, patients=patients)
    assert sorted(order) == list(range(len(scans)))
    assert {patients[index] for index in order[: len(set(patients))]} == set(patients)


def test_a_folder_with_no_labels_gives_a_scan_of_each_look(data):
    before = sorted(data.rglob("*"))
    run = CliRunner().invoke(app, ["suggest", str(data), "--count", "2", "--json"])
    result = json.loads(run.stdout)
    assert [name[:-1] for name in names(result["cases"])] == ["left", "right"]
    assert (result["candidates"], result["intruders"], run.stderr) == (10, [], "")
    assert result == fewseg.suggest(data, 2) == fewseg.suggest(data=data / "images", count=2)
    assert [case.name for case in rank_unlabelled(open_dataset(data))][:2] == names(result["cases"])
    assert sorted(data.rglob("*")) == before
    numbers = " ".join(str(index + 1) for index in result["cases"][0]["slices"])
    assert f"axial k: {numbers}" in CliRunner().invoke(app, ["suggest", str(data), "--count", "1"]).stdout


def test_it_goes_on_from_the_labels_that_there_are(data):
    first, *rest = names(fewseg.suggest(data, count=4)["cases"])
    label(data, first)
    assert names(fewseg.suggest(data, count=3)["cases"]) == rest


def test_no_scan_of_a_held_out_patient_is_suggested(data, capsys):
    label(data, "left0")
    rows = ["images/left0.nii,labels/left0.nii,a,val", "images/left1.nii,,a,", "images/left2.nii,,b,test"]
    rows += [f"images/right{n}.nii,,{n},train" for n in range(4)]
    (data / "cases.csv").write_text("\n".join(["image,label,patient,split", *rows]))
    result = fewseg.suggest(data / "cases.csv", count=4)
    assert result["candidates"] == 4 and all(name.startswith("right") for name in names(result["cases"]))
    assert not capsys.readouterr().err


def add_intruders(images):
    rng = np.random.default_rng(0)
    for name in ("noise0", "noise1"):
        save(images / f"{name}.nii", rng.gamma(1, 100, (40, 40, 40)), (0.7, 0.7, 0.7))
    save(images / "metres.nii", ball(7, 20), (0.002, 0.002, 0.005))
    save(images / "blank.nii", np.zeros((24, 24, 10)))
    Image.fromarray(rng.integers(255, size=(30, 30, 3), dtype=np.uint8)).save(images / "photo.png")


def test_intruders_are_reported_and_not_suggested(data):
    add_intruders(data / "images")
    result = fewseg.suggest(data, count=10)
    causes = {row["name"]: row["cause"] for row in result["intruders"]}
    assert causes.keys() == {"noise0", "noise1", "metres", "blank", "photo"}
    assert "looks unlike" in causes["noise0"] and "another unit" in causes["metres"] and "3 channels" in causes["photo"]
    assert not causes.keys() & names(result["cases"])
    assert not causes.keys() & {case.name for case in rank_unlabelled(open_dataset(data))}
    assert "noise1 is not suggested" in CliRunner().invoke(app, ["suggest", str(data), "--count", "1"]).stderr
    with pytest.raises(FewsegError, match=r"10 unlabelled training scans.*Left out: blank, "):
        fewseg.suggest(data, count=11)
    assert names(fewseg.suggest(data, count=1, settings={"data.keep_odd": True})["intruders"]) == ["photo"]


def test_a_labelled_scan_vouches_for_its_kind(data):
    add_intruders(data / "images")
    save(data / "labels/noise0.nii", np.indices((40, 40, 40))[0] > 20, (0.7, 0.7, 0.7))
    assert "noise1" not in names(fewseg.suggest(data, count=1)["intruders"])


def test_scans_of_other_real_sets_are_reported_and_members_are_not(shared, tmp_path):
    shutil.copytree(shared / "prostate/images", tmp_path / "images", copy_function=shutil.copyfile)
    others = [
        min((shared / folder).iterdir()) for folder in ("headneck/images", "hippocampus/imagesTr", "breast/images")
    ]
    for path in others:
        shutil.copyfile(path, tmp_path / "images" / path.name)
    assert set(names(fewseg.suggest(tmp_path, count=4)["intruders"])) == {path.name.split(".")[0] for path in others}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 11}, "10 unlabelled training scans"),
        ({}, "and a count"),
        ({"count": 1, "out": "drafts"}, "no model is given"),
        ({"count": 1, "slices": 0}, "one or more"),
        ({"count": 1, "settings": {"keep_odd": True}}, r"only data\.\* settings"),
        ({"count": 1, "settings": {"data.keep_od": True}}, "keep_odd"),
    ],
)
def test_mistakes_get_a_message(data, arguments, message):
    with pytest.raises(FewsegError, match=message):
        fewseg.suggest(data, **arguments)


def test_a_folder_with_no_scans_gets_a_message(tmp_path):
    with pytest.raises(FewsegError, match="not a data set"):
        fewseg.suggest(tmp_path, count=1)


def test_no_torch_is_loaded(data):
    code = f"import sys, fewseg; fewseg.suggest({str(data)!r}, 1); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3), st.sampled_from(range(3)))
def test_slices_are_numbered_and_placed_as_the_file_has_them(tmp_path_factory, order, signs, thick):
    """Only slices 12 to 17 across the file's thick axis show anything. nibabel is the judge of where they lie."""
    array, affine = np.zeros((20, 20, 20), np.float32), np.eye(4)
    np.moveaxis(array, thick, 0)[12:18] = np.random.default_rng(0).random((6, 20, 20))
    affine[:3] = np.column_stack([np.eye(3)[:, order] * signs * np.where(np.arange(3) == thick, 4, 1), [5, -30, 70]])
    nibabel.save(nibabel.Nifti1Image(array, affine), path := tmp_path_factory.mktemp("slices") / "scan.nii")
    found = slices_to_draw(read_scan(path))
    assert (found["axis"], found["plane"]) == ("ijk"[thick], ("sagittal", "coronal", "axial")[order[thick]])
    assert len(found["slices"]) == 3 and set(found["slices"]) < set(range(12, 18))
    places = nibabel.affines.apply_affine(affine, np.outer(found["slices"], np.eye(3)[thick]))
    assert found["positions"] == pytest.approx(places[:, order[thick]])


def test_slices_follow_a_models_doubts_and_pictures_have_none():
    scan, doubts = Scan(np.random.default_rng(0).random((1, 30, 8, 8)), Grid((30, 8, 8))), np.full((30, 8, 8), 0.1)
    doubts[20:24, 3] = 0.9
    assert slices_to_draw(scan, 9, doubts) == {"slices": [20, 21, 22, 23], "axis": "k", "plane": None, "positions": []}
    assert not slices_to_draw(Scan(scan.array[:, :1], Grid((1, 8, 8))))["slices"]


def test_slices_lie_closer_where_the_weight_is():
    assert spread(np.ones(15), 3) == [2, 7, 12]
    assert spread(np.array([1.0] * 9 + [3] * 6), 3) == [4, 10, 13]
