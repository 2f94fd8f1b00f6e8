import csv
import io
import json
import re
import subprocess
import sys
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewseg.imaging.classes import build_table
from fewseg.imaging.metrics.scores import METRICS, CaseScore, summarise
from fewseg.platform.tracking import leaderboard, reports
from fewseg.platform.tracking.recording import final_metrics


def report(dice, names=("left", "right"), each=1):
    """The scores for a (case, class) array of Dice, with `each` cases a patient."""

    def score(value):
        value = None if np.isnan(value) else float(value)
        return dict.fromkeys(METRICS, value) | {"hd95": value and 10 * (1 - value), "missed": 0, "spurious": 0}

    cases = [(f"c{n}", f"p{n // each}", CaseScore("mm", tuple(map(score, row)))) for n, row in enumerate(dice)]
    return summarise(cases, build_table({1, 2}, dict(enumerate(names, 1))))


class Runs:
    def __init__(self):
        self.records, self.scores, self.clock = [], {}, count()

    def add(self, method, dice, *, seed=0, test=True, names=("left", "right"), settings=None, **facts):
        scores = report(np.broadcast_to(dice, (6, 2)), names)
        outcome = {"seconds": 60.0, "validation": report(np.full((2, 2), 0.1), names), "test": scores, "basis": "Held."}
        outcome |= {} if test else {"validation": scores, "test": None}
        record = {"id": f"run{len(self.records)}", "status": "FINISHED", "started": next(self.clock), "tags": {}}
        record |= {"data": "hearts", "cohort": "a", "fingerprint": "f", "labelled": 3, "seconds": 60.0, "seed": seed}
        record |= {"method": method, "network": "unet", "preset": "quick", "steps": 100} | facts
        record["settings"] = {"method.name": method, "network.name": record["network"], "scoring.test": test}
        record["settings"] |= {key: record[key] for key in ("seed", "steps", "preset")} | (settings or {})
        self.records.append(record | {"metrics": final_metrics(outcome)})
        self.scores[record["id"]] = outcome
        return record["id"]

    def rows(self):
        return leaderboard.rows(self.records, self.scores.get)


@pytest.fixture
def runs():
    return Runs()


def test_runs_of_other_code_are_no_seeds_of_one_row(runs):
    for seed, (code, dice) in enumerate((("old", 0.5), ("new", 0.7))):
        runs.add("supervised", dice, seed=seed, tags={"training_code": code})
        runs.add("pict", dice + 0.1, seed=seed, tags={"training_code": code})
    rows = {row["variant"]: row for row in runs.rows()}
    assert [rows[f"pict[code={code}]"]["seeds"] for code in ("old", "new")] == [[0], [1]]
    assert [rows[f"pict[code={code}]"]["gain"] for code in ("old", "new")] == pytest.approx([0.1, 0.1])


def test_a_row_gives_mean_spread_classes_and_gain(runs):
    for seed, shift in enumerate((-0.02, 0, 0.02)):
        runs.add("pict", np.array([0.7, 0.9]) + shift, seed=seed)
    baseline = runs.add("supervised", 0.75)
    runs.add("pict", 0.1, seed=7, status="FAILED")
    pict, supervised = runs.rows()
    assert (pict["seeds"], pict["split"], pict["patients"], pict["baseline"]) == ([0, 1, 2], "test", 6, [baseline])
    numbers = [pict[key] for key in ("dice", "dice_spread", "hd95", "gain")]
    assert numbers + pict["gain_interval"] == pytest.approx([0.8, 0.02, 2, 0.05, 0.05, 0.05])
    assert pict["classes"]["2"] == {"name": "right", "dice": pytest.approx(0.9), "hd95": pytest.approx(1)}
    assert (supervised["gain"], supervised["dice_spread"]) == (None, None)
    json.dumps([pict, supervised], allow_nan=False)


def test_a_seed_that_was_run_twice_counts_once(runs):
    runs.add("pict", 0.5)
    newer = runs.add("pict", 0.6, settings={"source": "/moved"})
    assert [row["runs"] for row in runs.rows()] == [[newer]]


@pytest.mark.parametrize(
    "other",
    [{"cohort": "b", "fingerprint": "g"}, {"test": False}, {"fingerprint": "g"}, {"steps": 9}, {"network": "enet"}],
)
def test_no_gain_is_claimed_over_an_unlike_baseline(runs, other):
    runs.add("pict", 0.9)
    runs.add("supervised", 0.5, **other)
    assert [row["gain"] for row in runs.rows()] == [None, None]
    assert len(leaderboard.boards(runs.rows())) == (2 if other.keys() & {"cohort", "test"} else 1)


