from datetime import datetime
from typing import Annotated

import typer

from fewseg.cli._app import Json, app, emit
from fewseg.cli._options import Address
from fewseg.console import table

jobs_app = typer.Typer(no_args_is_help=True, help="List, read and stop the jobs on a Ray cluster.")
app.add_typer(jobs_app, name="jobs")

Job = Annotated[str, typer.Argument(metavar="JOB", help="A job id from `fewseg jobs list`.")]


@jobs_app.command("list")
def list_jobs(address: Address = None, as_json: Json = False) -> None:
    """List the cluster's jobs, newest first."""
    from fewseg.platform.on_ray import jobs

    result = jobs.list(address)
    rows = [
        (job["job_id"], job["status"], _when(job["started"]), job["command"], job["data"]) for job in result["jobs"]
    ]
    view = table(("Job", "Status", "Started", "Command", "Data"), rows)
    view.columns[0].no_wrap = True
    emit(result, as_json, view if rows else "The cluster has no jobs.")


@jobs_app.command()
def logs(
    job: Job,
    address: Address = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    as_json: Json = False,
) -> None:
    """Print a job's log."""
    from fewseg.platform.on_ray import jobs

    result = jobs.logs(job, address, follow=follow)
    emit(result, as_json, *([] if follow else [result["log"]]), f"Job {job}: {result['status']}")


@jobs_app.command()
def stop(job: Job, address: Address = None, as_json: Json = False) -> None:
    """Stop a job. A training saves a checkpoint first, for `fewseg resume`."""
    from fewseg.platform.on_ray import jobs

    result = jobs.stop(job, address)
    emit(result, as_json, f"Job {job}: {result['status']}")


def _when(seconds: float | None) -> str | None:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}" if seconds else None
