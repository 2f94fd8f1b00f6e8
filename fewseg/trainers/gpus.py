"""Which of this machine's GPUs the installed PyTorch can use and, if none, what to install."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

import torch

_WHEELS = "https://download.pytorch.org/whl"
# The CUDA of a wheel, and the oldest driver that runs it. Only the old one has kernels for cards below 7.5.
_OLD, _NEW = ("12.6", 525), ("13.0", 580)


@dataclass(frozen=True)
class Card:
    name: str
    capability: float
    driver: int
    megabytes: str


@cache
def cards() -> list[Card]:
    """As NVIDIA's driver lists them, whatever PyTorch sees."""
    query = "nvidia-smi", "--query-gpu=name,compute_cap,driver_version,memory.total", "--format=csv,noheader,nounits"
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        lines = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.splitlines()
        rows = (line.rsplit(", ", 3) for line in lines)
        return [Card(name, float(level), int(driver.partition(".")[0]), size) for name, level, driver, size in rows]
    return []


def usable() -> int:
    """How many GPUs, from the first on, PyTorch has kernels for. Asking takes none of their memory."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return len(list(takewhile(_has_kernels, devices)))


def _has_kernels(device: int) -> bool:
    """Machine code (sm) runs on later cards of its own generation, and PTX (compute) on all later cards."""
    card, built = torch.cuda.get_device_capability(device), " ".join(torch.cuda.get_arch_list())
    codes = [(kind, divmod(int(level), 10)) for kind, level in re.findall(r"(sm|compute)_(\d+)", built)]
    return not codes or any(level <= card and (kind == "compute" or level[0] == card[0]) for kind, level in codes)


def hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def wasted() -> bool:
    """Whether there is a GPU that is not hidden on purpose, and PyTorch cannot use it."""
    return not usable() and not hidden() and bool(cards())


def refusal() -> str:
    return f"The device is 'cuda'. {why_none()} Or choose the device 'cpu'."


def why_none() -> str:
    """The reason that no GPU is `usable`, and the mend."""
    if hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU."
    if not cards():
        return (
            f"PyTorch finds no GPU. Check that `nvidia-smi` shows one, with a driver of {_OLD[1]} or later; "
            "a container needs `--gpus all`."
        )
    card, release = cards()[0], torch.__version__.partition("+")[0]
    fault = f"PyTorch {torch.__version__} cannot use the {card.name} with driver {card.driver}."
    if card.capability < 5:
        return f"{fault} No release of it supports so old a card."
    cuda, driver = _OLD if card.capability < 7.5 or (card.capability < 10 and card.driver < _NEW[1]) else _NEW
    wheel, mends = f"cu{cuda.replace('.', '')}", []
    if card.driver < driver:
        mends.append(f"Update NVIDIA's driver to {driver} or later.")
    if torch.version.cuda != cuda:
        mends.append(f"Run `pip install torch=={release}+{wheel} --index-url {_WHEELS}/{wheel}`.")
    return " ".join([fault, *(mends or ["Check CUDA_VISIBLE_DEVICES; after a driver update, restart the machine."])])
