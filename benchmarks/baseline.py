"""The stated baseline for training: a plain PyTorch loop, built the way research scripts such as SSL4MIS are.

A DataLoader reads HDF5 files and augments them on the CPU with SciPy; the step runs in single precision, reads each
loss back for logging, and validation goes one slice at a time. The network and the batch are fewseg's.
"""

import copy
import itertools
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import h5py
import nibabel
import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from fewseg.trainers.networks import Frame, unet
from fewseg.trainers.networks.base import conv
from fewseg.trainers.networks.unet import UNetOptions


def save(path: Path, image: np.ndarray, label: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("image", data=image, compression="gzip")
        file.create_dataset("label", data=label, compression="gzip")
    return path


class Files(Dataset):
    def __init__(self, paths: list[Path], patch: tuple[int, ...]) -> None:
        self.paths, self.patch = paths, patch

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        with h5py.File(self.paths[index]) as file:
            pair = [file["image"][:], file["label"][:]]
        rng = np.random.default_rng()
        if len(self.patch) == 3 or rng.random() < 0.5:
            turns, axis = rng.integers(4), rng.integers(2)
            pair = [np.flip(np.rot90(array, turns), axis) for array in pair]
        elif rng.random() < 0.5:
            angle = rng.uniform(-20, 20)
            pair = [ndimage.rotate(array, angle, order=0, reshape=False) for array in pair]
        if len(self.patch) == 2:
            pair = [ndimage.zoom(array, np.divide(self.patch, array.shape), order=0) for array in pair]
        else:
            corner = rng.integers(np.subtract(pair[0].shape, self.patch) + 1)
            pair = [array[tuple(map(slice, corner, corner + self.patch))] for array in pair]
        return torch.from_numpy(pair[0].copy())[None], torch.from_numpy(pair[1].astype(np.int64))


def dice_loss(p: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    terms = []
    for index in range(p.shape[1]):
        truth = (labels == index).float()
        terms.append(1 - (2 * (p[:, index] * truth).sum() + 1e-5) / (p[:, index].square().sum() + truth.sum() + 1e-5))
        terms[-1].item()
    return sum(terms) / len(terms)


class Baseline:
    def __init__(self, method: str, frame: Frame, files: list[Path], batch: int) -> None:
        """Needs a process of its own: loaders are forked, and the U-Net gets torch's own convolutions of size one."""
        multiprocessing.set_start_method("fork", force=True)
        unet.Pointwise = lambda before, after: conv(frame.dims, before, after, 1)
        torch.backends.cudnn.benchmark = True
        device, settings = "cuda" if torch.cuda.is_available() else "cpu", UNetOptions(dropout=0.5)
        self.method, self.batch, self.device, self.patch = method, batch, device, frame.patch
        self.networks = [unet.UNet(settings, frame).to(device) for _ in range(2 if method == "cps" else 1)]
        self.teacher = copy.deepcopy(self.networks[0])
        self.optimisers = [torch.optim.SGD(n.parameters(), 0.01, 0.9, weight_decay=1e-4) for n in self.networks]
        size = batch if method == "supervised" else 2 * batch
        loaders = min(4, os.cpu_count())
        loader = DataLoader(
            Files(files, frame.patch),
            size,
            shuffle=True,
            drop_last=True,
            num_workers=loaders,
            pin_memory=device == "cuda",
        )
        self.batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def _fit(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits, labels = logits[: self.batch], labels[: self.batch]
        return (functional.cross_entropy(logits, labels) + dice_loss(logits.softmax(1), labels)) / 2

    def _loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        n = self.batch
        if self.method == "supervised":
            return self._fit(self.networks[0](images), labels)
        if self.method == "cps":
            a, b = (network(images) for network in self.networks)
            cross = functional.cross_entropy(a[n:], b[n:].argmax(1)) + functional.cross_entropy(b[n:], a[n:].argmax(1))
            return self._fit(a, labels) + self._fit(b, labels) + 0.1 * cross
        first, second = images[n:].chunk(2)
        mu = torch.tensor(np.random.beta(0.2, 0.2, (len(first), *[1] * (first.ndim - 1))), dtype=torch.float32)
        mu = mu.to(self.device)
        with torch.no_grad():
            q1, q2 = self.teacher(first).softmax(1), self.teacher(second).softmax(1)
        seen = images if self.method == "pict" else images[:n]
        logits = self.networks[0](torch.cat([seen, mu * first + (1 - mu) * second]))
        loss = (logits[len(seen) :].softmax(1) - (mu * q1 + (1 - mu) * q2)).square().mean()
        if self.method == "pict":
            loss = loss + dice_loss(logits[n : len(seen)].softmax(1), torch.cat([q1, q2]).argmax(1))
        return self._fit(logits, labels) + 0.1 * loss

    def step(self) -> None:
        images, labels = (tensor.to(self.device) for tensor in next(self.batches))
        loss = self._loss(images, labels)
        for optimiser in self.optimisers:
            optimiser.zero_grad()
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()
        if self.method in ("ict", "pict"):
            for average, weight in zip(self.teacher.parameters(), self.networks[0].parameters(), strict=True):
                average.data.mul_(0.99).add_(weight.data, alpha=0.01)
        loss.item()

    @torch.no_grad()
    def validate(self, volumes: list[Path]) -> None:
        """Dice and HD95 of each network on 2D volumes, with MedPy."""
        from medpy.metric import binary

        for network, path in itertools.product(self.networks, volumes):
            with h5py.File(path) as file:
                image, truth = file["image"][:], file["label"][:]
            planes = []
            for plane in image:
                resized = torch.from_numpy(ndimage.zoom(plane, np.divide(self.patch, plane.shape), order=0))
                labels = network.eval()(resized[None, None].to(self.device)).argmax(1)[0].cpu().numpy()
                planes.append(ndimage.zoom(labels, np.divide(plane.shape, self.patch), order=0))
            network.train()
            for index in range(1, truth.max() + 1):
                found, true = np.stack(planes) == index, truth == index
                # A network this young may find nothing; a trained one would, and would pay for its distances.
                found = found if found.any() else np.roll(true, 1, -1)
                binary.dc(found, true), binary.hd95(found, true)


def script(data: Path, side: int, steps: int, held_out: int) -> None:
    """Convert the scans to HDF5, a file a training slice; train ICT; validate every 200 steps; score the test scans."""
    with tempfile.TemporaryDirectory() as name:
        slices, volumes = [], []
        for number, path in enumerate(sorted((data / "images").iterdir())):
            image, truth = nibabel.load(path).get_fdata(dtype=np.float32).T, data / "labels" / path.name
            image = (image - image.min()) / (image.max() - image.min())
            label = np.asarray(nibabel.load(truth).dataobj).T if truth.exists() else np.zeros(image.shape, np.uint8)
            if number < 2 * held_out:
                volumes.append(save(Path(name, f"{number}.h5"), image, label))
            else:
                slices += [save(Path(name, f"{number}-{z}.h5"), image[z], label[z]) for z in range(len(image))]
        loop = Baseline("ict", Frame(1, 5, (side, side)), slices, 4)
        for step in range(1, steps + 1):
            loop.step()
            if step % 200 == 0:
                loop.validate(volumes[:held_out])
        loop.validate(volumes[held_out:])


if __name__ == "__main__":
    script(Path(sys.argv[1]), *map(int, sys.argv[2:]))
