"""Safetensors files with a checksum, which the format itself lacks: a changed byte would pass for a weight."""

from collections.abc import Mapping
from pathlib import Path
from zlib import crc32

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor


def storable(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies that safetensors accepts."""
    return {key: value.to("cpu", copy=True).contiguous() for key, value in state.items()}


def _checksum(tensors: Mapping[str, Tensor], note: str) -> str:
    total = crc32(note.encode())
    for name in sorted(tensors):
        total = crc32(tensors[name].flatten().view(torch.uint8).numpy().data, crc32(name.encode(), total))
    return f"{total:08x}"


def write_tensors(path: Path, state: Mapping[str, Tensor], note: str = "") -> None:
    tensors = storable(state)
    # Not `save_file`, whose error for a full disk is no OSError.
    path.write_bytes(save(tensors, {"fewseg": note, "crc32": _checksum(tensors, note)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """The tensors and the note. Raises ValueError for a damaged file; one of release 0.1.0 has no checksum."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(error) from None
    note = metadata.get("fewseg", "")
    if metadata.get("crc32") not in (None, _checksum(tensors, note)):
        raise ValueError("its checksum is wrong")
    return tensors, note
