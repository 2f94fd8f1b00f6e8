"""What is made of a machine's cards, against a made-up driver and builds of PyTorch."""

from functools import cache

import pytest
import torch

from fewseg.console import warn
from fewseg.errors import FewsegError
from fewseg.trainers import gpus, runtime
from fewseg.trainers.runtime import Runtime
from tests.trainers.machines import pretend_machine


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "_warn_once", cache(warn))
    return lambda *facts: pretend_machine(monkeypatch, tmp_path, *facts)


@pytest.mark.parametrize(
    ("levels", "driver", "cuda", "mends"),
    [
        ([7.0], 580, "13.0", ["+cu126 "]),
        ([6.1], 520, "13.0", ["driver to 525", "+cu126 "]),
        ([8.6], 550, "13.0", ["+cu126 "]),
        ([8.6], 590, None, ["+cu130 "]),
        ([12.0], 570, "12.6", ["driver to 580", "+cu130 "]),
        ([12.0], 570, "13.0", ["driver to 580"]),
        ([3.7], 525, "12.6", ["so old a card"]),
    ],
)
def test_a_card_that_torch_cannot_use_gets_its_mend(machine, capsys, levels, driver, cuda, mends):
    machine(levels, driver, cuda)
    with pytest.raises(FewsegError) as refusal:
        Runtime.choose("cuda")
    assert all(mend in str(refusal.value) for mend in mends)
    assert ("pip install" in str(refusal.value)) == any("+cu" in mend for mend in mends)
    assert not Runtime.choose("cpu").on_gpu and not capsys.readouterr().err
    assert not (Runtime.choose().on_gpu or Runtime.choose().on_gpu)
    assert capsys.readouterr().err.count(mends[0]) == 1


@pytest.mark.parametrize(("levels", "count"), [([8.9, 8.6], 2), ([8.6, 6.1], 1), ([13.0], 1), ([], 0)])
def test_the_cards_with_kernels_are_counted(machine, levels, count):
    machine(levels, 580, "13.0")
    assert (gpus.usable(), gpus.wasted()) == (count, False)


def test_a_card_that_is_hidden_on_purpose_is_not_missed(machine, monkeypatch, capsys):
    machine([8.6], 580, None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not Runtime.choose().on_gpu and not capsys.readouterr().err
    with pytest.raises(FewsegError, match="CUDA_VISIBLE_DEVICES hides"):
        Runtime.choose("cuda")


def test_a_card_that_runs_no_kernel_is_refused_at_once(machine, monkeypatch):
    def busy(*_, **__):
        raise RuntimeError("CUDA error: device is busy\nFor debugging consider")

    machine([8.6], 580, "13.0")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch, "ones", busy)
    with pytest.raises(FewsegError, match=r"first kernel: CUDA error: device is busy\nSee"):
        Runtime.choose()
