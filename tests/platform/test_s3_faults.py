"""Downloads from a stand-in for S3 on loopback, which fails as each test asks."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fewseg import FewsegError
from fewseg.platform import s3
from tests.platform.test_faults import files_up_to

OBJECTS = {name: os.urandom(100_000) for name in ("a", "b")}
URL = "s3://data/set"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if "list-type" in self.path:
            item = "<Contents><Key>set/{}</Key><Size>100000</Size><ETag>1</ETag></Contents>"
            return self.answer(
                200, f"<ListBucketResult>{''.join(map(item.format, OBJECTS))}</ListBucketResult>".encode()
            )
        name = self.path.rpartition("/")[2]
        self.server.fetched.append(name)
        fault = self.server.faults.pop(0) if name == "b" and self.server.faults else None
        if isinstance(fault, int):
            return self.answer(fault, b"<Error><Code>Refused</Code></Error>")
        return self.answer(200, OBJECTS[name], fault)

    def answer(self, status, body, fault=None):
        self.send_response(status)
        if fault != "cut, with no length":
            self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[:5000] if fault else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.fetched = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "none")
        monkeypatch.setenv("FEWSEG_HOME", str(tmp_path))
        monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
        yield server
        server.shutdown()


def fetched():
    return {path.name: path.read_bytes() for path in s3.local(URL).iterdir()}


@pytest.mark.parametrize("fault", ["cut", "cut, with no length", 503])
def test_a_download_that_fails_twice_is_repeated(server, fault):
    server.faults = [fault] * 2
    assert fetched() == OBJECTS
    assert sorted(server.fetched) == ["a", "b", "b", "b"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("cut", "set/b broke off 3 times"), (500, "Cannot use"), (403, "credentials"), (412, "set/b changed")],
)
def test_a_lasting_fault_is_one_message_and_what_arrived_is_kept(server, tmp_path, fault, message):
    server.faults = [fault] * 9
    with pytest.raises(FewsegError, match=message):
        s3.local(URL)
    assert not list(tmp_path.glob("s3/sets/*/*"))
    server.faults = []
    assert fetched() == OBJECTS
    assert server.fetched.count("a") == 1


def test_a_full_disk_is_named_and_leaves_no_part(server, tmp_path):
    with pytest.raises(OSError, match="s3/objects"), files_up_to(50_000):
        s3.local(URL)
    assert not list(tmp_path.glob("s3/objects/*"))
    assert fetched() == OBJECTS


def test_a_cached_object_that_was_cut_or_deleted_is_fetched_again(server):
    copy = s3.local(URL)
    os.truncate(copy / "b", 10)
    (copy / "a").unlink()
    assert fetched() == OBJECTS
    assert sorted(server.fetched) == ["a", "b", "b"]
