import csv
import json
import shlex
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from typer.testing import CliRunner

from fewseg import FewsegError, spectral
from fewseg.cli import app
from fewseg.spectral import SpectralSettings


def invoke(*words):
    return json.loads(CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False).stdout)


@pytest.fixture
def files(tmp_path, painted, disk, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("bins.npy", painted(disk))
    np.save("mask.npy", disk)


def test_counts_and_air_scans_to_a_folder_of_results_without_heavy_imports(cli, tmp_path, phantom):
    for kind, stack in (("bin", phantom.counts), ("air", phantom.air)):
        for number, plane in enumerate(stack, 8):
            tifffile.imwrite(tmp_path / f"{kind}{number}.tif", plane)
    Image.fromarray(phantom.mask).save(tmp_path / "mask.png")
    words = [*sorted(tmp_path.glob("bin*")), "--air", *sorted(tmp_path.glob("air*")), "--truth", tmp_path / "mask.png"]
    done = cli("spectral", "segment", *words, "--out", tmp_path / "out", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    result = json.loads(done.stdout)
    assert result["clusters"] == 5 and result["v_measure"] > 0.98
    assert np.array_equal(np.load(result["labels"]), tifffile.imread(result["label_image"]))
    rows = list(csv.DictReader(Path(result["clusters_csv"]).read_text().splitlines()))
    assert sum(int(row["pixels"]) for row in rows) == phantom.mask.size and rows[0]["bin_1"] > rows[0]["bin_5"]
    picture = np.asarray(Image.open(result["overlay"]))
    assert np.ptp(picture[0, 0]) == 0 < np.ptp(picture[int(0.3 * len(picture)), picture.shape[1] // 2])
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "mlflow", "ray", "sklearn", "matplotlib", "xraydb"}


def test_nifti_labels_keep_the_geometry_and_nothing_else(tmp_path, painted, disk):
    affine = np.array([[0, -2, 0, 5], [0.5, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(np.moveaxis(painted(np.dstack([disk] * 4)), 0, -1), affine)
    image.header["descrip"] = b"Jane Doe"
    nibabel.save(image, tmp_path / "scan.nii")
    saved = nibabel.load(spectral.segment(tmp_path / "scan.nii", tmp_path / "out")["label_image"])
    assert np.array_equal(saved.dataobj, np.dstack([disk] * 4)) and np.allclose(saved.affine, affine)
    assert saved.header["descrip"] == b""


def test_nothing_is_overwritten_unasked(files):
    Path("labels.npy").write_text("mine")
    with pytest.raises(FewsegError, match="--overwrite"):
        spectral.segment("bins.npy", ".")
    assert Path("labels.npy").read_text() == "mine" and not Path("overlay.png").exists()
    assert spectral.segment("bins.npy", ".", overwrite=True)["clusters"] == 2


def test_the_command_line_repeats_a_result_and_applies_its_model(files):
    Path("bins.npy").rename("-my bins.npy")
    settings = SpectralSettings(method="K-Means", energy="DE", clusters=3, smooth=1, repair=True, bin_axis="first")
    expected = spectral.run(np.load("-my bins.npy"), settings)
    result = invoke(*shlex.split(spectral.command_line(settings, ["-my bins.npy"], truth="mask.npy"))[1:])
    again = invoke("spectral", "segment", "./-my bins.npy", "--model", "out", "--out", "again")
    assert np.array_equal(np.load(result["labels"]), expected.labels) and result["v_measure"] > 0
    assert np.array_equal(np.load(again["labels"]), expected.labels) and again["v_measure"] is None
    points, labels = expected.scatter(100)
    assert points.shape == (100, 2) and set(labels) == {0, 1, 2}


@pytest.mark.parametrize(
    ("words", "message"), [(["--method", "kmean"], "kmeans"), (["--set", "out=x"], "Unknown setting")]
)
def test_a_mistyped_setting_is_named(files, words, message):
    with pytest.raises(FewsegError, match=message):
        invoke("spectral", "segment", "bins.npy", "--out", "out", *words)


def test_compare_scores_each_combination_plots_and_logs_no_picture_of_the_image(files):
    from fewseg.platform.tracking import store

    choices = ["--methods", "potts,otsu", "--reductions", "pca,none", "--energies", "se,me"]
    result = invoke("spectral", "compare", "bins.npy", "--truth", "mask.npy", *choices, "--out", "out")
    scores = [row["v_measure"] for row in result["rows"]]
    assert len(scores) == 6 and scores == sorted(scores, reverse=True) and scores[0] > 0.95 > 0.1 > scores[-1]
    assert len(result["files"]) == 6 and all(Path(path).stat().st_size for path in result["files"])
    client = store.client()
    logged = client.get_run(result["run_id"])
    assert logged.info.status == "FINISHED" and logged.data.metrics["v_measure"] == scores[0]
    assert {file.path for file in client.list_artifacts(result["run_id"])} == {
        "comparison.csv",
        "reductions.png",
        "energies.png",
    }
