"""The command line: one thin module a command, each importing its work only when it runs."""

import pkgutil
import sys
from importlib import import_module

from fewseg.cli._app import app
from fewseg.console import say
from fewseg.errors import FewsegError

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def main() -> None:
    try:
        app(prog_name="fewseg")
    except (FewsegError, OSError) as error:
        from fewseg.platform.faults import explained

        say(f"Error: {explained(error)}", "red")
        sys.exit(2)
