"""What the runner does around a capture, against stand-ins for CUDA's streams and graphs; and around the compiler."""

from contextlib import contextmanager, nullcontext
from functools import cache, partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from fewseg.trainers import workers
from fewseg.trainers.engine import graph
from fewseg.trainers.engine.compiling import Compiler
from fewseg.trainers.engine.graph import STEPS_BEFORE_CAPTURE, Runner


@pytest.fixture
def cuda(monkeypatch):
    seen = SimpleNamespace(streams=[], replays=Mock(), fault=None)

    @contextmanager
    def capturing(_, stream, **__):
        seen.streams.append(stream)
        yield
        if seen.fault:
            raise RuntimeError(seen.fault)

    monkeypatch.setattr(graph, "_side_stream", cache(graph._side_stream.__wrapped__))
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: Mock())
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "set_stream", Mock())
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: nullcontext(seen.streams.append(stream)))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Mock(replay=seen.replays))
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    return seen


def after_both_phases():
    runner = Runner(Mock(), wanted=True)
    for with_unlabelled in (False, True):
        for _ in range(STEPS_BEFORE_CAPTURE + 2):
            runner(with_unlabelled)
    return runner


def test_each_phase_warms_up_and_is_captured_on_one_stream(cuda):
    runner = after_both_phases()
    assert (len(cuda.streams), len(set(cuda.streams))) == (2 * (STEPS_BEFORE_CAPTURE + 1), 1)
    assert runner.graphed and cuda.replays.call_count == 4
    runner.close()
    assert not runner.graphed


@pytest.mark.parametrize(("ours", "theirs"), [("not permitted\nadvice", None), (None, "not permitted")])
def test_no_worker_replays_unless_all_have_captured(cuda, monkeypatch, ours, theirs):
    cuda.fault = ours
    monkeypatch.setattr(workers, "gather", lambda own: [*own, theirs])
    runner = after_both_phases()
    assert (runner.graphed, runner.failure, cuda.replays.call_count) == (False, "not permitted", 0)


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor + torch.compiler.is_compiling() * 100


class Tiny:
    """A step that notes whether its student really ran compiled."""

    def __init__(self, factor):
        self.method, self.ran_compiled = SimpleNamespace(student=Scale(factor)), []

    def __call__(self, with_unlabelled):
        self.ran_compiled.append(bool(self.method.student(torch.zeros(2 + with_unlabelled))[0]))


def compile_with(monkeypatch, backend):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))


def test_the_last_trial_of_a_search_is_compiled_like_the_first(monkeypatch):
    compile_with(monkeypatch, "eager")
    monkeypatch.setattr(torch.compiler.config, "recompile_limit", 2)
    for factor in ("a", "b"):
        compiler = Compiler(step := Tiny(ord(factor)), wanted=True)
        compiler(False), compiler(True)
        assert compiler.compiled and step.ran_compiled == [True, True]


def test_a_failed_compilation_is_told_and_the_run_goes_on(monkeypatch, capsys):
    def fails_on_the_second_shape(module, inputs):
        assert len(inputs[0]) == 2
        return module

    compile_with(monkeypatch, fails_on_the_second_shape)
    compiler = Compiler(step := Tiny(2), wanted=True)
    compiler(False), compiler(True), compiler(True)
    assert not compiler.compiled and step.ran_compiled == [True, False, False]
    assert capsys.readouterr().err.count("runs uncompiled") == 1


def test_a_fault_of_the_step_is_not_blamed_on_the_compiler():
    compiler = Compiler(Mock(side_effect=KeyError), wanted=True)
    with pytest.raises(KeyError):
        compiler(False)
    assert compiler.failure is None
