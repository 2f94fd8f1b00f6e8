"""The cluster's end of `jobs.submit`: `python -m fewseg.platform.on_ray.job_entry COMMAND`."""

import json
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fewseg
from fewseg.console import say, warn
from fewseg.errors import FewsegError
from fewseg.platform.environment import redacted, stay_on_the_machine, variables
from fewseg.platform.faults import explained, reason
from fewseg.platform.on_ray import jobs
from fewseg.platform.signals import Interrupted
from fewseg.platform.tracking import store


def choose_store(theirs: Mapping[str, Any]) -> dict[str, str]:
    """The variables that send this job's runs where its submitter will find them."""
    own = os.environ.get("MLFLOW_TRACKING_URI")
    chosen = {"MLFLOW_EXPERIMENT_NAME": theirs["experiment"]} if theirs["experiment"] else {}
    # A team's store comes before a laptop's default one; under the same address, ours has the credentials.
    if own and (theirs["home"] or redacted(own) == theirs["uri"]):
        return chosen
    fault = _fault(theirs)
    if not fault:
        return (
            chosen
            | {"MLFLOW_TRACKING_URI": theirs["uri"]}
            | ({"FEWSEG_HOME": theirs["home"]} if theirs["home"] else {})
        )
    if not own:
        raise FewsegError(
            f"Its head cannot reach the tracking store at {theirs['uri']} ({fault}). Set MLFLOW_TRACKING_URI to a "
            "tracking server that it can reach; credentials for that server belong in the cluster's own environment."
        )
    warn(f"The cluster cannot reach {theirs['uri']}, and uses its own tracking store at {redacted(own)}.")
    return chosen


def _fault(theirs: Mapping[str, Any]) -> str | None:
    if file := store.sqlite_file(theirs["uri"]):
        return None if file.exists() and file.stat().st_ino == theirs["inode"] else "it is a file on your machine"
    try:
        with variables({"MLFLOW_TRACKING_URI": theirs["uri"]}):
            store.client().search_experiments(max_results=1)
    except Exception as error:
        return reason(error)
    return None


def main(command: str) -> None:
    stay_on_the_machine()
    request = json.loads(os.environ[jobs.REQUEST])
    try:
        if request["store"]:
            os.environ.update(choose_store(request["store"]))
        with tempfile.TemporaryDirectory() as folder:
            for name, file in request["files"].items():
                path = request["arguments"][name] = Path(folder, f"{name}-{file['name']}")
                path.write_bytes(bytes.fromhex(file["content"]))
            result = getattr(fewseg, command)(**request["arguments"])
    except (FewsegError, OSError) as error:
        say(str(error) if isinstance(error, Interrupted) else f"Error: {redacted(explained(error))}")
        jobs.note("error", redacted(explained(error)))
        sys.exit(2)
    jobs.note("result", result)
    if failed := result.get("failed"):  # for whoever detached, and sees only the job's log and status
        say("\n".join(f"Error: {failure}" for failure in failed))
        sys.exit(2)


if __name__ == "__main__":
    main(sys.argv[1])
