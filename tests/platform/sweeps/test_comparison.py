import json
import os
import re
import shlex
import signal
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fewseg
from fewseg import FewsegError
from fewseg.cli import app
from fewseg.platform import results
from fewseg.platform.commands import training
from fewseg.platform.on_ray import jobs
from fewseg.platform.signals import Interrupted
from fewseg.platform.sweeps import comparison
from fewseg.platform.sweeps.variants import expand, listed
from fewseg.platform.tracking import provenance


def specs(shared=None, methods="pict", networks=None, labelled=None, seeds=1):
    return expand("data", shared or {}, methods, networks, labelled, seeds)


@pytest.fixture
def brief(tiny):
    return {"preset": "quick", "steps": 4, "seeds": 1, "labelled": 2, "settings": tiny["settings"] | {"data.test": 1}}


def test_lists_are_split_outside_brackets():
    assert listed(["a, b[x=[1,2],y={p: 1, q: 2}],", 3]) == ["a", "b[x=[1,2],y={p: 1, q: 2}]", "3"]


def test_the_grid_is_whole_and_finishes_one_seed_first():
    grid = specs({"seed": 5}, "pict[method.pseudo_loss=ce]", labelled="3,all", seeds=2)
    labels = "supervised", "pict[method.pseudo_loss=ce]"
    expected = [(seed, count, label) for seed in (5, 6) for count in (3, None) for label in labels]
    assert [(spec.seed, spec.data.labelled, label) for label, spec in grid] == expected
    assert grid[1][1].method.pseudo_loss == "ce"


def test_a_variant_with_another_recipe_gets_its_own_baseline():
    grid = dict(specs(methods="pict[steps=7,warmup.peak=2]"))
    assert list(grid) == ["supervised[steps=7]", "pict[steps=7,warmup.peak=2]"]
    assert grid["supervised[steps=7]"].steps == 7


def test_a_methods_own_recipe_goes_to_its_baseline_but_for_the_use_of_unlabelled_scans():
    (label, baseline), (_, method) = specs({"preset": "paper", "augment.blur": 0.1}, "unimatch")
    assert label == "supervised[supervised_weight=0.5,augment.contrast=0.5,augment.brightness=0.15]"
    outside = [spec.model_dump(exclude={"method", "warmup"}) for spec in (baseline, method)]
    assert outside[0] == outside[1]


def test_a_methods_option_goes_to_the_methods_that_have_it():
    grid = dict(specs({"method.name": "pict", "method.alpha": 3}, "pict,cps,ict[method.alpha=2]"))
    assert [getattr(spec.method, "alpha", None) for spec in grid.values()] == [None, 3, None, 2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"methods": "pcit"}, "Did you mean 'pict'"),
        ({"methods": "pict[method.alpha=1"}, "brackets"),
        ({"methods": "pict[ce]"}, "a name with settings"),
        ({"methods": "pict[method.alpah=1]"}, "Did you mean 'alpha'"),
        ({"methods": "pict[seed=1]"}, "whole comparison"),
        ({"methods": "cps", "settings": {"method.alpha": 1}}, "none of these methods"),
        ({"labelled": "3-7"}, "3,7"),
        ({"labelled": "2,999"}, "999"),
        ({"seeds": 0}, "--seeds"),
        ({"seeds": 10**9}, "may have"),
        ({"folds": 1}, "2 or more"),
        ({"folds": 3, "labelled": "2,3"}, "Give --folds 2"),
        ({"settings": {"data.folds": 2, "data.fold": 1}}, "ranks it whole"),
        ({"detach": True}, "--address"),
    ],
)
def test_a_mistake_is_refused_before_any_run(phantoms, mistake, message):
    before = len(results.list_runs())
    with pytest.raises(FewsegError, match=message):
        fewseg.compare(phantoms, **mistake)
    assert len(results.list_runs()) == before


def test_the_documented_commands_give_the_papers_tables(monkeypatch):
    sizes = []

    def count(wanted, *_):
        sizes.append(len({spec.model_dump_json() for _, spec in wanted if spec.seed == 0 and spec.preset == "paper"}))
        return {"job_id": "none"}

    monkeypatch.setattr(comparison, "_compare", count)
    page = (Path(__file__).parents[3] / "docs" / "compare.md").read_text().replace("\\\n", " ")
    for line in re.findall(r"^fewseg (compare ACDC .*)$", page, re.MULTILINE):
        assert CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).exit_code == 0
    assert sizes == [2 + 7, 3 * 5, 1 + 2 * 9]


def test_a_comparison_survives_a_stop_and_a_failure_and_repeats_nothing(
    phantoms, brief, tmp_path, monkeypatch, without_ray
):
    run_job, trained = training.run_job, []

    def unlucky(spec, folder, reporter, **options):
        trained.append((spec.method.name, folder.name, options["checkpoint"] is not None))
        if len(trained) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        if len(trained) == 4:
            raise RuntimeError("a fault")
        return run_job(spec, folder, reporter, **options)

    monkeypatch.setattr(training, "run_job", unlucky)
    with pytest.raises(Interrupted, match="Repeat the command"):
        fewseg.compare(phantoms, methods="pict,ict", **brief)
    assert results.list_runs(kind="compare")[0]["status"] == "KILLED"

    options = ["--methods=pict,ict", "--preset=quick", "--steps=4", "--seeds=1", "--labelled=2", f"--out={tmp_path}"]
    options += [f"--set={key}={value}" for key, value in brief["settings"].items()]
    shown = CliRunner().invoke(app, ["compare", str(phantoms), *options], catch_exceptions=False)
    assert shown.exit_code == 1
    for text in ("phantoms: test cases", "a fault", "1 trained, 1 reused"):
        assert text in shown.stdout
    assert [method for method, *_ in trained] == ["supervised", "pict", "pict", "ict"]
    assert trained[2] == ("pict", trained[1][1], True), "the stopped run goes on from its checkpoint"
    assert {path.name for path in tmp_path.iterdir()} == {f"comparison.{end}" for end in ("csv", "md", "tex", "png")}

    # The same runs under another name, with none to train.
    result = fewseg.compare(phantoms, methods=["pict[method.pseudo_loss=tempered]", "pict"], **brief)
    assert (result["trained"], result["reused"], result["failed"], len(trained)) == (0, 2, [], 4)
    rows = {row["method"]: row for row in result["rows"]}
    dice = {name: results.scores(row["runs"][0])["test"]["mean"]["dice"] for name, row in rows.items()}
    assert (rows["pict"]["variant"], rows["pict"]["dice"]) == ("pict[method.pseudo_loss=tempered]", dice["pict"])
    assert rows["pict"]["gain"] == pytest.approx(dice["pict"] - dice["supervised"])
    assert results.document(result["run_id"], "comparison.json")["rows"] == result["rows"]
    json.dumps(result, allow_nan=False)

    monkeypatch.setattr(jobs, "submit", lambda _, arguments, **__: fewseg.compare(**json.loads(json.dumps(arguments))))
    submitted = fewseg.compare(phantoms, methods="pict[method.pseudo_loss=tempered]", address="http://cluster", **brief)
    assert (submitted["rows"], len(trained)) == (result["rows"], 4)

    monkeypatch.setattr(provenance, "_TRAINING", ("trainers",))  # as if the code had changed
    again = fewseg.compare(phantoms, methods="supervised", **brief)
    assert (again["trained"], again["reused"]) == (1, 0)
