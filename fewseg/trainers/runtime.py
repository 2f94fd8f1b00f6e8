"""The device, and the precision and memory layout that are fastest on it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeVar

import psutil
import torch
from torch import Tensor, nn

from fewseg.errors import FewsegError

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
        if device == "cuda" and not torch.cuda.is_available():
            raise FewsegError("device is 'cuda', but PyTorch finds no GPU. Check the driver, or set device=cpu.")
        if device != "cpu" and torch.cuda.is_available():
            place = torch.device("cuda", torch.cuda.current_device())
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            place, native = torch.device("cpu"), torch.cpu._is_avx512_bf16_supported()
            _reuse_freed_memory()
        return cls(place, native if precision == "auto" else precision == "bf16")

    def autocast(self) -> torch.autocast:
        # A CUDA graph may not hold autocast's cached weights.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def has_onednn(self) -> bool:
        """Whether oneDNN computes on this device, in this precision."""
        native = not self.bf16 or torch.cpu._is_avx512_bf16_supported()
        return self.device.type == "cpu" and torch.backends.mkldnn.is_available() and native

    def place(self, module: M) -> M:
        module.to(self.device)
        for parameter in module.parameters():
            parameter.data = channels_last(parameter.data)
        return module

    def data_budget(self) -> int:
        """Bytes of training data to keep on the device. It follows from the hardware alone, so that runs repeat."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory // 4
        return min(2**31, psutil.virtual_memory().total // 8)

    def describe(self) -> dict[str, str]:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"
        return {"device": name, "precision": "bf16" if self.bf16 else "fp32"}


def _reuse_freed_memory() -> None:
    """glibc hands each large freed block back to the kernel, so every step would fault its activations in anew."""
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
