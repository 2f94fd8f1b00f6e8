"""Finding a run by its name, or by the start of its id."""

from datetime import datetime

from fewseg.console import printable
from fewseg.errors import FewsegError
from fewseg.platform import results
from fewseg.platform.tracking import store

_LONGEST = 200
_SHOWN = 10


def could_be_one(text: str) -> bool:
    """Whether `text` may be a run's name, and is not plainly a path or a URI."""
    is_place = "/" in text or "\\" in text or text.startswith((".", "~", "runs:", "models:"))
    return 0 < len(text) <= _LONGEST and text == printable(text).strip() and not is_place


def check_name(name: str | None) -> None:
    """Refuse a name by which the run could not be found."""
    if name is None:
        return
    if not (isinstance(name, str) and could_be_one(name)) or name[0] == "-" or store.RUN_ID.fullmatch(name):
        raise FewsegError(
            f"--name {name!r}: give 1 to {_LONGEST} printable characters, with no slash or outer space, that do not "
            "look like a path, an option or a run's id."
        )


def described(record: results.Record) -> str:
    started = datetime.fromtimestamp(record["started"])
    return f"{record['id']}  {started:%Y-%m-%d %H:%M}  {record['status']}  {printable(record['name'] or '')}"


def listed(records: list[results.Record]) -> str:
    lines = [*map(described, records[:_SHOWN]), *[f"and {len(records) - _SHOWN} more"] * (len(records) > _SHOWN)]
    return "\n".join(f"  {line}" for line in lines)


def find_run(text: str) -> str | None:
    """The id of the one run that `text` fits, if any. A whole id needs no store."""
    if store.RUN_ID.fullmatch(text):
        return text
    if not text:  # every id starts so, and it is what an unset variable gives
        return None
    fitting = [run for run in results.list_runs() if run["name"] == text or run["id"].startswith(text.lower())]
    if len(fitting) > 1:
        raise FewsegError(f"{text!r} fits {len(fitting)} runs. Give enough of the id of one:\n{listed(fitting)}")
    return fitting[0]["id"] if fitting else None
