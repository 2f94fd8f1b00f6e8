"""A label value is a class only if it is neither the background nor the number of an object or a stroke."""

import json

import numpy as np
import pytest

import fewseg
from fewseg import FewsegError
from fewseg.imaging.classes import COLOUR, IGNORE
from fewseg.imaging.data.dataset import open_dataset, read_case
from fewseg.imaging.data.settings import DataSettings

SQUARE = np.pad(np.ones((8, 8), np.uint8), ((4, 20), (4, 20)))
OTHER = SQUARE[::-1, ::-1]
CYAN, PINK = (0, 215, 255), (255, 0, 204)


@pytest.fixture
def data(tmp_path, put):
    """A data set of the given masks, each under its name or its number."""

    def make(masks, **settings):
        for seed, (name, mask) in enumerate(masks.items() if isinstance(masks, dict) else enumerate(masks)):
            suffix = ".npy" if mask.ndim == 3 and mask.shape[-1] != 3 else ".png"
            put(tmp_path / f"masks/{name}{suffix}", mask)
            noise = np.random.default_rng(seed).integers(0, 255, mask.shape[: 3 if suffix == ".npy" else 2], np.uint8)
            put(tmp_path / f"images/{str(name).split('/')[0].split('_')[0]}{suffix}", noise)
        return open_dataset(tmp_path, DataSettings(**settings))

    return make


def painted(mask, *colours):
    return np.array(colours, np.uint8)[mask]


def learnt(dataset):
    assert dataset.problems == []
    return read_case(dataset.labelled[0], dataset.classes)[1].squeeze()


@pytest.mark.parametrize("colours", [(CYAN, PINK), ((255, 255, 255), PINK), (1, 2)])
def test_what_surrounds_all_else_in_place_of_zero_is_background(tmp_path, data, put, colours):
    assert np.array_equal(learnt(data([painted(SQUARE, *colours)])), SQUARE)
    for blank in (painted(0 * SQUARE, *colours), 0 * SQUARE):
        assert fewseg.evaluate(put(tmp_path / "found/0.png", blank), tmp_path / "masks")["mean"]["dice"] == 0


def test_a_slice_of_nothing_but_such_a_background_is_blank(data):
    indices = learnt(data([np.stack([SQUARE, 0 * SQUARE, SQUARE]) + 1], sparse=True))
    assert np.array_equal(indices, [SQUARE, np.full(SQUARE.shape, IGNORE), SQUARE])


def test_a_doubtful_background_is_refused_until_something_names_it(tmp_path, data):
    mask = (np.indices((32, 32))[0] < 10).astype(np.uint8)
    assert "background of the masks may be #00d7ff" in data([painted(mask, CYAN, PINK)]).problems[0]
    assert len(data([], classes=["#00d7ff", "#ff00cc"]).classes) == 3
    (tmp_path / "labelmap.txt").write_text("# label:color_rgb:parts:actions\nBackground:0,215,255::\nBone:255,0,204::")
    dataset = data([])
    assert (dataset.classes.values, dataset.classes.names) == ((0, COLOUR + 0xFF00CC), ("background", "Bone"))
    assert np.array_equal(learnt(dataset), mask)


def test_a_black_object_on_white_is_refused(data):
    assert "may be class 255, which surrounds all that is 0" in data([255 - 255 * SQUARE]).problems[0]


def test_a_tile_that_one_class_fills_has_no_background(data):
    assert data([SQUARE + 2 * OTHER, 1 + OTHER]).classes.values == (0, 1, 2)


def cells(spots, first=1):
    mask = np.zeros((96, 96), np.uint16)
    for number, spot in enumerate(spots, first):
        y, x = 12 * np.array(divmod(spot, 8))
        mask[y + 2 : y + 9, x + 2 : x + 9] = number
    return mask


@pytest.mark.parametrize("numbering", ["any", "by rows", "across cases", "few"])
def test_numbers_that_count_objects_are_refused_until_they_are_merged(tmp_path, data, numbering):
    counts = (4, 6, 5, 7) if numbering == "few" else (30, 24, 33, 28)
    spots = [np.random.default_rng(case).permutation(64)[:count] for case, count in enumerate(counts)]
    masks = [
        cells(sorted(some) if numbering == "by rows" else some, 1 + 40 * case * (numbering == "across cases"))
        for case, some in enumerate(spots)
    ]
    assert "count objects" in data(masks).problems[0]
    with pytest.raises(FewsegError, match="count objects"):
        fewseg.evaluate(tmp_path / "masks", tmp_path / "masks")
    merged = data(masks, classes=["*"])
    assert merged.classes.names == ("background", "object")
    assert np.array_equal(learnt(merged), masks[int(merged.labelled[0].name)] > 0)


def test_like_structures_that_keep_their_order_are_classes(data):
    spine = [cells(range(column, 8 * count, 8)) for column, count in ((2, 8), (5, 6), (3, 8), (0, 8))]
    dataset = data([*spine[:3], spine[3].T])
    assert (dataset.problems, len(dataset.classes)) == ([], 9)


STUDIO = "task-1-annotation-4-by-1-tag-bone-"


@pytest.mark.parametrize(
    "names",
    [(f"a/{STUDIO}0", f"a/{STUDIO}1"), ("a/bone", "a/bone (2)"), ("a/bone", "a/bone_1"), ("a_mask", "a_mask_1")],
)
def test_the_strokes_of_one_class_are_joined(data, names):
    second = np.roll(SQUARE, 5, 1)
    dataset = data(dict(zip(names, (255 * SQUARE, 255 * second), strict=True)))
    assert np.array_equal(learnt(dataset), SQUARE | second)
    assert dataset.classes.names[1:] == ("bone" if "/" in names[0] else "class 255",)


def test_names_that_differ_only_in_a_number_must_be_explained(tmp_path, data):
    assert "lesion_1, lesion_2 differ only in a number" in data({"a/lesion_1": SQUARE, "a/lesion_2": OTHER}).problems[0]
    merged = data([], classes=["lesion*"])
    assert (merged.classes.names[1:], learnt(merged).tolist()) == (("lesion",), (SQUARE | OTHER).tolist())
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"lesion_1": 1, "lesion_2": 2}}))
    assert np.array_equal(learnt(data([])), SQUARE + 2 * OTHER)


def test_numbered_ribs_are_classes(data):
    assert np.array_equal(learnt(data({"a/rib_left_1": SQUARE, "a/rib_left_2": OTHER})), SQUARE + 2 * OTHER)
