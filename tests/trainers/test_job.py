import json
import os
import shutil

import nibabel
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fewseg.errors import FewsegError
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers import runtime
from fewseg.trainers.engine.reporting import Stopped
from fewseg.trainers.engine.schedules import WarmupSettings
from fewseg.trainers.inference.model import Model
from fewseg.trainers.methods import METHODS, Method
from tests.trainers.jobs import Recorder, same, tiny_spec, train


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("job") / "data", cases=10, shape=(8, 32, 32))


def test_one_seed_gives_one_result(data, tmp_path):
    before = torch.get_rng_state()
    first, again, other = (train(tiny_spec(data, seed=seed), tmp_path / str(n))[1] for n, seed in enumerate((0, 0, 1)))
    assert same(first, again)
    assert not same(first, other)
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("pict", {"method.balance": True, "network.dropout": 0.3, "optimiser.name": "adamw"}),
        ("cps", {"optimiser.name": "sgd"}),
        ("relabel", {"method.rounds": 2, "memory_gb": 4e-5}),
    ],
)
def test_stop_and_resume_equals_an_unbroken_run(data, tmp_path, method, settings):
    spec = tiny_spec(data, method, **settings)
    whole, expected = train(spec, tmp_path / "whole", recorder := Recorder())
    assert whole["warmup_start"] == 3
    assert recorder.facts["runtime"]["resident"] == ("memory_gb" not in settings)
    checkpoint = None
    for stop in (2, 7):
        with pytest.raises(Stopped):
            train(spec, tmp_path / "broken", Recorder(stop), checkpoint=checkpoint)
        checkpoint = tmp_path / "broken" / "checkpoint.safetensors"
    resumed, weights = train(spec, tmp_path / "broken", checkpoint=checkpoint)
    assert same(weights, expected)
    assert resumed["test"] == whole["test"]


@pytest.mark.parametrize(
    ("trained", "native", "loaded"), [("fp32", True, False), ("bf16", True, True), ("bf16", False, False)]
)
def test_a_loaded_model_computes_as_it_was_scored_if_the_machine_can(
    data, tmp_path, monkeypatch, trained, native, loaded
):
    monkeypatch.setattr(runtime, "_computes_in_bf16", lambda _: trained == "bf16")
    outcome, _ = train(tiny_spec(data, "supervised", steps=1, precision="auto"), tmp_path)
    monkeypatch.setattr(runtime, "_computes_in_bf16", lambda _: native)
    assert Model.load(outcome["model"]).runtime.bf16 == loaded


def test_resume_refuses_a_changed_run(data, tmp_path):
    with pytest.raises(Stopped):
        train(tiny_spec(data), tmp_path, Recorder(1))
    checkpoint = tmp_path / "checkpoint.safetensors"
    with pytest.raises(FewsegError, match="steps=12"):
        train(tiny_spec(data, steps=20), tmp_path, checkpoint=checkpoint)
    with pytest.raises(FewsegError, match="have changed"):
        train(tiny_spec(data, data__split_seed=1), tmp_path, checkpoint=checkpoint)


@pytest.mark.parametrize("method", ["pict", "relabel"])
def test_scrambling_the_hidden_labels_changes_nothing(data, tmp_path, monkeypatch, method):
    _, expected = train(tiny_spec(data, method), tmp_path / "a", first := Recorder())
    copy = shutil.copytree(data, tmp_path / "copy")
    assert first.facts["split"]["unlabelled"]
    for name in first.facts["split"]["unlabelled"]:
        label = nibabel.load(path := copy / "labels" / f"{name}.nii.gz")
        noise = np.random.default_rng(0).integers(0, 9, label.shape, np.uint8)
        nibabel.save(nibabel.Nifti1Image(noise, label.affine), path)
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path / "empty home"))
    _, weights = train(tiny_spec(copy, method), tmp_path / "b", second := Recorder())
    assert same(weights, expected)
    assert second.facts == first.facts


def _two_worker_spec(data, method):
    return tiny_spec(data, method, batch=4, steps=6, optimiser={"name": "sgd", "rate": 0.05})


