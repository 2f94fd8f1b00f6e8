"""`predict` beside MONAI, with neither side flipping or cleaning, and `suggest` beside a ranking by entropy."""

from collections.abc import Iterator
from pathlib import Path

import fewseg
from benchmarks import monai_peer
from benchmarks.measure import Row, call, command, loaded, python
from benchmarks.scans import train_model, voxels, write_scans

# Count, shape and voxel size. The small scans are on the model's own grid, so the network is most of their cost.
INPUTS = {
    "100 scans of 64 x 64 x 48": (100, (48, 64, 64), 2),
    "1 CT of 512 x 512 x 345": (1, (345, 512, 512), 0),
    "1 CT of 1024 x 1024 x 860": (1, (860, 1024, 1024), 0),
}


def _predicting(scratch: Path, model: Path) -> Iterator[Row]:
    for number, (name, (count, shape, mm)) in enumerate(INPUTS.items()):
        folder = scratch / str(number)
        scans = call(write_scans, folder, count, 0, shape, mm).result / "images"
        ours = command("predict", model, scans, "--out", folder / "ours", "--no-tta", "--no-clean")
        if number == len(INPUTS) - 1:
            yield Row(
                "`predict`",
                "command",
                name,
                ours,
                note="Ten times the voxels; MONAI's pipeline would not fit in memory",
            )
            continue
        theirs = python("-m", monai_peer.__name__, model, scans, folder / "theirs")
        a, b = (voxels(folder / side / "scan0000.nii.gz") for side in ("ours", "theirs"))
        yield Row("`predict`", "command", name, ours, "MONAI", theirs, f"{(a == b).mean():.1%} of voxels agree")
        ours = loaded(["nibabel"], fewseg.predict, model, scans, folder / "ours again", tta=False, clean=False)
        yield Row("`predict`", "Python", name, ours, "MONAI", call(monai_peer.label, model, scans, folder / "theirs"))


def _suggesting(folder: Path, model: Path) -> Iterator[Row]:
    name, peer = "100 scans of 64 x 64 x 48", "MONAI, by entropy"
    data = call(write_scans, folder / "data", 100, 1, (48, 64, 64), 2).result
    ours = command("suggest", model, data, "--count", 2, "--out", folder / "ours")
    theirs = python("-m", monai_peer.__name__, model, data / "images", folder / "theirs", 2)
    yield Row("`suggest`", "command", name, ours, peer, theirs)
    ours = loaded(["nibabel"], fewseg.suggest, model, data, 2, out=folder / "ours again")
    theirs = call(monai_peer.label, model, data / "images", folder / "theirs", 2)
    yield Row("`suggest`", "Python", name, ours, peer, theirs, "Warm cache")


def run(scratch: Path) -> Iterator[Row]:
    model = call(train_model, scratch).result
    yield from _predicting(scratch, model)
    yield from _suggesting(scratch / "suggest", model)
