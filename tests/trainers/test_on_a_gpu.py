"""What only a real GPU can show: `pytest -m gpu`."""

import numpy as np
import pytest
import torch

import fewseg
from fewseg.imaging.io.reading import read_scan
from fewseg.imaging.phantom import write_phantom
from fewseg.platform import results
from fewseg.trainers import graph_check
from fewseg.trainers.engine.reporting import Reporter
from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.sliding_window import Segmenter
from fewseg.trainers.job import build_loop, inspect_job
from fewseg.trainers.networks import Frame, NetworkSettings, build_network
from fewseg.trainers.runtime import Runtime
from fewseg.trainers.spec import resolve_spec
from tests.trainers.data.test_sampling import plan_for
from tests.trainers.jobs import Recorder, tiny_spec, train

pytestmark = pytest.mark.gpu

ON_GPU = {"device": "cuda", "precision": "auto"}
PATCHES = [224, 224], [96, 96, 96]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("gpu") / "data", cases=8, labelled=5, shape=(32, 48, 48))


@pytest.fixture
def leave_free():
    """Takes all of the card but for some GB, as another program would."""
    held, runtime = [], Runtime.choose("cuda")

    def take(gigabytes):
        size = max(0, runtime.free_memory() - int(gigabytes * 1e9))
        held.append(torch.empty(size, dtype=torch.uint8, device=runtime.device))

    yield take
    held.clear()
    runtime.free_memory()


@pytest.mark.parametrize("patch", PATCHES, ids=["2d", "3d"])
def test_the_graph_does_what_the_eager_step_does(data, patch):
    for found in graph_check.compare_steps(data, ON_GPU | {"plan.patch": patch}, seconds=0):
        assert found.failure is None and found.difference <= graph_check.TOLERANCE


@pytest.mark.parametrize("patch", PATCHES, ids=["2d", "3d"])
def test_the_default_fits_a_card_of_8_gb(data, tmp_path, leave_free, patch):
    leave_free(7)
    settings = {"plan.patch": patch, "warmup.fit": 0, "scoring.validations": 2}
    spec, reporter = resolve_spec(data, steps=100, settings=ON_GPU | settings), Recorder()
    train(spec, tmp_path, reporter)
    assert reporter.facts["runtime"]["batch"] == spec.total_batch(len(patch), 1)
    assert reporter.rows[-1]["graph"] == 1


def test_a_large_network_labels_many_classes_in_little_memory(leave_free):
    network = build_network(NetworkSettings(name="pnet"), Frame(1, 16, (128, 128)))
    segmenter = Segmenter(network, plan_for((128, 128), flips=("x",)), Runtime.choose("cuda"))
    leave_free(2)  # after the pass was sized, so it has to be halved
    labels = torch.cat([slab.max(0).indices.byte() for slab in segmenter.probabilities(torch.rand(1, 70, 512, 512))])
    assert labels.shape == (70, 512, 512)


def test_closing_the_runner_frees_the_graphs_memory(data, tmp_path):
    spec = resolve_spec(data, steps=100, settings=ON_GPU | {"plan.patch": PATCHES[1]})
    loop = build_loop(spec, inspect_job(spec), tmp_path, Reporter())
    for _ in range(5):
        loop.take_step()
    before = loop.step.runtime.free_memory()
    loop.runner.close()
    assert loop.step.runtime.free_memory() > before + 1e8


def test_a_step_that_cannot_be_captured_goes_on_eagerly(data, tmp_path):
    spec = tiny_spec(data, steps=40, **ON_GPU)
    loop = build_loop(spec, inspect_job(spec), tmp_path, reporter := Recorder())
    loop.method.student.register_forward_hook(lambda _, __, logits: None if logits.sum().item() else logits)
    loop.run()
    assert loop.runner.failure and reporter.rows[-1]["graph"] == 0
    assert np.isfinite(reporter.rows[-1]["loss/total"])


def test_a_compiled_student_is_captured(data, tmp_path):
    train(tiny_spec(data, steps=40, compile=True, **ON_GPU), tmp_path, reporter := Recorder())
    assert (reporter.rows[-1]["compiled"], reporter.rows[-1]["graph"]) == (1, 1)


def test_a_gpu_and_a_cpu_predict_alike(data, tmp_path):
    outcome, _ = train(tiny_spec(data, steps=200, **ON_GPU), tmp_path)
    scan = read_scan(data / "images" / "synthetic_008.nii.gz")
    there, here = (Model.load(outcome["model"], device).segment(scan).labels for device in ("cuda", "cpu"))
    assert here.any() and np.mean(there == here) > 0.995


@pytest.mark.gpu(2)
def test_two_gpus_replay_their_collectives_from_graphs(data):
    run = fewseg.train(data, method="pict", preset="quick", steps=100, workers=2, settings={"warmup.fit": 0})
    assert results.get_run(run["run_id"])["metrics"]["graph"] == 1
