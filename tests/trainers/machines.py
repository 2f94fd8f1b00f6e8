"""A made-up machine: its cards, NVIDIA's driver, and a build of PyTorch."""

import os
from functools import cache

import torch

from fewseg.trainers import gpus

KERNELS = {
    None: [],
    "12.6": ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"],
    "13.0": ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"],
}


def pretend_machine(monkeypatch, folder, levels, driver, cuda):
    """Cards of the compute capabilities `levels`, and a PyTorch for `cuda`, or with None for the CPU."""
    program = folder / "nvidia-smi"
    program.write_text("#!/bin/sh\n" + "".join(f"echo 'Card, {level}, {driver}.10.02, 8192'\n" for level in levels))
    program.chmod(0o700)
    starts = bool(levels and cuda) and driver >= {"12.6": 525, "13.0": 580}[cuda]
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "cards", cache(gpus.cards.__wrapped__))
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(levels))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: KERNELS[cuda])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: divmod(round(10 * levels[index]), 10))
