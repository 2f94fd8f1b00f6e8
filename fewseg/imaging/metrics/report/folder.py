"""The report's files. They replace those of an earlier report that nobody has edited, and nothing else."""

import base64
import hashlib
import os
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from filelock import FileLock
from jinja2 import Environment, StrictUndefined

from fewseg import __version__
from fewseg.errors import FewsegError
from fewseg.files import append_line, atomic, read_lines
from fewseg.imaging.metrics.report import tables
from fewseg.imaging.metrics.report.contents import Report
from fewseg.imaging.metrics.report.figures import Plot, plots

FILES = (
    "report.html",
    "scores.csv",
    "summary.csv",
    "tables.tex",
    "tables.md",
    *(f"{stem}.{suffix}" for stem in ("dice", "bland-altman") for suffix in ("pdf", "svg")),
)
_RECEIPTS = ".fewseg-report"


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def require_room(folder: Path) -> None:
    """Refuse a folder in which the report would overwrite somebody's work."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise FewsegError(f"--out {folder}: {existing} is not a folder. Name a folder for the report.")
    ours = list(read_lines(folder / _RECEIPTS))
    for path in (folder / name for name in FILES):
        if path.is_symlink() or (path.exists() and not (path.is_file() and _checksum(path.read_bytes()) in ours)):
            raise FewsegError(
                f"{path} already exists, and is not as `fewseg evaluate` left it. Move it, or give another --out."
            )


def _cases(report: Report) -> Iterator[tuple[str, str, list[list[str]]]]:
    """Each case's name, patient, and Dice for each class in each set; the worst of the first set first."""
    step, found = len(report["sets"][0]["classes"]), []
    for start in range(0, step * report["cases"], step or 1):
        sides = [one["rows"][start : start + step] for one in report["sets"]]
        scored = [row["dice"] for row in sides[0] if row["dice"] is not None]
        dice = [[tables.number(row["dice"], 100) for row in rows] for rows in zip(*sides, strict=True)]
        found.append((sum(scored) / len(scored) if scored else 2, sides[0][0]["case"], sides[0][0]["patient"], dice))
    return (case[1:] for case in sorted(found, key=lambda case: case[0]))


def _page(report: Report, figures: list[Plot]) -> str:
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(
        report=report,
        basis=tables.basis(report),
        dice_word=tables.dice_word(report),
        tables=tables.tables(report),
        # As images, in which no script can run and no id can clash.
        figures=[(plot.caption, base64.b64encode(plot.svg).decode()) for plot in figures],
        cases=list(_cases(report)),
        version=__version__,
    )


def write_report(report: Report, folder: Path) -> list[str]:
    figures = plots(report)
    texts = {
        "report.html": _page(report, figures),
        # With the mark by which Excel knows UTF-8.
        "scores.csv": "\ufeff" + tables.scores_csv(report),
        "summary.csv": "\ufeff" + tables.summary_csv(report),
        "tables.tex": tables.latex(report),
        "tables.md": tables.markdown(report),
    }
    contents = {name: text.encode(errors="replace") for name, text in texts.items()}
    for plot in figures:
        contents |= {f"{plot.stem}.pdf": plot.pdf, f"{plot.stem}.svg": plot.svg}
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{_RECEIPTS}.lock"):
        require_room(folder)
        for name in reversed(FILES):
            if name not in contents:
                (folder / name).unlink(missing_ok=True)  # of an earlier report
                continue
            append_line(folder / _RECEIPTS, _checksum(contents[name]))  # first, so that a crash orphans no file
            with atomic(folder / name) as draft:
                draft.write_bytes(contents[name])
    return [str(folder.absolute() / name) for name in FILES if name in contents]
