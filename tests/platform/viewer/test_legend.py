import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewseg import FewsegError
from fewseg.platform.viewer.legend import LabelParams, Legend

ORGANS = {2: "liver", 5: "spleen", 7: "left kidney"}
LEFT_OUT = ["background", "foreground_scribbles", "background_scribbles"]


@given(st.permutations([*ORGANS.values(), *LEFT_OUT, "Segment_7"]), st.sets(st.sampled_from(sorted(ORGANS.values()))))
def test_each_segment_of_the_extension_gets_its_class_in_any_order(listed, painted):
    exported = [name for name in listed if name not in LEFT_OUT]
    info = [{"name": name.upper(), "idx": listed.index(name) + 1} for name in exported]
    voxels = {name: exported.index(name) + 1 for name in painted}
    sent = LabelParams(label_info=info, model="").names(voxels.values())
    values, names = Legend(ORGANS, stated=True).translate(sent, voxels.values())
    assert {ORGANS[values[value]]: value for value in voxels.values()} == voxels
    assert names == ORGANS


@pytest.mark.parametrize("drawn", [{2}, {1, 2}])
def test_a_program_is_taken_at_its_idx(drawn):
    info = [{"name": "background", "idx": 0}, {"name": "spleen", "idx": 2}, {"name": "liver", "idx": 1}]
    assert LabelParams(label_info=info).names(drawn) == {1: "liver", 2: "spleen"}


def test_classes_that_nobody_stated_grow_with_the_labels():
    values, names = Legend({1: "liver"}).translate({1: "tumour", 2: "Liver"}, {1, 2})
    assert (values, names) == ({1: 2, 2: 1}, {1: "liver", 2: "tumour"})


@pytest.mark.parametrize(
    ("legend", "sent", "drawn", "message"),
    [
        (Legend(ORGANS, stated=True), {1: "livr"}, {1}, "'livr' is none of the classes: liver, spleen, left kidney"),
        (Legend(ORGANS, stated=True), {}, {1}, "value 1, unless data.not_labelled .* none of the classes"),
        (Legend({}, frozenset({1})), {1: "liver"}, {1}, "none of the classes: class 1.*--classes"),
        (Legend(ORGANS), {1: "liver"}, {1, 2}, "holds the value 2, and names no such segment"),
    ],
)
def test_what_could_be_the_wrong_class_is_refused(legend, sent, drawn, message):
    with pytest.raises(FewsegError, match=message):
        legend.translate(sent, drawn)


def test_an_empty_segment_is_kept_unless_slicer_added_it():
    sent = {1: "Segment_1", 2: "liver", 3: "Segment_2", 4: "Background"}
    assert Legend({1: "Segment_1"}).translate(sent, ())[1] == {1: "Segment_1", 2: "liver"}


def test_stand_in_names_are_not_stored():
    assert Legend({}, frozenset({255})).translate({1: "class 255"}, {1}) == ({1: 255}, {})


def test_the_value_for_not_labelled_passes_and_is_given_to_no_class():
    legend = Legend({}, reserved=frozenset({1}))
    assert legend.translate({2: "liver"}, {1, 2}) == ({1: 1, 2: 2}, {2: "liver"})
    assert legend.translate({1: "liver"}, {1}) == ({1: 2}, {2: "liver"})
