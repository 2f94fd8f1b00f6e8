"""Control characters in names reach neither results nor the terminal."""

import json

from fewseg.console import console, say, table
from fewseg.files import csv_text
from fewseg.imaging.data.dataset import open_dataset
from fewseg.imaging.io.labels import read_label
from fewseg.imaging.io.reading import find_scans
from fewseg.imaging.io.writing import write_labels


def test_cases_classes_and_outputs_have_printable_names(tmp_path, put, volume):
    image, label = volume()
    put(tmp_path / "images/a\x1b[2J\nb.nrrd", image)
    segments = {"Segment0_Name": "left\x07hip", "Segment0_LabelValue": 1}
    put(tmp_path / "labels/a\x1b[2J\nb.seg.nrrd", label, **segments)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"right\r\nhip\u202e": 2}}))
    dataset = open_dataset(tmp_path)
    assert (dataset.problems, dataset.split()["labelled"]) == ([], ["a [2J b"])
    assert dataset.classes.names == ("background", "left hip", "right hip")
    path = write_labels(label, find_scans([tmp_path / "images"])[0], tmp_path / "out", classes=dataset.classes)
    assert (path.name, read_label(path).segments) == ("a [2J b.nrrd", {1: "left hip", 2: "right hip"})


def test_a_table_gets_no_control_character():
    assert csv_text([{"data\n": "a\x1b[2J", "method": "\t=1", "dice": -1}]) == "data,method,dice\na [2J,'=1,-1\n"


def test_the_terminal_gets_no_control_character_but_newlines(capsys):
    say("one\x1b]0;title\x07\n  two\x9b2J")
    console.print(table(["Case"], [["a\x1b[2J"]]))
    shown = capsys.readouterr().err
    assert shown.startswith("one ]0;title\n  two 2J\n")
    assert "a [2J" in shown
    assert all(line.isprintable() for line in shown.split("\n"))
