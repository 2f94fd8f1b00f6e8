"""A server in this process, and MONAI Label's own client for it."""

import os
import shutil
from contextlib import contextmanager

import pytest
import SimpleITK as sitk

from benchmarks import monai_label
from fewseg.imaging.phantom import NAMES, write_phantom
from fewseg.platform.viewer.server import serving


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Phantoms with all their labels, which stand in for what a person draws."""
    return write_phantom(tmp_path_factory.mktemp("drawn") / "phantoms", cases=6, shape=(6, 32, 32))


@pytest.fixture(scope="session")
def segments(drawn):
    def of(name):
        values = sitk.GetArrayFromImage(sitk.ReadImage(drawn / "labels" / f"{name}.nii.gz"))
        return {NAMES[value]: values == value for value in range(1, len(NAMES))}

    return of


@pytest.fixture
def data(drawn, tmp_path):
    """Their scans, with no label and no description."""
    return shutil.copytree(drawn / "images", tmp_path / "data" / "images").parent


@pytest.fixture
def served(tmp_path):
    if not monai_label.CLIENT.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs MONAI Label's client, which `make install` adds")
    (tmp_path / "viewer").mkdir()

    @contextmanager
    def start(data, **options):
        with serving(data, port=0, **options) as server:
            yield monai_label.Slicer(server["address"], tmp_path / "viewer")

    return start
