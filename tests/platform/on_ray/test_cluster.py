"""Decisions about a cluster, against a description of one."""

from unittest.mock import Mock

import pytest
import ray
import yaml

from fewseg import FewsegError
from fewseg.platform.environment import cluster_address, jobs_address, variables
from fewseg.platform.on_ray import cluster, job_entry, prediction, worker
from fewseg.platform.tracking import store
from tests.trainers.jobs import tiny_spec, train
from tests.trainers.machines import pretend_machine


@pytest.fixture
def nodes(monkeypatch, tmp_path):
    """The CPUs of each node that is up."""
    cpus = []
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv(cluster.EMBEDDED, raising=False)
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": sum(cpus)})
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": count}} for count in cpus])
    return cpus


@pytest.mark.parametrize(("workers", "share"), [(1, 8), (2, 4), (3, 4), (4, 2), (12, 1)])
def test_cpu_workers_get_the_largest_share_that_fits_the_nodes(nodes, workers, share):
    nodes += [8, 4]
    assert cluster.worker_resources(workers) == {"CPU": share}


def test_workers_outnumber_the_cores_only_on_the_users_own_machine(nodes, monkeypatch):
    nodes += [2]
    with pytest.raises(FewsegError, match="needs 3 CPUs"):
        cluster.worker_resources(3)
    monkeypatch.setenv(cluster.EMBEDDED, "1")
    assert cluster.worker_resources(3) == {"CPU": 0.6666}


def test_gpus_count_that_the_autoscaler_could_still_start(nodes, tmp_path, monkeypatch):
    nodes += [0]
    with pytest.raises(FewsegError, match="at most 0"):
        cluster.worker_resources(1, "cuda")
    kinds = {"head": {"resources": {"CPU": 0}}, "gpu": {"resources": {"CPU": 8, "GPU": 4}, "max_workers": 5}}
    config = {"max_workers": 2, "head_node_type": "head", "available_node_types": kinds}
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    assert cluster.worker_resources(8)["GPU"] == 1
    assert cluster.worker_resources(9, "cpu") == {"CPU": 1}
    with pytest.raises(FewsegError, match=r"needs 9 GPUs.*at most 8"):
        cluster.worker_resources(9)
    monkeypatch.setenv("FEWSEG_CLUSTER_GPUS", "9")
    assert cluster.worker_resources(9)["GPU"] == 1


@pytest.mark.parametrize(
    ("address", "expected"),
    [(None, (None, None)), ("http://head:8265", ("http://head:8265", None)), ("head:6379", (None, "head:6379"))],
)
def test_ray_address_means_submitting_or_joining(address, expected):
    with variables({"RAY_ADDRESS": address}):
        assert (jobs_address(), cluster_address()) == expected


def test_a_job_logs_where_its_submitter_will_look():
    store.client()
    file = store.database()
    embedded = {"uri": store.tracking_uri(), "experiment": None, "home": str(file.parent), "inode": file.stat().st_ino}
    assert job_entry.choose_store(embedded)["FEWSEG_HOME"] == str(file.parent)
    with pytest.raises(FewsegError, match="a file on your machine"):
        job_entry.choose_store(embedded | {"inode": 0})
    with variables({"MLFLOW_TRACKING_URI": "http://me:secret@tracking"}):  # the cluster's own, with its credentials
        assert job_entry.choose_store(embedded) == {}
        assert job_entry.choose_store({"uri": "http://tracking", "experiment": "e", "home": None}) == {
            "MLFLOW_EXPERIMENT_NAME": "e"
        }


def test_a_name_that_ray_would_rewrite_is_refused(monkeypatch):
    monkeypatch.setattr(ray, "init", None)
    changes = {"RAY_ADDRESS": "127.0.0.1:1", "MLFLOW_EXPERIMENT_NAME": "costs $HOME"}
    with variables(changes), pytest.raises(FewsegError, match="begin a variable"), cluster.connected():
        pass


@pytest.mark.parametrize(("cuda", "count"), [("13.0", 2), (None, 0)])
def test_an_embedded_cluster_has_the_gpus_that_torch_can_use(nodes, monkeypatch, tmp_path, cuda, count):
    nodes += [4]
    pretend_machine(monkeypatch, tmp_path, [8.6, 8.6], 580, cuda)
    monkeypatch.setattr(ray, "init", started := Mock())
    monkeypatch.setattr(cluster, "_shut_down", Mock())
    with cluster.embedded():
        assert started.call_args.kwargs["num_gpus"] == count
        if not count:
            with pytest.raises(FewsegError, match=r"pip install torch==\S+cu130"):
                cluster.worker_resources(2, "cuda")


def test_workers_without_nccl_still_meet_and_so_can_say_what_is_wrong(monkeypatch, tmp_path):
    pretend_machine(monkeypatch, tmp_path, [8.6], 580, None)
    monkeypatch.setattr(worker, "_use_the_nodes_interface", lambda: "127.0.0.1")
    monkeypatch.setattr(worker, "_meet", meet := Mock())
    group = Mock(execute=lambda function, *arguments: [function(*arguments)])
    worker._Backend().on_start(group, worker.Rendezvous(backend="nccl"))
    assert meet.call_args.args[0] == "gloo"


def test_notice_of_a_preemption_brings_one_checkpoint_at_once(phantoms, monkeypatch, tmp_path):
    monkeypatch.setattr(worker, "PREEMPTION_STEPS", 2)
    monkeypatch.setattr(ray.train, "get_preemption_info", Mock(side_effect=[None, "notice"]))
    reporter = worker._SpotReporter()
    reporter.checkpointed = Mock()
    train(tiny_spec(phantoms, "supervised", steps=8), tmp_path, reporter)
    assert [call.args[0] for call in reporter.checkpointed.call_args_list] == [4, 8]


def test_a_prediction_on_a_gpu_is_refused_by_a_cluster_without_one(nodes, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    with pytest.raises(FewsegError, match="can have no GPU"):
        prediction.spread(Mock(), [], Mock(), Mock(), "cuda")
