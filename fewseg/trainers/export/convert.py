"""A model for runtimes that have no fewseg: the network, the recipe around it, and a script that follows the recipe."""

import json
import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from fewseg import __version__
from fewseg.errors import FewsegError, unknown
from fewseg.files import atomic
from fewseg.imaging import cleaning
from fewseg.imaging.io.writing import new_file, refuse_existing
from fewseg.imaging.planning.plan import MAX_PREPARED_VOXELS
from fewseg.trainers.export import standalone
from fewseg.trainers.export.bundle import write_bundle
from fewseg.trainers.inference import sliding_window
from fewseg.trainers.inference.model import Model

FORMATS = ("monai", "onnx")
_SCRIPT = Path(standalone.__file__)


class Export(TypedDict):
    format: str
    out: str
    """The ONNX file, or the bundle's folder."""
    script: str
    """A script that labels scans with it, and needs no fewseg."""
    classes: list[int]
    """The label value of each output channel."""


def _any_size(model: Model) -> bool:
    return getattr(model.network, "any_size", False)


def recipe_of(model: Model) -> dict[str, Any]:
    """All that `standalone` needs beside the network. The run's settings stay out: they name the user's files."""
    return {
        "format": standalone.FORMAT,
        "fewseg": __version__,
        "plan": model.plan.model_dump(mode="json"),
        "classes": {"values": list(model.classes.values), "names": list(model.classes.names)},
        "views": [list(view) for view in sliding_window.flipped_views(model.plan)],
        "overlap": sliding_window.OVERLAP,
        "whole_patches": sliding_window.WHOLE_PATCHES[model.plan.dims] if _any_size(model) else 0,
        "stray": [cleaning.SMALL, cleaning.DOUBTFUL],
        "most_voxels": MAX_PREPARED_VOXELS,
    }


def _windows(model: Model, count: int, extra: int = 0) -> Tensor:
    size = (side + extra * _any_size(model) for side in model.plan.patch)
    return torch.rand(count, model.plan.channels, *size, generator=torch.Generator().manual_seed(0))


@contextmanager
def _converting(model: Model, kind: str) -> Iterator[None]:
    """The converters' warnings speak of torch's internals, and their failures run to pages."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise FewsegError(
            f"The network {model.settings.name} cannot be converted to {kind}: {cause} "
            "Its `forward` must not branch on a tensor's values."
        ) from error
    finally:
        logger.setLevel(level)


def _to_onnx(model: Model, network: nn.Module, out: Path) -> Path:
    import onnx

    script = out.with_name(f"{out.stem}_segment.py")
    refuse_existing(script)
    axes = {0: "batch"} | (dict(enumerate("zyx"[-model.plan.dims :], start=2)) if _any_size(model) else {})
    with _converting(model, "ONNX"):
        program = torch.onnx.export(
            network,
            (_windows(model, 2),),
            input_names=["image"],
            output_names=["probabilities"],
            dynamic_shapes=(axes,),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with the paths of this machine.
    onnx.helper.set_model_props(proto, {"fewseg": json.dumps(recipe_of(model))})
    with new_file(out) as draft:
        draft.write_bytes(proto.SerializeToString())
        shutil.copyfile(_SCRIPT, draft.with_name(script.name))
    return script


def _to_bundle(model: Model, network: nn.Module, out: Path) -> Path:
    with _converting(model, "TorchScript"), torch.no_grad():
        traced = torch.jit.trace(network, _windows(model, 2), check_trace=False)
        other = _windows(model, 1, 16)
        if (traced(other) - network(other)).abs().max() > 1e-3:
            raise RuntimeError("once traced, it gives other results on other input.")
        with atomic(out) as draft:
            write_bundle(draft, traced, recipe_of(model), _SCRIPT)
            refuse_existing(out)
    return out / "scripts" / "segment.py"


def export_model(model: Model, format: str, out: Path) -> Export:
    if format not in FORMATS:
        raise FewsegError(unknown("format", format, FORMATS))
    refuse_existing(out)
    network = nn.Sequential(sliding_window.for_inference(model.network).cpu(), nn.Softmax(1)).eval()
    script = (_to_onnx if format == "onnx" else _to_bundle)(model, network, out)
    return {"format": format, "out": str(out), "script": str(script), "classes": list(model.classes.values)}
