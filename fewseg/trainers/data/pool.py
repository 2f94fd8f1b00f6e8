"""Training cases resident on the device: all of them if they fit, else a window that rotates through them."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fewseg.imaging.classes import IGNORE
from fewseg.imaging.planning.plan import Plan
from fewseg.trainers.data.cache import Prepared

# A rotating window takes in one voxel for this many that training reads.
_REUSE = 4
_LEAST_SLOTS = 4


@dataclass(frozen=True)
class _Piece:
    """Slices `start` to `stop` of a case."""

    case: int
    start: int
    stop: int
    voxels: int


def voxel_bytes(plan: Plan) -> int:
    return 2 * plan.channels + 1


class Pool:
    """Cases of any shapes in flat tensors whose addresses never change, as a CUDA graph requires.

    What is resident depends on the seed, the step and the pseudo-labels alone, so resuming changes nothing.
    """

    def __init__(
        self, cases: Sequence[Prepared], plan: Plan, batch: int, budget: int, seed: int, device: torch.device
    ) -> None:
        self.cases, self.plan, self.seed = cases, plan, seed
        self.pseudo_labels: dict[int, bytes] = {}
        needed, room = sum(math.prod(case.shape) for case in cases), budget // voxel_bytes(plan)
        self.rotates = needed > room
        self._all = self._cut(room // _LEAST_SLOTS if self.rotates else needed)
        self._slot_voxels = max(piece.voxels for piece in self._all)
        slots = min(len(self._all), max(1, room // self._slot_voxels)) if self.rotates else len(self._all)
        capacity = slots * self._slot_voxels if self.rotates else needed
        self._period = max(1, round(_REUSE * self._slot_voxels / (batch * math.prod(plan.patch))))
        anchors = int(np.clip(64 * max(piece.stop - piece.start for piece in self._all), 128, 2048))

        self.image = torch.zeros(capacity, plan.channels, dtype=torch.half, device=device)
        self.labels = torch.zeros(capacity, dtype=torch.uint8, device=device)
        self.offsets = torch.zeros(slots, dtype=torch.long, device=device)
        self.shapes = torch.ones(slots, 3, dtype=torch.long, device=device)
        self.chances = torch.zeros(slots, device=device)
        self.anchors = torch.zeros(slots, 2, anchors, 3, dtype=torch.int32, device=device)
        """For each slot, voxels to centre patches on: a row from anywhere, and a row from the structures."""
        self.undrawn = torch.zeros(slots, IGNORE, dtype=torch.bool, device=device)
        self.any_undrawn = any(case.undrawn for case in cases)
        self._order = self._shuffled(self._all)
        self._turn: int | None = None

    def _cut(self, limit: int) -> list[_Piece]:
        pieces = []
        least = self.plan.patch[0] if self.plan.dims == 3 else 1
        for index, case in enumerate(self.cases):
            depth, area = case.shape[0], math.prod(case.shape[1:])
            parts = max(1, min(math.ceil(depth / max(1, limit // area)), depth // least))
            for slices in np.array_split(np.arange(depth), parts):
                pieces.append(_Piece(index, int(slices[0]), int(slices[-1]) + 1, len(slices) * area))
        return pieces

    def _shuffled(self, pieces: list[_Piece]) -> list[_Piece]:
        return [pieces[index] for index in np.random.default_rng(self.seed).permutation(len(pieces))]

    @staticmethod
    def pack(labels: np.ndarray) -> bytes:
        return zlib.compress(labels.tobytes(), 1)

    def use_pseudo_labels(self, pseudo_labels: dict[int, bytes]) -> None:
        """From now on sample only these cases, with these `pack`ed label maps."""
        self.pseudo_labels = pseudo_labels
        self._order = self._shuffled([piece for piece in self._all if piece.case in pseudo_labels or not pseudo_labels])
        self._turn = None

    def advance(self, step: int) -> None:
        """Make resident what `step` samples from."""
        slots = min(len(self.offsets), len(self._order))
        turn = step // self._period if slots < len(self._order) else 0
        if turn == self._turn:
            return
        first = turn if self._turn is None else max(turn, self._turn + slots)
        if self._turn is None:
            self.chances.zero_()
        offset = 0
        for position in range(first, turn + slots):
            piece, slot = self._order[position % len(self._order)], position % slots
            self._load(piece, slot, slot * self._slot_voxels if self.rotates else offset, position)
            offset += piece.voxels
        self._turn = turn

    def _load(self, piece: _Piece, slot: int, offset: int, position: int) -> None:
        case, slices = self.cases[piece.case], slice(piece.start, piece.stop)
        shape, span = (piece.stop - piece.start, *case.shape[1:]), slice(offset, offset + piece.voxels)
        self.image[span] = torch.from_numpy(case.image()[:, slices]).flatten(1).T
        labels = case.labels()
        if piece.case in self.pseudo_labels:
            labels = np.frombuffer(bytearray(zlib.decompress(self.pseudo_labels[piece.case])), np.uint8).reshape(
                case.shape
            )
        if labels is not None:
            labels = labels[slices]
            self.labels[span] = torch.from_numpy(labels).flatten()
        known = np.arange(shape[0]) if labels is None else np.flatnonzero(labels.min((1, 2)) != IGNORE)
        generator = np.random.default_rng([self.seed, position])
        self.anchors[slot] = torch.from_numpy(_anchors(labels, known, shape, self.anchors.shape[2], generator))
        self.offsets[slot], self.shapes[slot] = offset, torch.tensor(shape)
        self.undrawn[slot] = torch.from_numpy(np.isin(np.arange(IGNORE), case.undrawn))
        # In 2D every labelled slice counts alike, in 3D every case. Never zero: a window may hold no label at all.
        self.chances[slot] = max(len(known), 1e-6) / (case.shape[0] if self.plan.dims == 3 else 1)


def _anchors(
    labels: np.ndarray | None, known: np.ndarray, shape: tuple[int, ...], count: int, generator: np.random.Generator
) -> np.ndarray:
    """(2, count, 3) voxels: anywhere on the `known` slices, and on the structures, each class as often as the next."""
    anywhere = generator.integers(shape, size=(count, 3))
    if len(known):
        anywhere[:, 0] = np.resize(generator.permutation(known), count)
    found = np.flatnonzero((labels != 0) & (labels != IGNORE)) if labels is not None else np.zeros(0, int)
    if labels is None or not len(found):
        return np.stack([anywhere, anywhere])
    classes = labels.reshape(-1)[found]
    present = generator.permutation(np.flatnonzero(np.bincount(classes)))
    picks = [generator.choice(found[classes == index], math.ceil(count / len(present))) for index in present]
    return np.stack([anywhere, np.stack(np.unravel_index(np.stack(picks, 1).ravel()[:count], shape), 1)])
