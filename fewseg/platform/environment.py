"""The environment variables that keep Ray, MLflow and boto3 on the machine. Child processes inherit them."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Not negotiable: the product handles patient images.
NO_CALLING_OUT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # would upload the working folder, scans included
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",
}

DEFAULTS = {
    # Standard output belongs to --json, and standard error to our own messages.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # MLflow would retry a wrong address for four minutes; the journal has its own patience.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",  # on a busy machine, workers take longer than Ray waits
}


def stay_on_the_machine() -> None:
    """Call this before Ray, MLflow or boto3 is used, and before starting a process that may use them."""
    wanted = {name: value for name, value in DEFAULTS.items() if name not in os.environ} | NO_CALLING_OUT
    # A process that Ray started may be on a cloud node, whose credentials come from its instance role.
    if not (in_worker() or in_job() or "AWS_EC2_METADATA_DISABLED" in os.environ):
        wanted["AWS_EC2_METADATA_DISABLED"] = "true"
    # Only changes are written: a write is not safe beside another thread's read.
    os.environ.update({name: value for name, value in wanted.items() if os.environ.get(name) != value})
    if "mlflow" in sys.modules:  # it made its telemetry client when it was imported
        from mlflow import telemetry

        if telemetry.get_telemetry_client():
            telemetry.set_telemetry_client()


def in_worker() -> bool:
    """Whether Ray started this process to run a task or an actor."""
    return "RAY_RAYLET_PID" in os.environ


def in_job() -> bool:
    """Whether this process is part of a job submitted through the Ray Jobs API."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables for a while; None unsets one."""

    def apply(changes: Mapping[str, str | None]) -> None:
        for name, value in changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)


def redacted(text: object) -> str:
    """`text` without the user names, passwords and signatures that URLs in it may carry."""
    without_users = re.sub(r"(?<=://)[^/\s]*@", "", str(text))
    return re.sub(r"(?i)\b(x-amz-[a-z-]+|signature|awsaccesskeyid|password)=[^&\s]+", r"\1=...", without_users)


def cluster_address() -> str | None:
    """The cluster to join as a driver: RAY_ADDRESS, unless that is a Jobs API address."""
    address = os.environ.get("RAY_ADDRESS")
    return None if not address or address == "local" or jobs_address() else address


def jobs_address(address: str | None = None) -> str | None:
    """Where to submit jobs: `address`, or RAY_ADDRESS if it is an HTTP one. None means: run from here."""
    inherited = os.environ.get("RAY_ADDRESS", "")
    in_ray = in_job() or in_worker()
    return address or (inherited if inherited.startswith(("http://", "https://")) and not in_ray else None)