def _worker(rank, data, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    from fewseg.trainers.job import run_job

    for method in ("pict", "relabel"):
        outcome = run_job(_two_worker_spec(data, method), folder / method, recorder := Recorder())
        (folder / f"{method}-{rank}.json").write_text(json.dumps([outcome, recorder.rows[-1]]))
    torch.distributed.destroy_process_group()  # or gloo's threads outlive the interpreter, and may abort it


def test_two_workers_match_one_on_the_same_total_batch(data, tmp_path):
    torch.multiprocessing.spawn(_worker, (data, tmp_path), nprocs=2)
    for method in ("pict", "relabel"):
        alone, expected = train(_two_worker_spec(data, method), tmp_path / f"{method}-alone", recorder := Recorder())
        torch.testing.assert_close(
            *(
                {key: value for key, value in weights.items() if value.is_floating_point()}
                for weights in (load_file(tmp_path / method / "model" / "weights.safetensors"), expected)
            ),
            atol=2e-3,
            rtol=1e-3,
        )
        for rank in (0, 1):
            outcome, row = json.loads((tmp_path / f"{method}-{rank}.json").read_text())
            assert [case["case"] for case in outcome["test"]["cases"]] == [c["case"] for c in alone["test"]["cases"]]
            for key in (key for key in row if key.startswith(("loss", "validation"))):
                assert row[key] == pytest.approx(recorder.rows[-1][key], abs=2e-3)


def test_unlabelled_terms_wait_for_a_teacher_that_fits(data, tmp_path):
    outcome, weights = train(tiny_spec(data, warmup={"start": 0}), tmp_path, recorder := Recorder())
    assert same(weights, train(tiny_spec(data, "supervised"), tmp_path / "baseline")[1])
    assert outcome["warmup_start"] is None
    assert not any("loss/pseudo" in row for row in recorder.rows)
    assert any("never fitted" in warning for warning in outcome["warnings"])
    assert any("collapsed" in warning for warning in outcome["warnings"])


def test_a_teacher_that_misses_a_class_is_not_ready():
    warmup = WarmupSettings()
    assert warmup.ready([0.85, 0.85], 100, 10_000)
    assert not warmup.ready([0.99] * 9 + [0.0], 9000, 10_000)


def test_only_a_long_run_settles_for_a_weak_teacher():
    moments = (2000, 10_000), (7000, 10_000), (290, 300)
    assert [WarmupSettings().ready([0.6, 0.6], *moment) for moment in moments] == [False, True, False]


@pytest.mark.parametrize("shape", ["gaussian", "linear", "cosine", "constant"])
def test_the_weight_rises_to_its_peak_over_its_length(shape):
    weights = [WarmupSettings(shape=shape, length=0.5, peak=2).weight_at(step, 100) for step in range(100)]
    assert weights == sorted(weights)
    assert weights[50:] == [2] * 50
    assert weights[25] == pytest.approx(2 * {"gaussian": np.exp(-1.25), "constant": 1}.get(shape, 0.5))


def _failing(fault):
    class Failing(Method):
        def losses(self, batch):
            return {"supervised": fault(self.supervised(batch)["supervised"])}

    return Failing


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda loss: loss * torch.nan, "NaN"), (lambda loss: loss + torch.empty(2**60, dtype=torch.uint8)[0], "memory")],
)
def test_a_failing_step_gives_one_message_and_spares_the_checkpoint(data, tmp_path, monkeypatch, fault, message):
    monkeypatch.setitem(METHODS, "failing", _failing(fault))
    with pytest.raises(FewsegError, match=message):
        train(tiny_spec(data, "failing", checkpoint_minutes=0), tmp_path)
    assert all(value.isfinite().all() for value in load_file(tmp_path / "checkpoint.safetensors").values())


def test_a_run_starts_from_an_earlier_model(data, tmp_path):
    _, earlier = train(tiny_spec(data, "supervised"), tmp_path / "a")
    start = {"network.start_from": str(tmp_path / "a" / "model"), "optimiser.rate": 1e-9, "steps": 1}
    _, weights = train(tiny_spec(data, "supervised", seed=5, **start), tmp_path / "b")
    torch.testing.assert_close(weights["head.weight"], earlier["head.weight"])
    _, weights = train(tiny_spec(data, "supervised", seed=5, data__classes=[4], **start), tmp_path / "c")
    torch.testing.assert_close(weights["down.0.0.weight"], earlier["down.0.0.weight"])
    with pytest.raises(FewsegError, match="weight tensors fit"):
        train(tiny_spec(data, "supervised", network__width=6, **start), tmp_path / "d")


def test_left_and_right_are_not_confused(tmp_path):
    data = write_phantom(tmp_path / "data", cases=10, shape=(8, 48, 48))
    settings = {"steps": 150, "batch": 4, "network.width": 8, "plan.patch_2d": 48}
    outcome, _ = train(tiny_spec(data, "supervised", **settings), tmp_path / "run", recorder := Recorder())
    assert recorder.facts["plan"]["flips"] == []
    # Confused sides would halve each hip's Dice, and put its HD95 near the width of the pelvis.
    for hip in ("2", "3"):
        assert outcome["test"]["classes"][hip]["dice"] > 0.65
        assert outcome["test"]["classes"][hip]["hd95"] < 40


def test_a_run_goes_on_with_its_own_plan_whatever_the_planner_now_says(data, tmp_path, monkeypatch):
    spec = tiny_spec(data)
    _, expected = train(spec, tmp_path / "whole")
    with pytest.raises(Stopped):
        train(spec, tmp_path, first := Recorder(5))
    monkeypatch.setattr("fewseg.trainers.engine.assembly.make_plan", None)
    facts = json.loads(json.dumps(first.facts))
    assert same(train(spec, tmp_path, checkpoint=tmp_path / "checkpoint.safetensors", facts=facts)[1], expected)
