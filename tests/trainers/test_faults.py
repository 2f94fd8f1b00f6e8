"""A job that is killed, or runs out of disk, while it writes: nothing half-written may be taken for whole."""

import multiprocessing
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest

from fewseg.imaging.phantom import write_phantom
from fewseg.trainers.reporting import Stopped
from tests.trainers.jobs import Recorder, same, tiny_spec, train


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("faults") / "données à moi", cases=6, shape=(8, 32, 32))


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    return train(tiny_spec(data), tmp_path_factory.mktemp("unbroken"))[1]


def _die_while_writing(data, folder, ending, spared):
    """Train until the file or folder that ends so is about to get its name, after `spared` such; it is cut short."""
    replace, seen = Path.replace, []

    def dying(draft, target):
        if draft.name.endswith(ending):
            seen.append(draft)
            if len(seen) > spared:
                os.truncate(next(draft.glob("*.safetensors")) if draft.is_dir() else draft, 100)
                os.kill(os.getpid(), signal.SIGKILL)
        return replace(draft, target)

    Path.replace = dying
    train(tiny_spec(data, checkpoint_minutes=0), folder)


@pytest.mark.parametrize(("ending", "spared"), [(".npy", 2), ("checkpoint.safetensors", 5), ("model", 0)])
def test_kill_9_while_writing(data, unbroken, tmp_path, monkeypatch, ending, spared):
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path / "home"))
    child = multiprocessing.get_context("spawn").Process(
        target=_die_while_writing, args=(data, tmp_path, ending, spared)
    )
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert not (tmp_path / "model").exists()
    checkpoint = tmp_path / "checkpoint.safetensors"
    assert checkpoint.exists() == (ending != ".npy")
    assert same(train(tiny_spec(data), tmp_path, checkpoint=checkpoint if checkpoint.exists() else None)[1], unbroken)


def test_a_failed_write_spares_the_earlier_checkpoint(data, unbroken, tmp_path):
    with pytest.raises(Stopped):
        train(tiny_spec(data), tmp_path, Recorder(5))
    checkpoint, limits = tmp_path / "checkpoint.safetensors", resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (checkpoint.stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            train(tiny_spec(data), tmp_path, checkpoint=checkpoint)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [checkpoint]
    assert same(train(tiny_spec(data), tmp_path, checkpoint=checkpoint)[1], unbroken)


def test_training_writes_nothing_beside_the_data(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    before = {path: path.stat().st_mtime_ns for path in [copy, *copy.rglob("*")]}
    train(tiny_spec(copy), tmp_path / "run")
    assert {path: path.stat().st_mtime_ns for path in [copy, *copy.rglob("*")]} == before
