"""MONAI Label's own client, and the calls that its extension for 3D Slicer makes with it.

`make install` puts the package in a folder of its own, without its dependencies: the client needs only `requests`.
"""

import sys
import time
import warnings
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import numpy as np
import SimpleITK as sitk

CLIENT = Path(sys.prefix, "monai-label", "monailabel", "client", "client.py")
_LEFT_OUT = "background", "foreground_scribbles", "background_scribbles"


def client_module() -> ModuleType:
    spec = spec_from_file_location("monai_label_client", CLIENT)
    module = module_from_spec(spec)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it imports cgi
        spec.loader.exec_module(module)
    return module


class Slicer:
    """Each method is a button. Segments are masks by name, in the order of the viewer's list."""

    def __init__(self, address: str, folder: Path) -> None:
        module = client_module()
        self.folder, self.error = folder, module.MONAILabelClientException
        self.client = module.MONAILabelClient(address, str(folder), "user-xyz")

    def next_sample(self, strategy: str = "suggested") -> str | None:
        self.sample = self.client.next_sample(strategy, {})
        if self.sample.get("id"):
            self.volume = sitk.ReadImage(self.sample["path"])
        return self.sample.get("id")

    def segment(self, **options: object) -> dict[str, np.ndarray]:
        """The extension takes the value n for the nth name, whichever value the answer gives that name."""
        ((name, model),) = self.client.info()["models"].items()
        params = model["config"] | options | {"result_extension": ".nrrd", "result_dtype": "uint8"}
        file, self.answer = self.client.infer(name, self.sample["id"], params)
        self.labels = sitk.ReadImage(file)
        names = sorted(self.answer["label_names"], key=self.answer["label_names"].get)
        return {name: sitk.GetArrayFromImage(self.labels) == place for place, name in enumerate(names, 1)}

    def submit(self, segments: dict[str, np.ndarray]) -> dict:
        """`idx` counts every segment, and the voxels' values only those that are exported."""
        info = [{"name": name, "idx": idx} for idx, name in enumerate(segments, 1) if name not in _LEFT_OUT]
        values = np.zeros(self.volume.GetSize()[::-1], np.int16)
        for value, segment in enumerate(info, 1):
            values[segments[segment["name"]]] = value
        image = sitk.GetImageFromArray(values)
        image.CopyInformation(self.volume)
        sitk.WriteImage(image, path := str(self.folder / "tmp1234.nii.gz"))
        return self.client.save_label(self.sample["id"], path, params={"label_info": info, "model": ""})

    def train(self, **options: object) -> dict:
        ((name, trainer),) = self.client.info()["trainers"].items()
        return self.client.train_start(name, trainer["config"] | options)

    def watch(self, pause: float = 5) -> tuple[dict, list[dict]]:
        """The training's last status, and what its progress bar was given."""
        seen = []
        while (status := self.client.train_status())["status"] == "RUNNING":
            seen += self.client.info()["train_stats"].values()
            time.sleep(pause)
        return status, seen
