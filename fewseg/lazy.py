"""Names that a package offers without importing them until they are used."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_names(package: str, homes: Mapping[str, str]) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of `package`. `homes` gives each name's "module:attribute" or "module" in it."""

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name, obj=sys.modules[package])
        module, _, attribute = homes[name].partition(":")
        home = import_module(f"{package}.{module}")
        return getattr(home, attribute) if attribute else home

    def names() -> list[str]:
        return sorted({*vars(sys.modules[package]), *homes})

    return load, names
