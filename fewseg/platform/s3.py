"""Data in S3 or any S3-compatible store: a cache on each node, and uploads that never overwrite."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypedDict, TypeVar

from filelock import FileLock

from fewseg.console import track
from fewseg.errors import FewsegError
from fewseg.files import after_a_move, atomic, digest, home, require_paths
from fewseg.platform.environment import redacted, stay_on_the_machine
from fewseg.platform.faults import Denied, Unreachable, failure, is_denial

THREADS = 8
TRIES = 3
ONE_REQUEST_BYTES = 8 << 20
T = TypeVar("T")


class Entry(NamedTuple):
    key: str
    size: int
    etag: str


def is_s3(place: object) -> bool:
    return str(place).startswith("s3://")


def parse(url: str) -> tuple[str, str]:
    """The bucket and the key or prefix, without slashes at its ends."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if not is_s3(url) or not bucket or "@" in bucket or ":" in bucket:
        shown = "s3://..." if is_s3(url) else redacted(url)  # what stands before a key may be a secret
        raise FewsegError(
            f"{shown} is not of the form s3://BUCKET/PREFIX. Credentials go in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and another endpoint in AWS_ENDPOINT_URL."
        )
    return bucket, key.strip("/")


def check_form(place: object) -> None:
    """Refuse a malformed s3:// URL before it is stored anywhere: it may hold a secret."""
    if is_s3(place):
        parse(str(place))


def endpoint() -> str | None:
    """The store that the environment names in place of AWS's own."""
    names = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "MLFLOW_S3_ENDPOINT_URL"
    return next(filter(None, map(os.environ.get, names)), None)


def listing(url: str) -> list[Entry]:
    """The object at `url` or else every object below it; an error if there is none."""
    parse(url)
    with _connection(url) as client:
        return _found(client, url)


def local(place: str | Path) -> Path:
    """`place` on this machine: itself, or for s3:// a copy in the cache, where each object is fetched once."""
    if not is_s3(place):
        return after_a_move(Path(place))
    url = str(place)
    bucket, key = parse(url)
    if key.lower().endswith(".csv"):  # a manifest names files beside it
        folder, _, name = key.rpartition("/")
        return local(f"s3://{bucket}/{folder}") / name
    with _connection(url) as client:
        entries = _found(client, url)
        origin = f"{client.meta.endpoint_url}/{bucket}"
        copy = home() / "s3" / "sets" / digest(origin, key, entries) / (PurePosixPath(key).name or bucket)
        copy.parent.mkdir(parents=True, exist_ok=True)
        paths, objects = [_below(entry.key, key, url) for entry in entries], home() / "s3" / "objects"

        def fetch(entry: Entry) -> Path:
            cached = objects / digest(origin, entry)
            if not _is_whole(cached, entry):
                _download(client, bucket, entry, cached)
            return cached

        with FileLock(copy.parent.with_suffix(".lock")):
            if not all(_is_whole(copy / path, entry) for path, entry in zip(paths, entries, strict=True)):
                files = _in_parallel(fetch, entries, "Fetching")
                shutil.rmtree(copy, ignore_errors=True)
                with atomic(copy) as draft:
                    for path, file in zip(paths, files, strict=True):
                        (draft / path).parent.mkdir(parents=True, exist_ok=True)
                        os.link(file, draft / path)
    return copy


class Upload(TypedDict):
    prefix: str
    uploaded: int
    """Files that were sent."""
    skipped: int
    """Files that were there already."""
    bytes: int
    """The size of those sent."""


def push(data: str | Path, prefix: str) -> Upload:
    """Upload a data set to S3, without its hidden files. Run again, it sends only what is missing; it never overwrites.

    Args:
        data: The data set's folder.
        prefix: Where to, as s3://BUCKET/PREFIX.

    Returns:
        What was sent, and the prefix to give to `train`.

    Example:
        >>> fewseg.push("scans", "s3://my-bucket/scans")["prefix"]  # doctest: +SKIP
        's3://my-bucket/scans'
    """
    require_paths(data=data)
    root = Path(data).expanduser()
    if not root.is_dir():
        raise FewsegError(f"{root} is not a folder. Give the folder that holds the data set.")
    bucket, key = parse(prefix)
    files = {str(PurePosixPath(key, path.relative_to(root).as_posix())): path for path in _visible_files(root)}
    if not files:
        raise FewsegError(f"{root} holds no files.")
    with _connection(prefix) as client:
        present = {entry.key: entry for entry in _list(client, bucket, key) if entry.key in files}

        def differs(entry: Entry) -> bool:
            if entry.size != files[entry.key].stat().st_size:
                return True
            # The ETag is the MD5 unless the object was sent in parts or is encrypted.
            if "-" not in entry.etag and _hash(files[entry.key], "md5") == entry.etag.strip('"'):
                return False
            noted = client.head_object(Bucket=bucket, Key=entry.key)["Metadata"].get("sha256")
            return _hash(files[entry.key], "sha256") != noted

        def upload(name: str) -> None:
            note = {"Metadata": {"sha256": _hash(files[name], "sha256")}}
            if files[name].stat().st_size < ONE_REQUEST_BYTES:  # `upload_file` would start its threads for each
                client.put_object(Bucket=bucket, Key=name, Body=files[name].read_bytes(), **note)
            else:
                client.upload_file(str(files[name]), bucket, name, ExtraArgs=note)

        verdicts = _in_parallel(differs, list(present.values()), "Comparing")
        if clashes := [name for name, verdict in zip(present, verdicts, strict=True) if verdict]:
            raise FewsegError(
                f"s3://{bucket}/{clashes[0]} exists with other content ({len(clashes)} such in all), so nothing was "
                "uploaded. Choose another prefix, or delete those objects first."
            )
        missing = [name for name in files if name not in present]
        _in_parallel(upload, missing, "Uploading")
    return {
        "prefix": f"s3://{bucket}/{key}",
        "uploaded": len(missing),
        "skipped": len(present),
        "bytes": sum(files[name].stat().st_size for name in missing),
    }


