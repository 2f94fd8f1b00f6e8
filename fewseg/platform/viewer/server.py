"""`serve`: check the options, read the folder, and answer on loopback."""

import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

import uvicorn
from starlette.types import ASGIApp

from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.files import home, require_paths
from fewseg.imaging.classes import segment_key
from fewseg.imaging.naming import counted, some
from fewseg.platform import sizing
from fewseg.platform.environment import jobs_address
from fewseg.platform.on_ray import jobs
from fewseg.platform.registry import models
from fewseg.platform.signals import stop_requests
from fewseg.platform.ui.servers import LOOPBACK, free_port
from fewseg.platform.viewer.contents import Contents
from fewseg.platform.viewer.project import Project, Recipe
from fewseg.platform.viewer.protocol import Protocol
from fewseg.platform.viewer.rounds import Rounds
from fewseg.trainers.presets import stated
from fewseg.trainers.runtime import reuse_freed_memory
from fewseg.trainers.spec import resolve_spec
from fewseg.trust import trust_typed

PORT = 8000
"""Where the extension looks first."""
_PRESET = "quick"
_SECONDS_TO_ANSWER = 30


class Served(TypedDict):
    address: str
    """What to give the viewer as its server."""


def serve(
    data: str | Path,
    *,
    model: str | Path | None = None,
    port: int | None = None,
    classes: Sequence[str] = (),
    method: str | None = None,
    network: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    on_ready: Callable[[Served], object] | None = None,
) -> Served:
    """Serve a data set to 3D Slicer's MONAI Label extension, until Ctrl-C or SIGTERM.

    The viewer fetches the next scan, has it segmented, submits its label and starts trainings. The arguments from
    `method` to `address` are those of `train`, for each round.

    Args:
        data: A folder of scans on this machine. It need have no label; those that are submitted go into it.
        model: The model to begin with: anything that `load_model` takes. By default that of the last round, if any.
        port: By default 8000, or any free one.
        classes: The names of the classes. By default those of a dataset.json, or of the labels' segments.
        method: How to learn from unlabelled scans. By default the preset's.
        network: The architecture of the first round, such as "unet".
        preset: By default "quick", so that a round takes minutes.
        steps: Optimiser steps in each round. By default the preset's.
        minutes: Instead of `steps`: as many as let a round take about this long.
        seed: Decides the initial weights, the patches and their augmentation.
        workers: Processes that train together through Ray Train, one a GPU.
        config: A YAML or JSON file of settings.
        settings: Single settings, such as `{"data.keep_odd": True}`. They win over the file and the other arguments.
        address: A Ray cluster to train on, as http://HOST:8265. It must see `data`. By default `RAY_ADDRESS`.
        on_ready: Called with the address once it answers. By default that is printed.

    Returns:
        The address that was served.

    Example:
        >>> fewseg.serve("scans", classes=["liver", "tumour"], minutes=5)  # doctest: +SKIP
    """
    options: dict[str, Any] = {"method": method, "network": network, "preset": preset, "steps": steps, "seed": seed}
    options |= {"workers": workers, "minutes": minutes, "config": config, "settings": settings, "address": address}
    with suppress(KeyboardInterrupt), stop_requests(), serving(data, model, port, classes, **options) as served:
        (on_ready or (lambda _: say(f"The server is at {served['address']}.")))(served)
        while True:
            time.sleep(60)
    return served


@contextmanager
def serving(
    data: str | Path,
    model: str | Path | None = None,
    port: int | None = None,
    classes: Sequence[str] = (),
    *,
    config: str | Path | None = None,
    address: str | None = None,
    **options: Any,
) -> Iterator[Served]:
    """`serve`, for as long as the block lasts."""
    require_paths(data=data, config=config)
    if "://" in str(data) or not (root := Path(data).expanduser().resolve()).is_dir():
        raise FewsegError(f"{data} is no folder on this machine, and labels are saved in it. Give the scans' folder.")
    names, recipe = _class_names(classes), _recipe(root, config, **options)
    if address := jobs_address(address):
        jobs.list(address)  # a wrong address is best reported now
    with (
        socket.create_server((LOOPBACK, 0 if port == 0 else free_port(LOOPBACK, port, PORT))) as listener,
        tempfile.TemporaryDirectory(prefix="serve-", dir=home()) as scratch,
    ):
        config = Path(config).expanduser().resolve() if config else None
        with closing(Rounds(root, model or recipe.spec.network.start_from, config, address)) as rounds:
            reuse_freed_memory()
            project = Project(root, names, recipe, rounds, Path(scratch))
            _introduce(project.state()[0])
            with _answering(Protocol(project).app(), listener):
                yield {"address": f"http://{LOOPBACK}:{listener.getsockname()[1]}"}


def _class_names(classes: Sequence[str]) -> list[str]:
    names = [" ".join(name.split()) for name in (classes.split(",") if isinstance(classes, str) else classes)]
    if not all(names) or len(set(map(segment_key, names))) < len(names):
        raise FewsegError(f"--classes {','.join(names)}: give each class a name of its own, as in liver,tumour.")
    return names


def _recipe(
    root: Path,
    config: str | Path | None,
    minutes: float | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Recipe:
    sizing.check_minutes(minutes, options.get("steps"))
    trust_typed(options, settings)
    typed = {"preset": stated(config).get("preset", _PRESET)} | stated(None, settings, **options)
    spec = resolve_spec(root, config=config, settings=typed, find_model=models.model_folder)
    if unfit := [key for key in ("labelled", "folds") if getattr(spec.data, key)]:
        raise FewsegError(f"data.{unfit[0]} is for experiments: each round learns from all labels. Leave it out.")
    return Recipe(spec, typed, minutes)


def _introduce(contents: Contents) -> None:
    outside = [entry.name for entry in contents.listing.cases if entry.name not in contents.entries]
    links = (
        f"{some(outside)} are links that lead out of {contents.root}, and are not served. Copy the files in instead."
    )
    if not (contents.entries and contents.cases):
        causes = [links] * bool(outside) + contents.dataset.problems
        raise FewsegError(" ".join([f"{contents.root} has no scan that can be served.", *causes[:3]]))
    for message in [links] * bool(outside) + contents.dataset.problems:
        warn(message)
    if not os.access(contents.root, os.W_OK):
        warn(f"{contents.root} is read-only, so no label can be submitted.")
    for note in contents.dataset.notes:
        say(note)
    say(
        f"{contents.root} has {counted(len(contents.entries), 'scan')}, {contents.dataset.label_files[0]} with a label."
    )


@contextmanager
def _answering(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """In a thread, so that the signals stay ours."""
    options: dict[str, Any] = {"lifespan": "off", "ws": "none", "proxy_headers": False}
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, **options))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise FewsegError("The server could not start; the cause is above.")
            time.sleep(0.01)
        yield
    finally:
        server.should_exit = True
        thread.join(_SECONDS_TO_ANSWER)  # a label may be on its way to the disk
