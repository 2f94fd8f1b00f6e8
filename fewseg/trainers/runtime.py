"""All that the trainer knows about its device: precision, memory layout, limits and random numbers."""

import ctypes
import gc
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeVar, get_args

import psutil
import torch
from torch import Tensor, nn

from fewseg.console import warn
from fewseg.errors import FewsegError, unknown
from fewseg.trainers import gpus
from fewseg.trainers.cpu_convolutions import Bf16Conv3d, OneDnnConv3d, swap_convolutions

M = TypeVar("M", bound=nn.Module)
T = TypeVar("T")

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
        check_device(device)
        if device == "cuda" and not gpus.usable():
            raise FewsegError(gpus.refusal())
        place = _working_gpu() if device != "cpu" and has_gpu() else torch.device("cpu")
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
        """The most voxels that inference gives a network at once: a CPU is fastest on what stays in its cache."""
        return 2**22 if self.on_gpu else 2**17

    def autocast(self) -> torch.autocast:
        # A CUDA graph may not hold autocast's cached weights.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def synchronise(self) -> None:
        """Wait for the work that the device was given."""
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def free_memory(self) -> int:
        """Bytes of the GPU that nothing uses: not this process, its graphs, or another program."""
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.device)[0]

    def with_peak_memory(self, work: Callable[[], T]) -> tuple[T, int]:
        """What `work` returns, and the most bytes of the GPU that it took at once."""
        torch.cuda.reset_peak_memory_stats(self.device)
        before = torch.cuda.memory_allocated(self.device)
        return work(), torch.cuda.max_memory_allocated(self.device) - before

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


def check_device(device: str) -> None:
    if device not in get_args(Device):
        raise FewsegError(unknown("device", str(device), get_args(Device)))


def has_gpu() -> bool:
    """Whether `auto` takes a GPU. Says once if there is one that it cannot take."""
    if gpus.wasted():
        _warn_once(f"The CPU is used, not the GPU. {gpus.why_none()}")
    return gpus.usable() > 0


_warn_once = cache(warn)


def _working_gpu() -> torch.device:
    try:
        place = torch.device("cuda", torch.cuda.current_device())
        torch.ones(2, device=place).sum().item()
    except RuntimeError as error:
        raise FewsegError(
            f"The GPU cannot run a first kernel: {first_line(error)}\n"
            "See with `nvidia-smi` whether another program holds it. CUDA_VISIBLE_DEVICES=1 chooses the second GPU, "
            "and CUDA_VISIBLE_DEVICES=-1 the CPU."
        ) from None
    return place


def first_line(error: BaseException) -> str:
    """Of one of torch's errors, which go on with advice for its developers."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _computes_in_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def keeping_random_state() -> AbstractContextManager[None]:
    """Within this, seeding leaves the caller's own random numbers as they were. Choose the `Runtime` first."""
    return torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else [])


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
        # On the CPU, and outside its own allocator on a GPU, torch reports it as a plain RuntimeError.
        signs = "can't allocate memory", "CUDA error: out of memory", "_ALLOC_FAILED"
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs):
            raise FewsegError(f"Out of memory. {mend}") from None
        raise
