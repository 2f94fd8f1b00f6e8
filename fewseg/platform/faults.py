"""Faults that come from outside a job, such as a full disk or a store that is down, and how any fault is worded."""

from fewseg.errors import FewsegError
from fewseg.files import is_full_disk
from fewseg.platform.environment import redacted


class Unreachable(FewsegError):
    """The tracking store or S3 did not answer. It may later."""


class Denied(FewsegError):
    """The tracking store, S3 or a cluster answered, and did not let us in. Waiting will not change that."""


def is_passing(error: BaseException | None) -> bool:
    """Whether the very same job may succeed later, so that `error` says nothing about its settings."""
    return isinstance(error, Unreachable | Denied) or is_full_disk(error)


def is_denial(error: BaseException) -> bool:
    """Whether a server turned down our credentials or their rights, in the words of MLflow, requests or botocore."""
    inner = cause(error)
    answer = getattr(inner, "response", None)
    if isinstance(answer, dict):
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(answer, "status_code", None)
    return status in (401, 403) or getattr(inner, "error_code", None) in ("UNAUTHENTICATED", "PERMISSION_DENIED")


def failure(error: BaseException, message: str) -> FewsegError:
    """`message`, as the kind of fault that the failed request `error` was."""
    return (Denied if is_denial(error) else Unreachable)(message)


def explained(error: BaseException) -> str:
    """`error` and its notes for the user: the path, the cause and, if there is one, the mend."""
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if is_full_disk(error):
        where = "that disk" if getattr(error, "filename", None) else "the disks of FEWSEG_HOME and of the output"
        text += f" Free some space on {where}."
    return "\n".join([text, *getattr(error, "__notes__", ())])


def cause(error: BaseException) -> BaseException:
    """The innermost reason for a failed request, which MLflow wraps in several layers."""
    while inner := error.__cause__ or (not error.__suppress_context__ and error.__context__):
        error = inner
    return error


def reason(error: BaseException) -> str:
    """The same in a line, without credentials."""
    return redacted(cause(error)).strip()[:300]
