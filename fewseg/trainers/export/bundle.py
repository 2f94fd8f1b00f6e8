"""The files of a MONAI bundle, around a traced network and the standalone script."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fewseg import __version__

_SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"

_INFERENCE = {
    "imports": ["$import importlib", "$import pathlib"],
    # MONAI puts the bundle on the import path, which tells where it is.
    "bundle_root": "$str(pathlib.Path(importlib.import_module('scripts.segment').__file__).parents[1])",
    "dataset_dir": "images",
    "output_dir": "predictions",
    "datalist": "$sorted(str(path) for path in pathlib.Path(@dataset_dir).glob('[!.]*.nii*'))",
    "tta": True,
    "clean": True,
    "device": "$torch.device('cuda' if torch.cuda.is_available() else 'cpu')",
    "network": "$torch.jit.load(@bundle_root + '/models/model.ts', map_location=@device)",
    "inferer": {
        "_target_": "scripts.segment.from_torch",
        "network": "@network",
        "device": "@device",
        "metadata": "$@bundle_root + '/configs/metadata.json'",
        "tta": "@tta",
        "clean": "@clean",
    },
    "run": ["$@inferer.label_files(@datalist, @output_dir)"],
}

_README = """# A segmentation model trained with fewseg

For research use. It needs monai, fire, nibabel and scipy, and no fewseg. To label every NIfTI file in `SCANS`:

    python -m monai.bundle run --config_file configs/inference.json --dataset_dir SCANS --output_dir OUT

For scans of several files, one a channel, give `--datalist "[['a_0000.nii.gz', 'a_0001.nii.gz']]"` instead of the
folder. `--tta False` and `--clean False` turn off averaging over flips and the removal of stray pieces.

`models/model.ts` turns prepared windows into class probabilities, and `scripts/segment.py` does all around that.
`configs/metadata.json` has the plan and the label values under "fewseg".
"""


def _inert(name: str) -> str:
    """MONAI would run, look up or include text that starts with one of its signs."""
    return f" {name}" if name.startswith(("$", "@", "%")) else name


def _metadata(recipe: dict[str, Any]) -> dict[str, Any]:
    plan, names = recipe["plan"], [_inert(name) for name in recipe["classes"]["names"]]

    def tensor(kind: str, channels: list[str]) -> dict[str, Any]:
        return {
            "type": "image",
            "format": kind,
            "num_channels": len(channels),
            "spatial_shape": plan["patch"],
            "dtype": "float32",
            "value_range": [0, 1],
            "is_patch_data": True,
            "channel_def": dict(enumerate(channels)),
        }

    inputs = [f"channel {index}" for index in range(len(plan["windows"]))]
    return {
        "schema": _SCHEMA,
        "version": "1.0.0",
        "changelog": {"1.0.0": f"Exported by fewseg {__version__}"},
        "monai_version": version("monai"),
        "pytorch_version": version("torch").partition("+")[0],
        "numpy_version": version("numpy"),
        "required_packages_version": {name: version(name) for name in ("nibabel", "scipy")},
        "task": "Segmentation",
        "description": f"A {plan['dims']}D segmentation network trained with fewseg",
        "authors": "Not stated",
        "copyright": "Not stated",
        "intended_use": "Research",
        "network_data_format": {
            "inputs": {"image": tensor("magnitude", inputs)},
            "outputs": {"pred": tensor("segmentation", names)},
        },
        "fewseg": recipe | {"classes": recipe["classes"] | {"names": names}},
    }


def write_bundle(folder: Path, traced: nn.Module, recipe: dict[str, Any], script: Path) -> None:
    for part in ("configs", "docs", "models", "scripts"):
        (folder / part).mkdir(parents=True)
    torch.jit.save(traced, folder / "models" / "model.ts")
    torch.save(traced.state_dict(), folder / "models" / "model.pt")
    (folder / "configs" / "metadata.json").write_text(json.dumps(_metadata(recipe), indent=2))
    (folder / "configs" / "inference.json").write_text(json.dumps(_INFERENCE, indent=2))
    (folder / "docs" / "README.md").write_text(_README)
    (folder / "scripts" / "__init__.py").touch()
    shutil.copyfile(script, folder / "scripts" / "segment.py")
