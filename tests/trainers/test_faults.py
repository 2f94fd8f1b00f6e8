"""Jobs that are killed, run out of disk or meet damaged files: nothing broken may be taken for whole."""

import multiprocessing
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest

from fewseg.errors import FewsegError
from fewseg.files import atomic
from fewseg.imaging.phantom import write_phantom
from fewseg.trainers.engine.assembly import inspect_job
from fewseg.trainers.engine.reporting import Stopped
from fewseg.trainers.inference.model import Model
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
        with pytest.raises(OSError, match=r"too large.*checkpoint"):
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


def _flipped(content):
    at = len(content) * 9 // 10
    return content[:at] + bytes([content[at] ^ 0x40]) + content[at + 1 :]


DAMAGE = {"cut short": lambda content: content[: len(content) // 2], "one bit": _flipped, "empty": lambda _: b""}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_made_again(data, unbroken, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path / "home"))
    inspect_job(tiny_spec(data))
    whole = {path: path.read_bytes() for path in (tmp_path / "home" / "cache").rglob("*.npy")}
    assert whole
    for path, content in whole.items():
        path.write_bytes(DAMAGE[damage](content))
    assert same(train(tiny_spec(data), tmp_path)[1], unbroken)
    assert {path: path.read_bytes() for path in whole} == whole


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_or_model_is_refused(data, tmp_path, damage):
    train(tiny_spec(data, steps=2), tmp_path)
    checkpoint = tmp_path / "checkpoint.safetensors"
    for path in (checkpoint, tmp_path / "model" / "weights.safetensors"):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(FewsegError, match=r"checkpoint .* is damaged"):
        train(tiny_spec(data, steps=2), tmp_path, checkpoint=checkpoint)
    with pytest.raises(FewsegError, match=r"model .* is damaged"):
        Model.load(tmp_path / "model")


def _age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86_400,) * 2)


def test_prepared_scans_that_no_run_has_used_for_a_month_are_dropped(data, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSEG_HOME", str(tmp_path))

    def entries_after(median):
        inspect_job(tiny_spec(data, plan__median=median))
        return set(tmp_path.rglob("*.npy"))

    used = entries_after(1)
    both = entries_after(3)
    assert used < both
    _age(both, 29)
    assert entries_after(1) == both
    _age(both, 31)
    assert entries_after(1) == used


def test_drafts_of_a_killed_process_are_swept_but_not_those_in_use(tmp_path):
    dead, alive, users = (tmp_path / f".partial-{name}" for name in ("0" * 12, "1" * 12, "notes"))
    for stage in (dead, alive, users):
        stage.mkdir()
        (stage / "draft").touch()
    _age([dead, dead / "draft", alive, users, users / "draft"], 1)
    with atomic(tmp_path / "file") as draft:
        draft.touch()
    assert set(tmp_path.iterdir()) == {alive, users, tmp_path / "file"}
