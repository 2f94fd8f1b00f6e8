"""The options that `train`, `tune` and `compare` share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fewseg.console import say

# Text, not a path: a path would lose a slash of s3://.
Data = Annotated[str, typer.Argument(metavar="DATA", help="The data set: a folder or an s3:// prefix.")]
Method = Annotated[str | None, typer.Option(help="How to learn from unlabelled scans, such as pict or supervised.")]
Network = Annotated[str | None, typer.Option(help="The architecture, such as unet.")]
Preset = Annotated[str | None, typer.Option(help="default (sized for the device), quick (minutes on a CPU) or paper.")]
Labelled = Annotated[
    int | None, typer.Option(metavar="PATIENTS", help="Use the labels of this many patients and hide the rest.")
]
Folds = Annotated[
    int | None, typer.Option(metavar="K", help="Score every labelled patient once, by K-fold cross-validation.")
]
Steps = Annotated[int | None, typer.Option(help="Training steps; by default the preset's.")]
Minutes = Annotated[float | None, typer.Option(help="Instead of --steps: as many as one training takes in this time.")]
Seed = Annotated[int | None, typer.Option(help="The random seed.")]
Workers = Annotated[int | None, typer.Option(help="Processes that train together through Ray, one a GPU.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML or JSON file of settings.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")]
Parallel = Annotated[
    int | None, typer.Option(help="Trainings at a time; more than there are GPUs share them. By default, what fits.")
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write the files; by default the run's folder.")]
Address = Annotated[
    str | None, typer.Option(metavar="URL", help="A Ray cluster, as http://HOST:8265; by default RAY_ADDRESS.")
]
Detach = Annotated[bool, typer.Option("--detach", help="With --address, return once the cluster has accepted the job.")]


@contextmanager
def interruptible() -> Iterator[None]:
    """A run that was asked to stop is no error: say how to go on, and exit as after Ctrl-C."""
    from fewseg.platform.signals import Interrupted

    try:
        yield
    except Interrupted as stop:
        say(str(stop))
        raise typer.Exit(130) from None


def detached_view(result: Mapping[str, object]) -> str:
    job = result["job_id"]
    return f"Submitted as {job}.\nFollow: fewseg jobs logs {job} --follow\nStop:   fewseg jobs stop {job}"
