"""Users' text in LaTeX and Markdown, where it must stay text."""

import re

_LATEX = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break it would start an option
    "±": r"$\pm$",
}


def latex_text(plain: str) -> str:
    return " ".join(plain.split()).translate(str.maketrans(_LATEX))


def markdown_text(plain: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#~$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", " ".join(plain.split()))
