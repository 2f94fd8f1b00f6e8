"""`suggest` beside a ranking by entropy with MONAI, and `export` beside the bare converter of torch that it calls."""

import sys
from collections.abc import Iterator
from pathlib import Path

import torch

import fewseg
from benchmarks.measure import Row, call, command, loaded, python
from benchmarks.scans import train_model, write_scans
from fewseg.trainers.inference.model import Model


def convert(model_folder: Path | str, format: str, out: Path | str) -> None:
    """The network alone, with none of what an export needs around it."""
    model = Model.load(model_folder)
    example = (torch.rand(2, model.plan.channels, *model.plan.patch),)
    if format == "onnx":
        axes = dict(enumerate(["n", None, *"zyx"]))
        torch.onnx.export(model.network, example, out, dynamic_shapes=(axes,), verbose=False)
    else:
        torch.jit.trace(model.network, example).save(out)


def run(scratch: Path) -> Iterator[Row]:
    from benchmarks import monai_peer

    model = call(train_model, scratch).result
    for count in (10, 100):
        folder, name, peer = scratch / str(count), f"{count} scans of 64 x 64 x 48", "MONAI, by entropy"
        data = call(write_scans, folder / "data", count, 1, (48, 64, 64), 2).result
        ours = command("suggest", model, data, "--count", 2, "--out", folder / "ours")
        theirs = python("-m", monai_peer.__name__, model, data / "images", folder / "theirs", 2)
        yield Row("`suggest`", "command", name, ours, peer, theirs)
        ours = loaded(["nibabel"], fewseg.suggest, model, data, 2, out=folder / "ours again")
        theirs = call(monai_peer.label, model, data / "images", folder / "theirs", 2)
        yield Row("`suggest`", "Python", name, ours, peer, theirs, "Warm cache")
    for format, peer in {"onnx": "torch.onnx.export", "monai": "torch.jit.trace"}.items():
        feature, name, out = f"`export` to {format}", "A slim 3D U-Net", scratch / format
        ours = command("export", model, "--format", format, "--out", f"{out}-1")
        yield Row(feature, "command", name, ours, peer, python("-m", __name__, model, format, f"{out}-2"))
        ours = call(fewseg.export, model, format, f"{out}-3")
        yield Row(feature, "Python", name, ours, peer, call(convert, model, format, f"{out}-4"))


if __name__ == "__main__":
    convert(*sys.argv[1:])
