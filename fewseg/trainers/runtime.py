"""All that the trainer knows about its device: precision, memory layout, limits and random numbers."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Literal, TypeVar

import psutil
import torch
from torch import Tensor, nn

from fewseg.errors import FewsegError
from fewseg.trainers.cpu_convolutions import Bf16Conv3d, OneDnnConv3d, swap_convolutions

M = TypeVar("M", bound=nn.Module)

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "bf16", "fp32"]

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def channels_last(tensor: Tensor) -> Tensor:
    # `to`, not `contiguous`: it also restrides one-channel tensors, from which convolutions take their layout.
    return tensor.to(memory_format=_CHANNELS_LAST[tensor.ndim]) if tensor.ndim in _CHANNELS_LAST else tensor


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bf16: bool

    @classmethod
    def choose(cls, device: Device = "auto", precision: Precision = "auto") -> "Runtime":
        if device == "cuda" and not has_gpu():
            raise FewsegError("device is 'cuda', but PyTorch finds no GPU. Check the driver, or set device=cpu.")
        gpu = device != "cpu" and has_gpu()
        place = torch.device("cuda", torch.cuda.current_device()) if gpu else torch.device("cpu")
        return cls(place, _computes_in_bf16(place) if precision == "auto" else precision == "bf16")

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def precision(self) -> Precision:
        return "bf16" if self.bf16 else "fp32"

    @property
    def generator(self) -> torch.Generator:
        """The source of the random numbers that are drawn on the device."""
        return torch.cuda.default_generators[self.device.index] if self.on_gpu else torch.default_generator

    @property
    def pass_voxels(self) -> int:
        """How many voxels inference gives a network at once: a CPU is fastest on what stays in its cache."""
        return 2**22 if self.on_gpu else 2**17

    def autocast(self) -> torch.autocast:
        # A CUDA graph may not hold autocast's cached weights.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def synchronise(self) -> None:
        """Wait for the work that the device was given."""
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def can_compile(self) -> bool:
        """Whether `torch.compile` works here; it needs a C compiler, and Triton for a GPU."""
        try:
            torch.compile(lambda x: 2 * x + 1)(torch.ones(2, device=self.device))
        except RuntimeError:
            return False
        return True

    def place(self, module: M, training: bool = True) -> M:
        module.to(self.device)
        for parameter in module.parameters():
            parameter.data = channels_last(parameter.data)
        if self.bf16 and not self.on_gpu:
            swap_convolutions(module, Bf16Conv3d)
        elif not (self.on_gpu or training) and torch.backends.mkldnn.is_available():
            swap_convolutions(module, OneDnnConv3d)
        return module

    def data_budget(self) -> int:
        """Bytes of training data to keep on the device. It follows from the hardware alone, so that runs repeat."""
        if self.on_gpu:
            return torch.cuda.get_device_properties(self.device).total_memory // 4
        return min(2**31, psutil.virtual_memory().total // 8)

    def describe(self) -> dict[str, str]:
        return {
            "device": torch.cuda.get_device_name(self.device) if self.on_gpu else "cpu",
            "precision": self.precision,
        }


def has_gpu() -> bool:
    return torch.cuda.is_available()


def _computes_in_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def keeping_random_state() -> AbstractContextManager[None]:
    """Within this, seeding leaves the caller's own random numbers as they were."""
    return torch.random.fork_rng([torch.cuda.current_device()] if has_gpu() else [])


def reuse_freed_memory() -> None:
    """glibc hands each large freed block back to the kernel, so every pass would fault its activations in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        if mallopt(mmap_threshold, 2**30):  # Older versions refuse, and the second option alone would do harm.
            mallopt(trim_threshold, 2**30)


@contextmanager
def explain_out_of_memory(mend: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU, torch reports it as a plain RuntimeError.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise FewsegError(f"Out of memory. {mend}") from None
        raise
