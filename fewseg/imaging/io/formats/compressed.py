"""Where NRRD and MetaImage keep their voxels, and inflating them. ITK does not notice a wrong checksum; ISA-L does."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import igzip, igzip_lib

from fewseg.imaging.io.formats import CHUNK, CUT_SHORT, SURPLUS, TOO_LONG, FormatError, fill
from fewseg.imaging.io.formats.text_headers import is_nrrd, read_fields


@dataclass(frozen=True)
class Voxels:
    path: Path
    offset: int
    compressed: bool
    """Whether they are one gzip or zlib stream that holds nothing else."""
    big_endian: bool


def locate(path: Path) -> Voxels:
    nrrd, (fields, end) = is_nrrd(path), read_fields(path)

    def field(of_nrrd: tuple[str, ...], of_meta: tuple[str, ...]) -> str:
        return next((fields[key] for key in (of_nrrd if nrrd else of_meta) if fields.get(key, "0") != "0"), "")

    name = field(("data file", "datafile"), ("ElementDataFile",))
    inside = not name or (not nrrd and name.lower() == "local")
    place, offset = (path, end) if inside else (path.parent / name, 0)
    skips = field(("line skip", "lineskip", "byte skip", "byteskip"), ("HeaderSize",))
    compressed = field(("encoding",), ("CompressedData",)).lower() in ("gzip", "gz", "true")
    big = field(("endian",), ("BinaryDataByteOrderMSB", "ElementByteOrderMSB")).lower() in ("big", "true")
    return Voxels(place, offset, compressed and not skips and place.is_file(), big)


def _fill_from_zlib(file: BinaryIO, array: np.ndarray) -> None:
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    buffer, filled = array.reshape(-1).view(np.uint8), 0
    while not stream.eof and filled < len(buffer) + SURPLUS:
        if not (data := file.read(CHUNK // 4) if stream.needs_input else b"") and stream.needs_input:
            raise FormatError(CUT_SHORT)
        chunk = np.frombuffer(stream.decompress(data, CHUNK), np.uint8)
        buffer[filled : filled + len(chunk)] = chunk[: max(0, len(buffer) - filled)]
        filled += len(chunk)
    if not stream.eof or filled < len(buffer):
        raise FormatError(CUT_SHORT if stream.eof else TOO_LONG)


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
