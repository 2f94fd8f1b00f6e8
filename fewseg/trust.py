"""Importing a user's own class, named as `module:Class`. Importing runs code, and the name may come from a stranger.

So a module is imported only if the user has named it: on the command line, in a call, or in `FEWSEG_TRUST`.
"""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pkgutil import resolve_name
from typing import Any, TypeVar

from fewseg.errors import FewsegError
from fewseg.settings import flattened

VARIABLE = "FEWSEG_TRUST"

T = TypeVar("T")

_named: set[str] = set()


def trusted_modules() -> set[str]:
    """What the user trusts here; `trust_modules` takes it in another process."""
    listed = os.environ.get(VARIABLE, "").replace(",", " ").split()
    return _named | {name.partition(":")[0] for name in listed}


def trust_modules(modules: Iterable[str]) -> None:
    _named.update(modules)


def trust_variable() -> dict[str, str]:
    """`trusted_modules`, for the environment of another process."""
    return {VARIABLE: ",".join(sorted(modules))} if (modules := trusted_modules()) else {}


def trust_typed(*arguments: object) -> None:
    """Trust the methods and networks in mappings of settings or options that came from the user, not from a file."""
    for given in arguments:
        for key, value in flattened(given if isinstance(given, Mapping) else {}).items():
            if key.startswith(("method", "network")) and key != "network.start_from":
                trust_modules(re.findall(r"([\w.]+):\w", str(value)))


def own_class(kind: str, name: str, base: type[T]) -> type[T]:
    """The subclass of `base` that `name` stands for. One that the program has imported itself needs no trust."""
    module, _, attribute = name.partition(":")
    found: Any = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    if found is None:
        if not re.fullmatch(r"[\w.]+:[\w.]+", name):
            raise FewsegError(f"The {kind} {name!r} is not of the form module:Class.")
        if module not in trusted_modules():
            raise FewsegError(
                f"A model, run or settings file names the {kind} {name!r}, and importing {module} would run its code. "
                f"If you trust that module, set {VARIABLE}={module} and try again."
            )
        try:
            found = resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise FewsegError(f"Cannot import the {kind} {name!r}: {error}. Is its module on PYTHONPATH?") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise FewsegError(f"The {kind} {name!r} is not a subclass of {base.__name__}; see docs/methods.md.")
    _named.add(module)  # workers must import what this process has
    return found
