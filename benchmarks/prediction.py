"""`fewseg predict` on a 512 x 512 x 345 CT beside MONAI's usual pipeline, each as a fresh process.

Both get the same trained 3D network, spacing, patch and overlap, without test-time augmentation or cleaning.
"""

import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np

from benchmarks.measure import python

OVERLAP = 0.25


def monai_pipeline(folder: str, scan: str, out: str) -> None:
    import torch
    from monai import transforms
    from monai.inferers import sliding_window_inference

    from fewseg.trainers.model import Model

    model = Model.load(folder)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inward = transforms.Compose(
        [
            transforms.LoadImaged("image", ensure_channel_first=True),
            transforms.Orientationd("image", "SPL"),
            transforms.ScaleIntensityRanged("image", *model.plan.windows[0], 0, 1, clip=True),
            transforms.Spacingd("image", model.plan.spacing),
        ]
    )
    outward = transforms.Compose(
        [
            transforms.Activationsd("labels", softmax=True),
            transforms.Invertd("labels", inward, "image", nearest_interp=False),
            transforms.AsDiscreted("labels", argmax=True),
            transforms.SaveImaged(
                "labels", output_dir=out, output_postfix="", separate_folder=False, output_dtype="uint8"
            ),
        ]
    )
    case = inward({"image": scan})
    with torch.no_grad():
        image, network = case["image"][None].to(device), model.network.to(device)
        logits = sliding_window_inference(image, model.plan.patch, 2, network, OVERLAP, mode="gaussian")
    outward(case | {"labels": logits[0]})


def make_inputs(folder: Path) -> None:
    from scipy import ndimage

    from fewseg.imaging.phantom import write_phantom
    from fewseg.trainers.job import run_job
    from fewseg.trainers.reporting import Reporter
    from fewseg.trainers.spec import resolve_spec

    data = write_phantom(folder / "data", cases=3, shape=(96, 144, 144))
    settings = {"plan.context": 0, "plan.patch_3d": 48, "scoring.validations": 1}
    run_job(resolve_spec(data, method="supervised", preset="quick", steps=100, settings=settings), folder, Reporter())
    small = nibabel.load(next((data / "images").iterdir()))
    zoom = np.divide((512, 512, 345), small.shape)
    large = ndimage.zoom(np.asarray(small.dataobj), zoom, order=0)
    large += np.random.default_rng(0).integers(-15, 16, large.shape, np.int16)
    nibabel.save(nibabel.Nifti1Image(large, small.affine @ np.diag([*(1 / zoom), 1])), folder / "ct.nii.gz")


def run() -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        python("-m", __name__, folder)
        model, scan = folder / "model", folder / "ct.nii.gz"
        options = "--no-tta", "--no-clean", "--overlap", OVERLAP
        ours, memory = python("-m", "fewseg", "predict", model, scan, "--out", folder / "ours", *options)
        theirs, their_memory = python("-m", __name__, model, scan, folder / "theirs")
        a, b = (np.asarray(nibabel.load(folder / name / scan.name).dataobj) for name in ("ours", "theirs"))
    note = f"peak {memory:.1f} GB against {their_memory:.1f} GB; {(a == b).mean():.1%} of voxels agree"
    return [{"task": "predict a 512 x 512 x 345 CT", "ours": ours, "peer": "MONAI", "theirs": theirs, "note": note}]


if __name__ == "__main__":
    if len(sys.argv) == 2:
        make_inputs(Path(sys.argv[1]))
    else:
        monai_pipeline(*sys.argv[1:])
