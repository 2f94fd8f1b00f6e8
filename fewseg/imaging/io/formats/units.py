"""Units of length, as headers spell them."""

import re

from fewseg.imaging.io.formats import FormatError
from fewseg.imaging.naming import composed

_METRIC = {"": 1e3, "c": 10.0, "centi": 10.0, "m": 1.0, "milli": 1.0, "n": 1e-6, "nano": 1e-6}
_METRIC |= dict.fromkeys(("u", "μ", "\\u00b5", "micro", "\ufffd"), 1e-3)  # the last is a micro sign in Latin-1
_OTHERS = {"micron": 1e-3, "inch": 25.4, "inche": 25.4, "in": 25.4, "å": 1e-7, "angstrom": 1e-7}
_NO_LENGTH = ("pixel", "px", "voxel", "unit", "a.u.")


def millimetres(unit: str) -> float | None:
    """How many mm `unit` is, or None if it is no length. A unit that is left out is the mm of medical images."""
    word = composed(unit).strip().casefold()
    if word in ("", "?", "???"):
        return 1.0
    if (metric := re.fullmatch(r"(.*?)(m|met(er|re)s?)", word)) and metric[1] in _METRIC:
        return _METRIC[metric[1]]
    if (word := word.removesuffix("s")) in _OTHERS or word in _NO_LENGTH:
        return _OTHERS.get(word)
    raise FormatError(f"it gives its voxel size in {unit!r}, which is no known unit of length. Give it in mm.")


def in_mm(size: object, unit: str) -> float | None:
    """A size that a header gives as a number or as text; None if it gives none."""
    mm = None if size is None else millimetres(unit)
    return mm and mm * float(str(size))
