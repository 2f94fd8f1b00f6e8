"""The one exception that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class FewsegError(Exception):
    """A fault that the user can mend. The message names the file or setting, the cause and the mend."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one if any is near."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1) or (choices if len(choices) == 1 else [])
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices) or 'none'}."
    return f"Unknown {kind} {name!r}. {hint}"
