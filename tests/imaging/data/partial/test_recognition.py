"""Each label is taken for what it is, with no setting; where that cannot be told, the message names one."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fewseg
from fewseg import FewsegError
from fewseg.imaging.classes import IGNORE
from fewseg.imaging.data.dataset import open_dataset, read_case
from fewseg.imaging.data.partial.slices import Evidence, find_slices
from fewseg.imaging.data.settings import DataSettings
from fewseg.imaging.render.pictures import palette

SHAPE = 32, 40, 44
PLACES = np.indices(SHAPE)


def ball(centre, radius):
    return sum((axis - at) ** 2 for axis, at in zip(PLACES, centre, strict=True)) <= radius**2


def organs(shift=0):
    return (ball((15, 14 + shift, 14), 10) + 2 * ball((16, 28, 33 - shift), 7)).astype(np.uint8)


def planes(**drawn):
    seen = np.zeros(SHAPE, bool)
    for axis, indices in drawn.items():
        np.moveaxis(seen, "zyx".index(axis), 0)[indices] = True
    return seen


def strokes(unmarked, background, first=1, second=2):
    label = np.full(SHAPE, unmarked, np.uint8)
    label[13:18:2, 14, 6:22], label[14:19:2, 23:34, 33], label[10:21:5, 36, 2:40] = first, second, background
    return label


def segments(*names):
    header = {f"Segment{number}_Name": name for number, name in enumerate(names)}
    return header | {f"Segment{number}_LabelValue": number + 1 for number in range(len(names))}


@pytest.fixture
def data(tmp_path, put):
    """A manifest of labels, or of (label, segment names). Columns give a cell for some of the cases."""

    def make(labels, settings=None, shows=None, **columns):
        lines = [",".join(["image", "label", *columns])]
        for seed, (name, label) in enumerate(labels.items()):
            image = np.random.default_rng(seed).integers(0, 40, SHAPE, np.uint8)
            put(tmp_path / f"images/{name}.nii", image + 99 * (organs() if shows is None else shows), (1, 1, 1))
            array, *names = label if isinstance(label, tuple) else [label]
            file = f"labels/{name}{'.seg.nrrd' if names else '.nii'}"
            put(tmp_path / file, array.astype(np.uint8), (1, 1, 1), **segments(*names))
            lines.append(",".join([f"images/{name}.nii", file, *(cells.get(name, "") for cells in columns.values())]))
        (tmp_path / "manifest.csv").write_text("\n".join(lines))
        return open_dataset(tmp_path, DataSettings(**settings or {}))

    return make


def cases_of(dataset):
    assert dataset.problems == []
    return {case.name: case for part in dataset.parts().values() for case in part}


def read(dataset):
    return {name: read_case(case, dataset.classes)[1] for name, case in cases_of(dataset).items()}


@given(st.integers(0, 2), st.lists(st.integers(2, 6), min_size=3, max_size=3), st.integers(7, 9))
def test_slices_are_found_in_any_plane_and_at_any_gaps(axis, gaps, first):
    drawn = [index for index in np.cumsum([first, *gaps]).tolist() if index < 23]
    found = find_slices(ball((15, 15, 15), 10) & planes(**{"zyx"[axis]: drawn}), (1, 1, 1))
    assert (found.evidence, found.drawn[axis].tolist(), sum(map(len, found.drawn))) == (
        Evidence.SURE,
        drawn,
        len(drawn),
    )


def test_a_block_of_slices_through_paired_organs_is_not_taken_for_the_gap_between_them():
    pair = (ball((15, 20, 10), 8) | ball((15, 20, 32), 8)) & planes(z=slice(12, 19))
    assert [drawn.tolist() for drawn in find_slices(pair, (1, 1, 1)).drawn] == [list(range(12, 19)), [], []]


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 3, 5]))
def test_separate_lesions_are_not_slices_however_thick_those_are(seed, thickness):
    random = np.random.default_rng(seed)
    lesions = [ball(random.uniform(4, 28, 3), random.uniform(1, 5)) for _ in range(random.integers(1, 8))]
    assert find_slices(np.any(lesions, 0)[::thickness], (thickness, 1, 1)).evidence <= Evidence.FAINT


def test_lone_slices_that_hold_several_classes_are_asked_about_however_small_the_patches(data):
    label = np.zeros(SHAPE, np.uint8)
    label[4:24:8, 10:12, 10:12], label[4:24:8, 20:22, 20:22] = 1, 2
    assert "lie on very few slices" in data({"a": label}).problems[0]
    assert cases_of(data({"a": label}, {"sparse": True}))["a"].marking == "slices"
    assert cases_of(data({"a": label > 0}))["a"].marking == "whole"


def test_a_class_with_no_stroke_is_left_open_unless_it_is_said_to_be_absent(data):
    labels = {
        "both": (strokes(0, 3), "liver", "spleen", "Background"),
        "liver": (strokes(0, 2, second=0), "liver", "Background"),
        "listed": (strokes(0, 3, second=0), "liver", "spleen", "Background"),
        "clear": (strokes(0, 1, 0, 0), "Background"),
    }
    found = {name: case.undrawn for name, case in cases_of(data(labels)).items()}
    assert found == {"both": (), "liver": (2,), "listed": (), "clear": ()}
    assert cases_of(data(labels, {"undrawn": []}))["liver"].undrawn == ()


def test_every_kind_of_label_in_one_set(tmp_path, data):
    fifth, crossed = planes(z=[10, 15, 20]), planes(z=[12, 17], x=[14, 15, 33])
    dataset = data(
        {
            "whole": organs(),
            "fifth": organs() * fifth,
            "crossed": organs() * crossed,
            "filled": np.where(fifth, organs(), 9),
            "strokes": strokes(9, 0),
            "painted": (strokes(0, 3), "liver", "spleen", "Background"),
            "liver": organs() == 1,
        },
        undrawn={"liver": "spleen"},
    )
    found, expected = read(dataset), strokes(IGNORE, 0)
    assert dataset.classes.names == ("background", "liver", "spleen")
    for name, seen in {"whole": True, "fifth": fifth, "crossed": crossed, "filled": fifth}.items():
        assert np.array_equal(found[name], np.where(seen, organs(), IGNORE)), name
    assert np.array_equal(found["strokes"], expected) and np.array_equal(found["painted"], expected)
    assert "whole" in dataset.split()["validation"]

    report = fewseg.check(tmp_path)
    assert {name: tuple(about.values()) for name, about in report["labels"].items()} == {
        "whole": ("whole", None, []),
        "fifth": ("slices", None, []),
        "crossed": ("slices", None, []),
        "filled": ("slices", 9, []),
        "strokes": ("scribbles", 9, []),
        "painted": ("scribbles", 0, []),
        "liver": ("whole", None, [2]),
    }
    assert "Taken for scribbles, in which the value 0 is not labelled: 1 label (painted)." in report["notes"]
    sheet = np.asarray(Image.open(report["sheet"]))[80:]
    assert (sheet == palette(4)[3]).all(-1).sum() > 200  # the strokes on the background


def test_only_what_changes_a_label_changes_its_key(data):
    labels = {"a": organs(), "b": strokes(9, 0), "c": organs() * planes(z=[10, 15, 20])}
    keyed = {name: case.label_key != case.label_digest for name, case in cases_of(data(labels)).items()}
    assert keyed == {"a": False, "b": True, "c": True}
    stated = data(labels, {"not_labelled": 9, "sparse": False})
    assert all(case.label_key == case.label_digest for case in cases_of(stated).values())
    assert cases_of(stated)["b"].marking == "scribbles" and "data.sparse=false says whole" in stated.notes[0]


def test_a_saved_split_reads_its_labels_as_the_run_first_did(tmp_path, data):
    first = data({f"s{z}": organs() * planes(z=[z, z + 5]) for z in (9, 10, 11)} | {"w": organs()})
    assert open_dataset(tmp_path, split=first.split()).fingerprint == first.fingerprint


def test_a_lone_slice_is_asked_about_and_whole_labels_stay_whole_to_score_on(data):
    lone = ball((15, 14, 14), 3.5) & planes(z=15)
    labels, split = {"a": lone, "b": lone, "c": organs() == 1}, {"a": "train", "b": "train", "c": "val"}
    assert "a, b lie on very few slices" in (problem := data(labels, split=split).problems[0])
    assert "data.sparse=true" in problem
    for settings, marking in [({"sparse": True}, {}), ({}, {"a": "Slices"})]:
        found = read(data(labels, settings, split=split, marking=marking))
        assert np.array_equal(found["b"] != IGNORE, planes(z=15)) and IGNORE not in found["c"]
    assert not any(case.partial for case in cases_of(data(labels, {"sparse": False})).values())
    assert "Did you mean 'slices'" in data(labels, marking={"a": "slice"}).problems[0]


@pytest.mark.parametrize("unmarked", [0, 9])
def test_strokes_with_none_on_the_background_are_refused(data, unmarked):
    (problem,) = data({"a": strokes(unmarked, unmarked)}).problems
    assert "no stroke on the background" in problem
    (problem,) = data({"a": strokes(unmarked, unmarked)}, {"not_labelled": unmarked}).problems
    assert "No training label has a stroke on the background" in problem


def test_a_stroke_of_background_may_be_named_in_dataset_json(tmp_path, data):
    labels = {"a": strokes(0, 1, 2, 3)}
    assert "dataset.json" in data(labels).problems[0]
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"unlabelled": 0, "background": 1, "liver": 2}}))
    assert np.array_equal(read(data(labels))["a"], strokes(IGNORE, 0))


def test_the_value_of_a_painted_background_is_not_guessed_in_other_files(data):
    painted = strokes(0, 1, 2, 3), "background", "liver", "spleen"
    assert "b have no names" in " ".join(data({"a": painted, "b": organs()}, {"undrawn": []}).problems)


def test_thin_structures_are_whole(data):
    vessels = np.zeros(SHAPE, np.uint8)
    for z in range(8, 20):  # they rise slowly, so each lies in a slice as a stroke would
        vessels[z, 3 * z - 22, 2:42] = vessels[z, 3 * z - 22 : 3 * z - 19, 41 if z % 2 else 2] = 1
    wall = (ball((15, 20, 20), 13) & ~ball((15, 20, 20), 11)).astype(np.uint8)
    for label, shows in [(vessels, vessels), (wall, None)]:
        assert not cases_of(data({"a": label}, shows=shows))["a"].partial
    assert "look like scribbles" in data({"a": vessels}).problems[0]  # in an image that does not show them


def test_a_filling_value_that_is_a_class_elsewhere_is_asked_about(data):
    (problem,) = data({"a": strokes(2, 0, 1, 1), "b": organs()}).problems
    assert "The value 2 fills most of a" in problem and "data.not_labelled=2" in problem


def test_a_missing_segment_is_asked_about_and_an_empty_one_is_absent(data):
    liver = organs() == 1
    labels = {"a": (organs(), "liver", "lesion"), "b": (liver, "liver", "lesion"), "c": (liver, "liver")}

    def undrawn(settings=None, **columns):
        dataset = data(labels, {"validation": 0} | (settings or {}), **columns)
        return {name: case.undrawn for name, case in cases_of(dataset).items() if case.undrawn}

    (problem,) = data(labels, {"validation": 0}).problems
    assert "lesion in c." in problem and "data.undrawn=[]" in problem
    assert undrawn({"undrawn": []}) == undrawn(undrawn={}) == undrawn({"classes": ["liver"]}) == {}
    assert undrawn({"undrawn": ["Lesion"]}) == {"b": (2,), "c": (2,)}
    assert undrawn(undrawn={"c": "2"}) == {"c": (2,)}
    assert "its label holds it" in data(labels, {"validation": 0}, undrawn={"a": "lesion"}).problems[0]
    assert "Did you mean 'lesion'" in data(labels, {"validation": 0, "undrawn": ["lesoin"]}).problems[0]


def test_a_missing_organ_is_asked_about_and_a_missing_lesion_is_noted(data):
    liver = organs() == 1
    (problem,) = data({"a": organs(), "b": organs(1), "c": organs(2), "d": liver}).problems
    assert "class 2 in d." in problem and "data.undrawn='[2]'" in problem
    lesions = {name: liver + 2 * ball((16, 28, 33), radius) for name, radius in zip("abc", (2, 4, 7), strict=True)}
    dataset = data(lesions | {"d": liver})
    assert not cases_of(dataset)["d"].partial and "absent from the scan: class 2 in d" in dataset.notes[0]


@pytest.mark.parametrize("seed", range(3))
def test_whole_labels_are_held_out_first(data, seed):
    labels = {f"s{number}": strokes(9, 0) for number in range(4)}
    dataset = data(labels | {"w": organs()}, {"split_seed": seed})
    assert dataset.split()["validation"] == ["w"] and "partial" not in dataset.basis
    assert "only marked voxels count" in replace(dataset, validation=dataset.labelled).basis


def test_scores_on_partial_labels_stay_apart(tmp_path, data, put, capsys):
    labels = {"a": organs(), "b": strokes(9, 0), "c": organs() == 1}
    data(labels, undrawn={"c": "2"})
    for name in labels:
        put(tmp_path / f"found/{name}.nii", organs(2), (1, 1, 1))
    alone = fewseg.evaluate(tmp_path / "found/a.nii", tmp_path / "labels/a.nii")
    for truth, more in [(tmp_path, {}), (tmp_path / "labels", {"undrawn": [2]})]:
        scores = fewseg.evaluate(tmp_path / "found", truth, tolerance=2, **more)
        assert (scores["partial"], scores["mean"], scores["spurious"]) == (False, alone["mean"], 0)
        assert {case["case"]: case["undrawn"] for case in scores["cases"]} == {"a": [], "c": ["2"]}
        apart = scores["partly_labelled"]
        assert (apart["partial"], apart["mean"]["dice"], apart["mean"]["hd95"]) == (True, 1, None)
        assert scores["report"]["left_out"] == {"the truth is only partly labelled": ["b"]}
        assert scores["report"]["sets"][0]["classes"]["2"]["detection"]["false"] == 0
    assert "Taken for scribbles" in capsys.readouterr().err


def test_a_report_on_partial_labels_never_says_plain_dice(tmp_path, put):
    found, truth = put(tmp_path / "found.nii", organs(2)), put(tmp_path / "truth.nii", strokes(9, 0))
    (out := tmp_path / "out").mkdir()
    files = fewseg.evaluate(found, truth, against=put(tmp_path / "other.nii", organs(3)), out=out)["report"]["files"]
    assert all(Path(file).exists() and "bland" not in file for file in files)
    text = (out / "tables.md").read_text().replace("not a scan's Dice", "").replace("scan\\'s Dice", "")
    assert text.count("Dice") == text.count("Marked Dice") > 0 and "HD95" not in text
    assert ",dice," not in (out / "scores.csv").read_text() + (out / "summary.csv").read_text()


def test_evaluate_asks_what_check_would(tmp_path, data):
    data({"a": ball((15, 14, 14), 3.5) & planes(z=15)})
    assert fewseg.check(tmp_path)["labels"]["a"]["marking"] == "unclear"
    for truth in (tmp_path, tmp_path / "labels"):
        with pytest.raises(FewsegError, match="--no-sparse"):
            fewseg.evaluate(tmp_path / "labels", truth)
        assert fewseg.evaluate(tmp_path / "labels", truth, sparse=True)["partial"]


def test_real_scribbles_need_no_setting(shared):
    case = "patient099_frame01"
    scores = fewseg.evaluate(shared / f"acdc/data/{case}.h5", shared / f"acdc_scribbles/{case}.nii.gz")
    assert (scores["partial"], list(scores["classes"])) == (True, ["1", "2", "3"]) and scores["mean"]["dice"] > 0.9