def names(prefix: str) -> list[PurePosixPath]:
    """The names, from `prefix` on, of the objects below it."""
    bucket, key = parse(prefix)
    with _connection(prefix) as client:
        return [_below(entry.key, key, prefix) for entry in _list(client, bucket, key) if entry.key != key]


def require_writable(prefix: str) -> None:
    """Refuse a prefix that we may not write to. It begins an upload and takes it back, so no object is left."""
    bucket, key = parse(prefix)
    place = {"Bucket": bucket, "Key": str(PurePosixPath(key, ".fewseg"))}
    with _connection(prefix) as client:
        try:
            upload = client.create_multipart_upload(**place)["UploadId"]
        except client.exceptions.ClientError as error:
            if is_denial(error):
                raise Denied(
                    f"These credentials may not write to {prefix}. Choose another place, or get the right."
                ) from None
            return  # any other fault is for the real uploads to meet
        with suppress(client.exceptions.ClientError):
            client.abort_multipart_upload(**place, UploadId=upload)


@contextmanager
def _connection(url: str) -> Iterator[Any]:
    stay_on_the_machine()
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    config = Config(connect_timeout=10, retries={"mode": "standard"}, max_pool_connections=4 * THREADS)
    try:
        yield boto3.session.Session().client("s3", endpoint_url=endpoint(), config=config)
    except NoCredentialsError:
        raise FewsegError(
            f"No credentials for {url}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; "
            "to use this machine's EC2 instance role, set AWS_EC2_METADATA_DISABLED=false."
        ) from None
    except (BotoCoreError, ClientError, boto3.exceptions.Boto3Error) as error:
        raise failure(
            error,
            f"Cannot use {url}: {redacted(error)}\nCheck the bucket's name, the credentials and AWS_ENDPOINT_URL.",
        ) from None


def _found(client: Any, url: str) -> list[Entry]:
    if entries := _list(client, *parse(url)):
        return entries
    raise FewsegError(f"There is nothing at {url}. Check the prefix, or upload with `fewseg data push`.")


def _is_whole(path: Path, entry: Entry) -> bool:
    return path.is_file() and path.stat().st_size == entry.size


def _download(client: Any, bucket: str, entry: Entry, target: Path) -> None:
    """botocore repeats a request that fails, but not one whose answer breaks off."""
    from botocore.exceptions import BotoCoreError, ClientError
    from urllib3.exceptions import HTTPError

    for _ in range(TRIES):
        try:
            body = client.get_object(Bucket=bucket, Key=entry.key, IfMatch=entry.etag)["Body"]
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (404, 412):
                raise
            raise Unreachable(f"s3://{bucket}/{entry.key} changed while it was fetched. Try again.") from None
        try:
            with atomic(target) as draft, draft.open("wb") as file:
                shutil.copyfileobj(body, file, 1 << 20)
                if file.tell() != entry.size:  # botocore checks only an answer that states its length
                    raise EOFError(f"{file.tell()} of {entry.size} bytes")
            return
        except (BotoCoreError, HTTPError, EOFError) as error:
            fault = redacted(error)
    raise Unreachable(
        f"The download of s3://{bucket}/{entry.key} broke off {TRIES} times ({fault}). "
        "Check the connection and try again; the objects that arrived are kept."
    )


def _list(client: Any, bucket: str, key: str) -> list[Entry]:
    # With the slash, a role that may list only this prefix is enough, and "set" does not take in "set2".
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{key}/" if key else "")
    found = [item for page in pages for item in page.get("Contents", []) if not item["Key"].endswith("/")]
    if not found and key:
        first = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
        found = [item for item in first if item["Key"] == key]
    return [Entry(item["Key"], item["Size"], item["ETag"]) for item in found]


def _below(key: str, prefix: str, url: str) -> PurePosixPath:
    name = PurePosixPath(key.removeprefix(prefix).lstrip("/"))
    if ".." in name.parts or "\\" in key:
        raise FewsegError(f"{url} holds the key {key!r}, which is no safe file name. Rename or delete it.")
    return name


def _visible_files(root: Path) -> Iterator[Path]:
    for path in sorted(root.iterdir()):
        if not path.name.startswith("."):
            yield from _visible_files(path) if path.is_dir() else [path]


def _in_parallel(work: Callable[[Any], T], items: Sequence[Any], description: str) -> list[T]:
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(track(pool.map(work, items), description, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C need not wait for the whole queue


def _hash(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
