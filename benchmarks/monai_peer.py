"""The peer for `predict` and `suggest`: MONAI's usual pipeline, with fewseg's network, spacing, patch and overlap.

python -m benchmarks.monai_peer MODEL SCANS OUT [COUNT]
"""

import sys
from pathlib import Path

import torch
from monai import transforms
from monai.inferers import sliding_window_inference

from fewseg.trainers.inference.model import Model
from fewseg.trainers.inference.sliding_window import OVERLAP


@torch.no_grad()
def label(model_folder: Path | str, scans: Path | str, out: Path | str, count: int | str | None = None) -> None:
    """Load, resample, slide a window, invert and save. With `count`, only that many scans of the highest entropy."""
    model, paths = Model.load(model_folder), sorted(Path(scans).iterdir())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = model.network.to(device)
    inward = transforms.Compose(
        [
            transforms.LoadImaged("image", ensure_channel_first=True),
            transforms.Orientationd("image", "SPL"),
            transforms.ScaleIntensityRanged(
                "image", min(model.plan.windows[0]), max(model.plan.windows[0]), 0, 1, clip=True
            ),
            transforms.Spacingd("image", model.plan.spacing),
        ]
    )
    outward = transforms.Compose(
        [
            transforms.Invertd("labels", inward, "image", nearest_interp=False),
            transforms.AsDiscreted("labels", argmax=True),
            transforms.SaveImaged(
                "labels",
                output_dir=out,
                output_postfix="",
                separate_folder=False,
                output_dtype="uint8",
                print_log=False,
            ),
        ]
    )

    def predicted(path: Path) -> dict:
        case = inward({"image": path})
        image = case["image"][None].to(device)
        logits = sliding_window_inference(image, model.plan.patch, 2, network, OVERLAP, mode="gaussian")
        return case | {"labels": logits[0].softmax(0)}

    if count:
        paths = sorted(paths, key=lambda path: -float(torch.special.entr(predicted(path)["labels"]).mean()))
        del paths[int(count) :]
    for path in paths:
        outward(predicted(path))


if __name__ == "__main__":
    label(*sys.argv[1:])
