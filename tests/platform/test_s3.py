import json
import uuid

import boto3
import pytest
from botocore.client import BaseClient

from fewseg import FewsegError
from fewseg.platform import s3
from fewseg.platform.commands.checking import check
from fewseg.platform.environment import variables


@pytest.fixture
def prefix(minio):
    with variables(minio):
        yield f"s3://data/{uuid.uuid4().hex}/my set"


@pytest.fixture
def folder(tmp_path):
    for name in ("images/a b+ü.nii", "images/c.nii", "labels/c.nii", "cases.csv", ".git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


@pytest.fixture
def calls(monkeypatch):
    """The S3 operations made, with listings cut into pages of two."""
    made, call = [], BaseClient._make_api_call

    def watched(client, operation, arguments):
        made.append(operation)
        return call(client, operation, {"MaxKeys": 2} | arguments if operation == "ListObjectsV2" else arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", watched)
    return made


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_pushed_set_comes_back_whole_and_each_object_is_fetched_once(prefix, folder, calls):
    assert s3.push(folder, prefix)["uploaded"] == 4
    s3.push(folder / "labels", prefix + "2")
    copy = s3.local(prefix + "/")
    assert copy.name == "my set"
    assert contents(copy) == {name: text for name, text in contents(folder).items() if name[0] != "."}
    assert s3.local(f"{prefix}/cases.csv") == copy / "cases.csv"
    assert s3.local(f"{prefix}/images/c.nii").read_text() == "images/c.nii"

    (folder / "labels/new.nii").write_text("new")
    again = s3.push(folder, prefix)
    assert (again["uploaded"], again["skipped"]) == (1, 4)
    assert contents(s3.local(prefix))["labels/new.nii"] == "new"
    assert calls.count("GetObject") == 5


def test_a_changed_object_is_fetched_again_and_never_overwritten(prefix, folder):
    s3.push(folder, prefix)
    s3.local(prefix)
    bucket, key = s3.parse(f"{prefix}/labels/c.nii")
    boto3.session.Session().client("s3").put_object(Bucket=bucket, Key=key, Body=b"labels/C.nii")
    (folder / "late.nii").write_text("late")
    with pytest.raises(FewsegError, match=r"labels/c\.nii exists with other content"):
        s3.push(folder, prefix)
    after = contents(s3.local(prefix))
    assert after["labels/c.nii"] == "labels/C.nii"
    assert "late.nii" not in after


def test_the_command_prints_what_it_sent(prefix, folder, cli):
    assert json.loads(cli("data", "push", folder, prefix, "--json").stdout)["uploaded"] == 4


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://data/absent", "nothing at"),
        ("s3://no-such-bucket/set", "Check the bucket"),
        ("s3://me:hunter2/x@data/set", "s3://BUCKET/PREFIX"),
    ],
)
def test_a_wrong_place_is_one_message_without_secrets(prefix, url, message):
    with pytest.raises(FewsegError, match=message) as caught:
        s3.local(url)
    assert "hunter2" not in str(caught.value)


def test_a_key_cannot_lead_out_of_the_cache():
    with pytest.raises(FewsegError, match="no safe file name"):
        s3._below("set/../../x", "set", "s3://data/set")


def test_a_set_in_s3_is_checked_as_its_folder_is(prefix, phantoms, cli, tmp_path):
    s3.push(phantoms, f"{prefix} 5%41?#")
    done = cli("check", f"{prefix} 5%41?#", "--out", tmp_path, "--json")
    reports = json.loads(done.stdout), check(f"{prefix} 5%41?#", out=tmp_path), check(phantoms, out=tmp_path)
    assert [(report["labelled"], report["unlabelled"], report["problems"]) for report in reports] == [(6, 4, [])] * 3


def test_asking_whether_a_prefix_is_writable_leaves_nothing(prefix, calls):
    s3.require_writable(prefix)
    assert calls == ["CreateMultipartUpload", "AbortMultipartUpload"]
    assert s3.names(prefix) == []
    assert "Uploads" not in boto3.Session().client("s3").list_multipart_uploads(Bucket="data")
