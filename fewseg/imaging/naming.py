"""Names: which label is which image's, which cases one patient's, which masks one class's; and listing them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

_IMAGE = r"images?|imaging|img|data|volumes?|scans?"
_LABEL = r"labels?|labelmap|lbl|masks?|segs?|segmentations?|gt|ground[ _-]?truth|annotations?"
_ROLE = rf"{_IMAGE}|{_LABEL}|pred|prediction"
_AFFIXES = re.compile(rf"^({_ROLE})[ _.-]?(?=\d)|^({_ROLE})[ _.-]|(([ _.-]|(?<=\d))({_ROLE})|[ _.-](\d+label|nii))+$")
_NAMES_A_LABEL = re.compile(rf"(?<![a-z])({_LABEL})(?![a-z])", re.I)
_PATIENT = (
    re.compile(r"(.*?(?<![a-z])(?:patient|pat|pt|p|subject|subj|sub|case)[ _-]?\d+)[ _.-]", re.I),
    re.compile(r"(sub-[a-z\d]+)_", re.I),
    re.compile(r"(.*?\d.*?)[ _.-](?:(?:frame|slice|ses|session|visit|phase|tp|echo)[ _-]?\d+|E[DS]\b)", re.I),
)
_NUMBERED = re.compile(r"(.*[^\W\d_]{3})[ _.-]*\(?\d+\)?")
# Things of which each number is a class of its own.
_NUMBERS_ARE_CLASSES = re.compile(
    r"(?<![a-z])(rib|vertebra|dis[ck]|tooth|teeth|metacarp|metatars|phalan|finger|toe|lobe|segment|level|station|zone"
    r"|layer|grade|gleason|type|class|label|organ|structure|tissue|region|area)",
    re.I,
)
_LABEL_STUDIO = re.compile(r".*annotation-\d+-by-.+?-(?:tag|\w*labels?)-(.+)-\d+")


def composed(text: str) -> str:
    """One spelling for what looks alike: macOS stores "é" as two characters, and pasted text has odd spaces."""
    if text.isascii():
        return text
    return "".join(letter for letter in unicodedata.normalize("NFKC", text) if unicodedata.category(letter) != "Cf")


def names_a_label(name: str) -> bool:
    return bool(_NAMES_A_LABEL.search(name))


def family_of(name: str) -> str:
    """`lesion` for `lesion_2`, whose number may count objects; any other name, such as `rib_2`, as it is."""
    numbered = _NUMBERED.fullmatch(name)
    return numbered[1] if numbered and not _NUMBERS_ARE_CLASSES.search(name) else name


def class_of_mask(name: str, others: Collection[str]) -> str:
    """The class of one of a case's masks. Label Studio numbers every stroke, and others all but the first."""
    if stroke := _LABEL_STUDIO.fullmatch(name):
        return stroke[1]
    return family_of(name) if family_of(name) in others else name


def pair(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """Match names that are equal, then those that only a word such as `_mask` tells apart, if no third is like them."""
    left, right = set(names), set(others)
    pairs = {name: name for name in left & right}
    for drop in ("", "_0000", "_ct"):
        alike: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, rest in enumerate((left - set(pairs), right - set(pairs.values()))):
            for name in rest:
                alike[_AFFIXES.sub("", composed(name).casefold().removesuffix(drop))][side].append(name)
        pairs |= {ours[0]: theirs[0] for ours, theirs in alike.values() if len(ours) == len(theirs) == 1}
    return pairs


def patient_of(name: str, pattern: str | None = None) -> str:
    """`patient007_frame02` is `patient007`'s; a name that shows no patient is a patient of its own."""
    for rule in [re.compile(pattern)] if pattern else _PATIENT:
        if match := rule.search(name):
            return match[1 if rule.groups else 0] or name
    return name


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], shown: int = 5) -> str:
    names = list(names)
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