def test_variants_are_told_apart_and_meet_their_nearest_baseline(runs):
    for rate, dice in ((0.1, 0.5), (0.2, 0.7)):
        runs.add("supervised", dice, settings={"rate": rate})
        runs.add("pict", dice + rate, settings={"rate": rate})
    gains = {row["variant"]: row["gain"] for row in runs.rows() if row["method"] == "pict"}
    assert gains == pytest.approx({"pict[rate=0.2]": 0.2, "pict[rate=0.1]": 0.1})


def test_a_run_whose_files_are_gone_keeps_its_row(runs):
    runs.add("supervised", 0.5)
    del runs.scores[runs.add("pict", 0.6)]
    assert (runs.rows()[0]["gain"], runs.rows()[0]["gain_interval"]) == (pytest.approx(0.1), None)
    assert all(reports.documents(runs.rows()).values())


@given(st.integers(0, 1000))
def test_a_resample_scores_as_a_cohort_of_those_patients_would(seed):
    rng = np.random.default_rng(seed)
    dice = rng.uniform(0.1, 1, (10, 2))
    dice[rng.random(10) < 0.5, 1] = np.nan
    draw = rng.multinomial(5, [0.2] * 5)
    cohort = report(np.repeat(dice, np.repeat(draw, 2), axis=0))
    ours = leaderboard._resampled(report(dice, each=2), draw[None].astype(float))
    assert ours[0] == pytest.approx(cohort["mean"]["dice"])


def test_the_interval_covers_the_true_gain_though_a_patients_scans_are_alike():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        theirs = rng.uniform(0.3, 0.8, (8, 2))
        ours = theirs + rng.normal(0.03, 0.02, (8, 1))
        low, high = leaderboard.gain_interval(*([report(np.repeat(x, 3, axis=0), each=3)] for x in (ours, theirs)))
        assert high - low < 0.07, "unpaired, the patients' own spread would widen it"
        covered.append(low < 0.03 < high)
    assert 0.9 <= np.mean(covered) <= 0.99
    assert leaderboard.gain_interval(*[[report(np.full((12, 2), 0.5), each=3)]] * 2) is None


def test_names_stay_text_in_every_format(runs):
    names = ("=1+1|<b>x</b>\n[a](http://h)", r"\input{x} 5% & $\nonsense{$")
    for method in ("pict", "supervised"):
        runs.add(method, 0.5, names=names, data="=cmd $\\nonsense{$")
    table = runs.rows()
    header, *lines = csv.reader(io.StringIO(reports.csv(table)))
    assert len(lines) == 2 and not any(cell.startswith("=") for line in (header, *lines) for cell in line)
    bare = re.sub(r"\\.", "", reports.markdown(table))
    assert not re.search(r"[<\[$]|://", bare)
    tables = [part.splitlines() for part in bare.split("\n\n") if part.startswith("|")]
    assert tables and all(len(lines) == 4 and len({line.count("|") for line in lines}) == 1 for lines in tables)
    latex = reports.latex(table)
    assert r"\textbackslash{}input\{x\} 5\% \& \$" in latex and r"\nonsense" not in latex
    assert Image.open(io.BytesIO(reports.plot(table))).format == "PNG"


@pytest.mark.parametrize("width", [10, 60, 500])
def test_narrow_tables_lose_no_column(runs, width):
    runs.add("pict", 0.5)
    board = runs.rows()
    headers = [grid[0] for grid in reports.grids(board, width)]
    assert all(header[:2] == ["Labelled", "Method"] for header in headers)
    whole = reports.cells(board)[0][2:] + reports.class_cells(board)[0][2:]
    assert [name for header in headers for name in header[2:]] == whole
    assert len(headers) == {10: 9, 60: 4, 500: 2}[width]


def test_saving_replaces_nothing(tmp_path):
    (tmp_path / "table.md").write_text("mine")
    for _ in range(2):
        saved = reports.save(tmp_path, "table", {".csv": b"a", ".md": b"b"})
        assert [path.name for path in saved] == ["table-2.csv", "table-2.md"]
    assert (tmp_path / "table.md").read_text() == "mine"


def test_reading_results_loads_nothing_heavy():
    code = "import sys, fewseg.platform.tracking.reports, fewseg.platform.tracking.studies; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "ray", "optuna", "mlflow"} & set(loaded)
