import csv
import io
import json
import re
import shutil
import subprocess
import sys
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import fewseg
from fewseg.cli.compare import comparison_view
from fewseg.imaging.classes import build_table
from fewseg.imaging.metrics.scores import METRICS, CaseScore, summarise
from fewseg.platform import results
from fewseg.platform.tracking import folds, intervals, leaderboard, reports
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
        record |= {"kind": "train"}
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


def test_scores_on_partial_labels_have_their_own_keys_and_board(runs):
    runs.add("pict", 0.6)
    marked = runs.scores[runs.add("pict", 0.9, seed=1)]
    marked["test"]["partial"] = marked["validation"]["partial"] = True
    metrics = runs.records[1]["metrics"] = final_metrics(marked)
    assert metrics["final/test_partial/dice"] == pytest.approx(0.9) and "final/test/dice" not in metrics
    partial, whole = leaderboard.boards(runs.rows())
    assert [(row["dice"], row["partial"]) for row in (*whole, *partial)] == [(0.6, False), (0.9, True)]
    assert "partial labels" in reports.title(partial) and "Marked Dice" in reports.cells(partial)[0]

    tests = {f"fold{number}": one | {"warnings": []} for number, one in enumerate(runs.scores.values())}
    pooled = folds.pooled("id", tests, build_table({1, 2}, {}))
    assert (pooled["mean"]["dice"], pooled["partly_labelled"]["mean"]["dice"]) == pytest.approx((0.6, 0.9))
    assert "6 wholly labelled patients" in pooled["basis"]


def test_a_row_gives_mean_spread_classes_and_gain(runs):
    for seed, shift in enumerate((-0.02, 0, 0.02)):
        runs.add("pict", np.array([0.7, 0.9]) + shift, seed=seed)
    baseline = [runs.add("supervised", 0.75, seed=seed) for seed in range(3)]
    runs.add("pict", 0.1, seed=7, status="FAILED")
    pict, supervised = runs.rows()
    assert (pict["seeds"], pict["split"], pict["patients"], pict["baseline"]) == ([0, 1, 2], "test", 6, baseline)
    numbers = [pict[key] for key in ("dice", "dice_spread", "hd95", "gain")]
    assert numbers + pict["gain_interval"] == pytest.approx([0.8, 0.02, 2, 0.05, 0.05, 0.05])
    assert pict["classes"]["2"] == {"name": "right", "dice": pytest.approx(0.9), "hd95": pytest.approx(1)}
    assert (supervised["gain"], supervised["dice_spread"]) == (None, 0)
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


def shown(table):
    """Every table and download, as text."""
    terminal = comparison_view({"rows": table, "failed": [], "trained": 0, "reused": 0, "files": []})
    texts = ["\n".join(part for part in terminal if isinstance(part, str)), reports.csv(table)]
    return [*texts, reports.markdown(table).replace("\\", ""), reports.latex(table).replace(r"\allowbreak{}", "")]


@pytest.mark.parametrize(
    ("ours", "cause"),
    [
        ({"settings": {"optimiser.rate": 0.03}}, "optimiser.rate"),  # as after a search
        ({"settings": {"ema.decay": 0.9}}, "ema.decay"),  # the teacher is the saved model
        ({"settings": {"augment.blur": 0.5}}, "augment.blur"),  # as in a method's own recipe
        ({"tags": {"training_code": "newer"}}, "the training code"),
        ({"tags": {"training_code": "ours+edited+method"}}, "the training code"),
        ({"tags": {"training_code": "ours+network", "version": "9"}}, "the training code"),
        ({"fingerprint": "corrected"}, "the labels or scans"),
        ({"seed": 1}, "the seeds"),
    ],
)
def test_a_gain_that_something_else_could_explain_is_withheld_with_the_reason(runs, ours, cause):
    usual = {"tags": {"training_code": "ours+network"}}
    runs.add("supervised", 0.5, **usual)
    runs.add("pict", 0.65, **usual | ours)
    table = runs.rows()
    assert [table[0][key] for key in ("gain", "gain_interval", "baseline")] == [None] * 3
    assert all(f"the nearest supervised run differs in {cause}." in text for text in shown(table))


def test_a_methods_own_settings_and_code_leave_it_its_baseline(runs):
    runs.add("supervised", 0.5, settings={"warmup.peak": 1}, tags={"training_code": "ours+network"})
    runs.add("supervised", 0.5, seed=1, settings={"warmup.peak": 2}, tags={"training_code": "ours+network"})
    for seed in (0, 1):
        own = {"warmup.peak": 3, "method.alpha": 1}
        runs.add("mine", 0.6, seed=seed, settings=own, tags={"training_code": "ours+network+method"})
    mine, supervised = runs.rows()
    assert (mine["variant"], mine["gain"], mine["gain_note"]) == ("mine", pytest.approx(0.1), None)
    assert (supervised["variant"], supervised["seeds"]) == ("supervised", [0, 1])


def test_identical_models_gain_nothing_however_many_seeds_each_has(runs):
    luck = np.random.default_rng(0).uniform(0.3, 0.9, (3, 6, 2))
    baseline = [runs.add("supervised", luck[seed], seed=seed) for seed in (0, 1)]
    for seed in (1, 2):
        runs.add("pict", luck[seed], seed=seed)
    (pict,) = (row for row in runs.rows() if row["method"] == "pict")
    assert (pict["gain"], pict["gain_interval"], pict["baseline"]) == (0, [0, 0], baseline[1:])
    assert all("over seed 1 alone" in text for text in shown(runs.rows()))


