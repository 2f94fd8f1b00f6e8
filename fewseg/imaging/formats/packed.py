"""Where NRRD and MetaImage keep their voxels, and inflating them. ITK does not notice a wrong checksum; ISA-L does."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import igzip, igzip_lib

from fewseg.imaging.formats import CHUNK, CUT_SHORT, Refusal, fill

_HEADER_LINE = 1 << 20


@dataclass(frozen=True)
class Voxels:
    path: Path
    offset: int
    packed: bool
    """Whether they are one gzip or zlib stream that holds nothing else."""
    big_endian: bool


def is_nrrd(path: Path) -> bool:
    return path.suffix.lower() in (".nrrd", ".nhdr")


def locate(path: Path) -> Voxels:
    fields: dict[str, str] = {}
    nrrd = is_nrrd(path)
    with path.open("rb") as file:
        while "elementdatafile" not in fields and (line := file.readline(_HEADER_LINE)):
            if nrrd and not line.strip():
                break
            key, _, value = line.decode(errors="surrogateescape").partition(": " if nrrd else "=")
            fields[re.sub(r"\s", "", key).lower()] = value.strip()
        end = file.tell()

    def says(key: str, *values: str) -> bool:
        return fields.get(key, "").lower() in values

    name = fields.get("datafile") or fields.get("elementdatafile") or "local"
    place, offset = (path, end) if name.lower() == "local" else (path.parent / name, 0)
    skips = not all(says(key, "", "0") for key in ("lineskip", "byteskip", "headersize"))
    packed = says("encoding", "gzip", "gz") or says("compresseddata", "true")
    big = says("endian", "big") or says("binarydatabyteordermsb", "true") or says("elementbyteordermsb", "true")
    return Voxels(place, offset, packed and not skips and place.is_file(), big)


def _fill_from_zlib(file: BinaryIO, array: np.ndarray) -> None:
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    rest = array.reshape(-1).view(np.uint8)
    while not stream.eof:
        if not (data := file.read(CHUNK // 4) if stream.needs_input else b"") and stream.needs_input:
            raise Refusal(CUT_SHORT)
        chunk = np.frombuffer(stream.decompress(data, CHUNK), np.uint8)[: len(rest)]
        rest[: len(chunk)], rest = chunk, rest[len(chunk) :]
    if len(rest):
        raise Refusal(CUT_SHORT)


def inflate(voxels: Voxels, count: int, dtype: np.dtype) -> np.ndarray:
    array = np.empty(count, dtype.newbyteorder(">" if voxels.big_endian else "<"))
    with voxels.path.open("rb") as file:
        file.seek(voxels.offset)
        if file.peek(2)[:2] == b"\x1f\x8b":
            with igzip.open(file) as stream:
                fill(stream, array)
        else:
            _fill_from_zlib(file, array)
    return array
