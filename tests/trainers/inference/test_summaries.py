"""The table of volumes and the review page cover the whole folder, and never show a stale picture."""

import base64
import csv
import html
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import fewseg
from fewseg.cli import app
from fewseg.imaging.classes import ClassTable
from fewseg.imaging.render.pictures import palette
from fewseg.platform.commands import prediction
from fewseg.trainers.inference import summaries
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.out_folder import OutFolder, known_folders
from tests.trainers.inference.test_estimate import BARE, scan
from tests.trainers.inference.test_predict import save

TAG = "<img src=x onerror=alert(1)> {{ 7 }}"
MODEL = replace(BARE, classes=ClassTable(values=(0, 4), names=("-", f"={TAG}")))
WORST_FIRST = ["lost", TAG, "good"]


@pytest.fixture
def scans(tmp_path):
    for name, value in zip(WORST_FIRST, (0.51, 0.6, 0.9), strict=True):
        save(tmp_path / f"scans/{name}.nii.gz", scan(value=value).array[0])
    return tmp_path / "scans"


def cards(out):
    """Each case's text and pictures, in the page's order."""
    (page,) = out.glob("*.html")
    return {
        html.unescape(re.search("<h2>(.*)</h2>", card)[1]): (card, re.findall(r'base64,([^"]+)', card))
        for card in page.read_text().split("<article")[1:]
    }


def test_json_table_and_page_agree(scans, tmp_path):
    (scans / "broken.nii.gz").write_bytes(b"no scan")
    result = fewseg.predict(MODEL, scans, out := tmp_path / "out", review=True, volumes=True)
    cases, shown = {case["case"]: case for case in result["cases"]}, cards(out)
    assert list(shown) == sorted(cases, key=lambda name: cases[name]["estimated_dice"]) == ["broken", *WORST_FIRST]
    for row in csv.DictReader((out / "volumes.csv").read_text("utf-8-sig").splitlines()):
        case = cases[row["case"]]
        assert float(row["estimated_dice"]) == float(row["case_estimated_dice"]) == case["classes"][0]["estimated_dice"]
        assert (row["flags"], f"{case['estimated_dice']:.2f}" in shown[row["case"]][0]) == (
            " ".join(case["flags"]),
            True,
        )
    assert "Dice is low" in shown["lost"][0] and "Dice is low" not in shown["good"][0]
    page = (out / "review.html").read_text()
    assert "<img src=x" not in page and "<script" not in page and not re.search(r'(src|href)="(?!data:)', page)
    plain, outlined = (Image.open(io.BytesIO(base64.b64decode(one))).convert("RGB") for one in shown["good"][1][:2])
    nearest = [np.abs(np.asarray(one, int) - palette(2)[1]).sum(-1).min() for one in (plain, outlined)]
    assert nearest[0] > 150 > 60 > nearest[1]


def test_the_page_is_whole_after_repeated_commands(scans, tmp_path, monkeypatch):
    fewseg.predict(MODEL, scans / "good.nii.gz", out := tmp_path / "out", review=True)
    fewseg.predict(MODEL, scans, out)
    monkeypatch.setattr(Model, "segment", None)
    fewseg.predict(MODEL, scans / "lost.nii.gz", out, review=True)
    assert [(name, len(pictures)) for name, (_, pictures) in cards(out).items()] == [(name, 4) for name in WORST_FIRST]
    (out / "review.html").write_text("my notes")
    assert fewseg.predict(MODEL, scans, out, review=True)["extras"] == [str(out / "review-2.html")]
    assert (out / "review.html").read_text() == "my notes"


def test_changed_files_are_not_drawn_and_moved_scans_are_found_again(scans, tmp_path):
    fewseg.predict(MODEL, scans, out := tmp_path / "out")
    save(scans / "lost.nii.gz", scan(3).array[0])
    save(out / f"{TAG}.nii.gz", np.zeros((16, 16, 16), np.uint8))
    moved = scans.rename(tmp_path / "moved")
    scans.mkdir()
    (moved / "lost.nii.gz").rename(scans / "lost.nii.gz")
    fewseg.predict(MODEL, moved / "good.nii.gz", out, review=True)
    shown = cards(out)
    assert [(name, len(pictures)) for name, (_, pictures) in shown.items()] == [("lost", 0), ("good", 4)]
    assert "has changed since" in shown["lost"][0]


def test_only_the_worst_are_drawn(scans, tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "DRAWN", 2)
    fewseg.predict(MODEL, scans, tmp_path / "out", review=True)
    assert [bool(pictures) for _, pictures in cards(tmp_path / "out").values()] == [True, True, False]


def test_no_picture_is_written_unasked_yet_the_folder_can_be_opened(scans, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction, "_load", lambda *_: MODEL)
    shown = CliRunner().invoke(app, ["predict", "model", str(scans), "--out", str(out := tmp_path / "out")])
    assert all(text in shown.stdout for text in ("(lost)", "not calibrated", "Flagged: 1.", "--review"))
    assert len(list(out.iterdir())) == 3 and out in known_folders()
    worst = OutFolder(out).contents().worst_first[0]
    image, labels = OutFolder(out).read(worst)
    assert worst.case == "lost" and (labels == (image.array[0] > 0.5)).all()