@pytest.mark.parametrize(
    ("other", "names"),
    [
        ({"steps": 120}, ["pict[steps=120]", "supervised[steps=100]"]),
        ({"steps": 120, "labelled": 2}, ["pict[steps=120]", "supervised[steps=100]"]),
        ({"steps": 9, "preset": "paper"}, ["pict[preset=paper,steps=9]", "supervised[preset=quick,steps=100]"]),
        ({"settings": {"rate": 0.100001}}, ["pict[rate=0.100001]", "supervised[rate=0.1]"]),
        ({"fingerprint": "corrected"}, ["pict[labels=v2]", "supervised[labels=v1]"]),
        ({"tags": {"version": "2", "code": "b"}}, ["pict[release=2]", "supervised[release=1]"]),
        ({"tags": {"version": "1", "code": "b"}}, ["pict[code=b]", "supervised[code=a]"]),
        ({"network": "enet", "labelled": 2, "fingerprint": "fewer"}, ["pict", "supervised"]),  # both have columns
    ],
)
def test_rows_name_what_sets_them_apart_though_their_methods_differ_too(runs, other, names):
    usual = {"settings": {"rate": 0.1}, "tags": {"version": "1", "code": "a"}}
    runs.add("supervised", 0.5, **usual)
    runs.add("pict", 0.6, **usual | other)
    assert [row["variant"] for row in runs.rows()] == names


def test_a_method_that_never_started_is_not_the_best_and_says_so_everywhere(runs, phantoms, tiny):
    warnings = results.get_run(fewseg.train(phantoms, **tiny | {"steps": 2})["run_id"])["tags"]["warnings"]
    for seed in (0, 1):
        runs.add("supervised", 0.5, seed=seed)
        runs.add("pict", 0.7, seed=seed, tags={"warnings": warnings} if seed else {})
        runs.add("cps", 0.6, seed=seed)
    table = runs.rows()
    assert [row["method"] for row in leaderboard.best(table)] == ["cps"]
    assert all("Seed 1: pict trained on the labelled cases alone" in text for text in shown(table))
    for grid in reports.grids(table, 60):
        assert ["(note" in line[1] for line in grid[1:]] == [True, False, False]


def test_the_interval_of_a_few_patients_dice_is_students():
    dice = np.random.default_rng(0).uniform(0.5, 0.7, (3, 2))
    expected = stats.ttest_1samp(dice.mean(1), 0).confidence_interval()
    assert intervals.dice_interval([report(np.repeat(dice, 4, axis=0), each=4)]) == pytest.approx(list(expected))
    assert intervals.dice_interval([report(dice, each=3)]) is None


@pytest.fixture
def wordy(runs):
    """Rows with long names of every kind, and more of them than a page holds."""
    names = ("left ventricular myocardium with the papillary muscles", "W" * 60)
    warning = "pict trained on the labelled cases alone: the teacher never fitted the labelled cases."
    for number in range(12):
        settings = {"optimiser.rate": 0.01234 * number, "augment.rotation_chance": 0.25 + number}
        settings["network.start_from"] = f"runs:/{'0123456789abcdef' * 2}/model{number}"
        about = {"names": names, "settings": settings, "network": f"my_networks.experimental:Wide{number % 2}"}
        for seed in (0, 1):
            runs.add("supervised", 0.3 + seed / 3, seed=seed, **about)
            runs.add("cross-teaching", 0.1 + seed / 3, seed=seed, tags={"warnings": warning}, **about)
    return runs.rows()


def test_long_names_wrap_in_latex(wordy):
    latex = reports.latex(wordy).replace(r"\allowbreak{}", "")
    forms = re.findall(r"\\begin\{tabular\}\{(.*)\}", latex)
    assert forms and all(0 < sum(map(float, re.findall(r"p\{([\d.]+)", form))) < 0.85 for form in forms)
    assert "(continued)" in latex and latex.count("model11") == 1, "long settings are spelt out once"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_stays_on_the_page(wordy, tmp_path):
    page = "\\documentclass{article}\\begin{document}\n" + reports.latex(wordy) + "\\end{document}"
    (tmp_path / "page.tex").write_text(page)
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "page.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert not re.findall("Overfull.*|Float too large.*", log)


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
    ours = intervals._resampled([report(dice, each=2)], draw[None].astype(float))
    assert ours[0] == pytest.approx(cohort["mean"]["dice"])


def test_the_interval_covers_the_true_gain_though_a_patients_scans_are_alike():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        theirs = rng.uniform(0.3, 0.8, (8, 2))
        ours = theirs + rng.normal(0.03, 0.02, (8, 1))
        low, high = intervals.gain_interval(*([report(np.repeat(x, 3, axis=0), each=3)] for x in (ours, theirs)))
        assert high - low < 0.07, "unpaired, the patients' own spread would widen it"
        covered.append(low < 0.03 < high)
    assert 0.9 <= np.mean(covered) <= 0.99
    assert intervals.gain_interval(*[[report(np.full((12, 2), 0.5), each=3)]] * 2) is None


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
    latex = reports.latex(table).replace(r"\allowbreak{}", "")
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
