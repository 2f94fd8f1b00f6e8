"""The text headers of NRRD and MetaImage. ITK drops their units, and gives 1 mm for a size that they leave out."""

import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fewseg.imaging.geometry import Grid
from fewseg.imaging.io.formats.units import in_mm, millimetres

_LONGEST_LINE = 1 << 20
_NRRD_PLACE = ("space", "space dimension", "space directions", "space origin")
_META_PLACE = ("TransformMatrix", "Rotation", "Orientation", "Offset", "Position", "Origin", "AnatomicalOrientation")
_SPATIAL_KINDS = ("domain", "space", "time", "???", "none")


def is_nrrd(path: Path) -> bool:
    return path.suffix.lower() in (".nrrd", ".nhdr")


def read_fields(path: Path) -> tuple[dict[str, str], int]:
    """The fields, and where the header ends. Only those spelt as ITK requires count: any other is free text."""
    nrrd, fields = is_nrrd(path), dict[str, str]()
    with path.open("rb") as file:
        while "ElementDataFile" not in fields and (line := file.readline(_LONGEST_LINE)):
            if nrrd and not line.strip():
                break
            key, _, value = line.decode(errors="surrogateescape").partition(": " if nrrd else "=")
            fields[key.lower() if nrrd else key.strip()] = value.strip()
        return fields, file.tell()


@dataclass(frozen=True)
class Statement:
    """What a header says of its geometry, along (x, y, z) as far as it has them."""

    placed: bool
    """Whether it says where the voxels lie."""
    sizes: Sequence[str] | None
    """As written; None if they are part of the place."""
    units: Sequence[str]

    def grid(self, raw: Grid) -> Grid:
        """The true grid, given the one that ITK reads."""
        units = [*self.units, "", "", ""][:3]
        sizes = [1] * 3 if self.sizes is None else self.sizes
        plain = Grid.plain(raw.shape, [*map(in_mm, sizes, units), None, None, None][2::-1])
        if not self.placed:
            return plain
        if plain.affine is None:
            return replace(raw, stated=0)
        scale = np.diag([*(millimetres(unit) or 1 for unit in units), 1])
        # Labels that were drawn in a program built on ITK come back without the unit.
        return Grid(raw.shape, scale @ raw.matrix, stated=plain.stated).or_else(raw.matrix)


def _quoted(text: str) -> list[str]:
    return re.findall(r'"(.*?)"', text.encode(errors="surrogateescape").decode(errors="replace"))


def statement_of(path: Path) -> Statement:
    fields, _ = read_fields(path)
    if not is_nrrd(path):
        sizes = (fields.get("ElementSpacing") or fields.get("ElementSize", "")).split()
        return Statement(any(map(fields.get, _META_PLACE)), sizes, [fields.get("DistanceUnits", "")] * len(sizes))
    if "(" in (fields.get("space directions") or fields.get("spacedirections", "")):
        return Statement(True, None, _quoted(fields.get("space units") or fields.get("spaceunits", "")))
    sizes = fields.get("spacings", "").split()
    units = _quoted(fields.get("units", "")) or [""] * len(sizes)
    kinds = fields.get("kinds", "").lower().split() or ["domain"] * len(sizes)
    axes = [axis for axis, kind in enumerate(kinds[: len(sizes)]) if kind in _SPATIAL_KINDS][:3]
    lengths = [sizes[axis] if kinds[axis] != "time" else "nan" for axis in axes]
    return Statement(False, lengths, [units[axis] if kinds[axis] != "time" else "" for axis in axes])


def _edit(path: Path, dropped: Collection[str], added: dict[str, str]) -> None:
    separator, anchor = (": ", "encoding") if is_nrrd(path) else (" = ", "DimSize")
    edited = path.with_name(f"{path.name}.edited")
    with path.open("rb") as old, edited.open("wb") as new:
        for line in old.read(read_fields(path)[1]).splitlines(keepends=True):
            key = line.decode(errors="replace").partition(separator)[0]
            if key == anchor:
                new.writelines(f"{name}{separator}{value}\n".encode() for name, value in added.items())
            if key not in dropped and key not in added:
                new.write(line)
        shutil.copyfileobj(old, new)
    edited.replace(path)


def restate(path: Path, statement: Statement, axes: int, has_components: bool) -> None:
    """Make the header that ITK wrote at `path` say what `statement` does, and no more."""
    units = [unit.replace("\ufffd", "u") for unit in [*statement.units, "", "", ""][:axes]]
    quoted, sizes = [f'"{unit}"' for unit in units], list(statement.sizes or ())[:axes]
    dropped, added = list[str](), dict[str, str]()
    if not is_nrrd(path):
        dropped += [] if statement.placed else _META_PLACE
        dropped += [] if sizes else ["ElementSpacing"]
        added |= {"ElementSpacing": " ".join(sizes)} if 0 in map(float, sizes) else {}
        added |= {"DistanceUnits": units[0]} if units[0] else {}
    elif statement.placed:
        added |= {"space units": " ".join(quoted)} if any(units) else {}
    else:
        dropped += _NRRD_PLACE
        if sizes:
            added["spacings"] = " ".join(["nan"] * has_components + sizes)
            added["units"] = " ".join(['""'] * has_components + quoted)
    if dropped or added:
        _edit(path, dropped, added)
