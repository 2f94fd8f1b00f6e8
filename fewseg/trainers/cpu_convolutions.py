"""Two mends to torch's choice of 3D convolution kernels on a CPU. Each swaps a layer's class and keeps its weights."""

from typing import Any

import torch
from torch import Tensor, nn


class Bf16Conv3d(nn.Conv3d):
    """In bf16, oneDNN gives garbage as the weights' gradient if a side of the input is shorter than the kernel."""

    def forward(self, input: Tensor) -> Tensor:
        if all(side >= size for side, size in zip(input.shape[-3:], self.kernel_size, strict=True)):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float())


class OneDnnConv3d(nn.Conv3d):
    """For a batch of one in single precision, torch would choose a kernel that is several times slower."""

    def forward(self, input: Tensor) -> Tensor:
        if self.padding_mode != "zeros" or isinstance(self.padding, str):
            return super().forward(input)
        geometry: Any = self.padding, self.stride, self.dilation, self.groups
        return torch.mkldnn_convolution(input, self.weight, self.bias, *geometry)


def swap_convolutions(network: nn.Module, kind: type[nn.Conv3d]) -> None:
    """A subclass may do more than convolve, so it stays."""
    for layer in network.modules():
        if type(layer) is nn.Conv3d:
            layer.__class__ = kind
