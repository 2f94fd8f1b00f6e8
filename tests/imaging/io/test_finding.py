"""Label maps are never taken for scans."""

import pytest

from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.io.reading import find_scans


@pytest.mark.parametrize("target", ["..", "../..", "../labels", "."])
def test_a_link_among_the_images_brings_in_no_label_maps(tmp_path, put, volume, target):
    for folder, array in zip(("images", "labels"), volume(), strict=True):
        put(tmp_path / "data" / folder / "a.nii", array)
    (tmp_path / "data/images/loop").symlink_to(target)
    dataset = open_dataset(tmp_path / "data")
    assert (dataset.problems, dataset.label_files) == ([], (1, 0))
    assert [item.name for item in find_scans([tmp_path / "data"])] == ["a"]


@pytest.mark.parametrize(
    ("image", "label", "other"),
    [
        ("images/a.nii", "labels/a.nii", "images/b.nii"),
        ("imagesTr/a_0000.nii", "labelsTr/a.nii", "imagesTs/b_0000.nii"),
        ("a.nii", "a_seg.nii", "b.nii"),
        ("x/a.nii", "y/a.nii", "x/b.nii"),
    ],
)
def test_the_root_of_a_data_set_gives_its_images(tmp_path, put, volume, image, label, other):
    paths = [put(tmp_path / name, volume()[name == label]) for name in (image, other, label)]
    for name in {"x/a.nii": ["manifest"], "images/a.nii": ["few", "all"]}.get(image, ()):
        (tmp_path / f"{name}.csv").write_text(f"image,label\n{image},{label}\n{other},\n")
    assert [(item.name, *item.source.paths) for item in find_scans([tmp_path])] == [("a", paths[0]), ("b", paths[1])]
