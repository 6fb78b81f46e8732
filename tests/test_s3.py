"""The S3 source and sink, against MinIO."""

import gzip
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from aws import KEY_ID, SECRET, s3_refusal
from conftest import ids, lines, parquet, zipped

FAULTS = (500, s3_refusal("SlowDown", 503), "before", "after")


def large(first, count):
    return lines(*({"id": id, "pad": "x" * 1000} for id in range(first, first + count)))


def fetches(bucket):
    return [own for own in bucket.proxy.requests if own.startswith("GET") and "?" not in own]


def test_awkward_keys_and_every_kind_of_file_land_once(project, bucket):
    names = ["a b", "a+b", "100%25", "q?x=1&y#z", "größe/日本", "<&>'\"", "tab\t", "x=1/~!*()"]
    for id, name in enumerate(names):
        bucket.put(f"in/{name}.json", ids(id))
    bucket.put("in/z.gz", gzip.compress(ids(8).encode()))
    bucket.put("in/z.parquet", parquet({"id": [9]}))
    bucket.put("in/z.zip", zipped({"a.csv": "id\n10\n"}))
    for key in ("in/_SUCCESS", "in/.hidden/a.json", "other/a.json"):
        bucket.put(key, ids(99))
    bucket.put("in/empty/", "")
    bucket.as_source(lineage=True)
    assert project.sync() == ""
    sources = {row["id"]: row["_skippr_source"] for row in project.rows()}
    assert sorted(project.ids()) == list(range(11))
    assert [sources[id] for id in range(8)] == [
        f"s3://{bucket.name}/in/{name}.json" for name in names
    ]


def test_listing_is_paged_and_a_second_sync_fetches_nothing(project, bucket):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda id: bucket.put(f"in/{id:04}.json", ids(id)), range(1010)))
    bucket.as_source()
    project.sync()
    assert len(fetches(bucket)) == 1010
    bucket.proxy.requests.clear()
    project.sync()
    assert (fetches(bucket), project.ids()) == ([], list(range(1010)))


def test_late_appended_and_rewritten_objects_go_by_their_content(project, bucket):
    bucket.as_source()
    bucket.put("in/b.json", ids(1))
    project.sync()
    bucket.put("in/a.json", ids(2))
    bucket.put("in/b.json", ids(1, 3))
    assert (project.sync(), project.ids()) == ("", [1, 2, 3])
    bucket.put("in/a.json", ids(4))
    assert (project.sync(), project.ids()) == ("", [1, 2, 3, 4])
    bucket.put("in/b.json", ids(5, 3))
    assert "repeats records" in project.sync(code=1)
    bucket.as_source({"on_rewrite": "append"})
    assert (project.sync(), project.ids()) == ("", [1, 2, 3, 4, 5, 3])


def test_object_that_is_moved_lands_once_and_its_copy_stops(project, bucket):
    bucket.as_source()
    bucket.put("in/new/a.json", ids(*range(10)))
    project.sync()
    bucket.put("in/done/a.json", ids(*range(10)))
    assert "is a copy of" in project.sync(code=1)
    bucket.s3.delete_object(Bucket=bucket.name, Key="in/new/a.json")
    assert (project.sync(), project.ids()) == ("", list(range(10)))


def test_selection_starts_below_the_prefix(project, bucket):
    for id, key in enumerate(["a/0.json", "a/1.json", "a/old/2.json", "b/3.json", "b/4.csv"]):
        bucket.put(f"in/{key}", ids(id))
    choice = {"include": "*.json", "exclude": "a/old", "start_after": "in/a/0.json"}
    bucket.as_source({**choice, "namespace_by": "folder"})
    project.sync()
    assert [project.rows("--namespace", name) for name in "ab"] == [[{"id": 1}], [{"id": 3}]]


def test_own_output_and_state_in_the_same_bucket_are_no_input(project, bucket):
    bucket.put("a.json", ids(1))
    bucket.as_source({"s3_prefix": ""}, sink={"s3_bucket": bucket.name}, sink_connector="S3")
    project.env |= {"WAL_STORAGE": "s3", "SKIPPR_WAL_S3_BUCKET": bucket.name}
    assert project.sync() + project.sync() == ""
    assert project.ids() == [1]


def test_large_object_goes_on_from_its_last_commit_after_a_kill(project, bucket):
    bucket.put("in/a.json", large(0, 20_000))
    bucket.as_source(buffer_threshold_bytes=1 << 20, limits={"first_load_bytes": 1 << 20})
    bucket.proxy.fault = lambda request: (
        "hang" if "=16777216" in request.headers.get("Range", "") else None
    )
    sync = project.start("sync", "--once")
    project.wait_for_rows(10_000)
    sync.kill()
    sync.wait()
    bucket.proxy.fault = lambda _: None
    assert project.sync() == ""
    assert project.ids() == list(range(20_000))


@pytest.mark.parametrize("honours_if_match", [True, False])
def test_object_that_changes_in_mid_read_is_not_stitched(project, bucket, honours_if_match):
    bucket.put("in/a.json", large(10_000, 10_000))
    bucket.as_source()

    def swap(request):
        if request.headers.get("Range", "bytes=0-").startswith("bytes=0-"):
            return None
        bucket.put("in/a.json", large(20_000, 10_000))
        rest = large(20_000, 10_000).encode()[8 << 20 :]
        return None if honours_if_match else (206, rest, ("ETag", '"other"'))

    bucket.proxy.fault = swap
    assert "changed or deleted after it was listed" in project.sync(code=1)
    bucket.proxy.fault = lambda _: None
    project.sync()
    assert project.ids() == list(range(20_000, 30_000))


def test_kills_failures_and_silence_on_both_sides_give_each_row_once(project, bucket):
    for part in range(40):
        bucket.put(f"in/{part:02}.json", ids(*range(part * 50, part * 50 + 50)))
    steps = {
        "buffer_threshold_bytes": 20_000,
        "buffer_threshold_seconds": 0,
        "limits": {"first_load_bytes": 1},
    }
    bucket.as_source(
        sink={"s3_bucket": bucket.name, "s3_prefix": "out"}, sink_connector="S3", **steps
    )
    project.env["SKIPPR_AWS_TIMEOUT_SECONDS"] = "1"
    bucket.proxy.storm(*FAULTS, "half", "hang", share=0.15)
    list(project.kill_syncs(8, 0.6))
    project.sync()
    assert [row["id"] for row in bucket.rows()] == project.ids() == list(range(2000))


def test_public_bucket_needs_no_credentials_and_a_private_one_says_so(project, bucket):
    bucket.put("in/a.json", ids(1))
    bucket.as_source()
    del (
        project.env["AWS_ACCESS_KEY_ID"],
        project.env["AWS_SECRET_ACCESS_KEY"],
        project.env["AWS_REGION"],
    )
    assert "had no credentials" in project.sync(code=1)
    resources = [f"arn:aws:s3:::{bucket.name}{end}" for end in ("", "/*")]
    rule = {
        "Effect": "Allow",
        "Principal": "*",
        "Resource": resources,
        "Action": ["s3:GetObject", "s3:ListBucket"],
    }
    bucket.s3.put_bucket_policy(
        Bucket=bucket.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    )
    project.sync()
    project.env |= {"AWS_ACCESS_KEY_ID": "wrong", "AWS_SECRET_ACCESS_KEY": "wrong"}
    assert "check the access key" in project.sync(code=1)
    bucket.as_source({"anonymous": True})
    assert (project.sync(), project.ids()) == ("", [1])


def test_object_store_has_its_own_endpoint_and_keys(project, bucket, minio):
    bucket.put("in/a.json", ids(1))
    store = {
        "type": "r2",
        "endpoint": minio.url,
        "access_key_id": KEY_ID,
        "secret_access_key": "${R2}",
    }
    bucket.as_source({"object_store": store})
    project.env |= {"AWS_SECRET_ACCESS_KEY": "wrong", "R2": SECRET}
    project.sync("--log", "trace")
    assert (project.ids(), bucket.proxy.requests) == ([1], [])
    assert not any(
        SECRET.encode() in path.read_bytes() for path in project.root.rglob("*") if path.is_file()
    )


def test_bucket_in_another_region_is_followed(project, bucket):
    bucket.put("in/a.json", ids(1))
    bucket.as_source()
    moved = s3_refusal("PermanentRedirect", 301, ("x-amz-bucket-region", "eu-west-3"))
    bucket.proxy.fault = lambda request: (
        None if "/eu-west-3/" in request.headers["Authorization"] else moved
    )
    assert (project.sync(), project.ids()) == ("", [1])


def test_missing_bucket_and_denied_actions_give_cause_and_fix(project, bucket):
    bucket.as_source({"s3_bucket": "not-there"})
    said = project.sync(code=1)
    assert "NoSuchBucket" in said and "skippr.yml:" in said
    for id in range(30):
        bucket.put(f"in/{id}.json", ids(id))
    bucket.as_source()
    bucket.proxy.fault = lambda request: (
        None if "?" in request.path else s3_refusal("AccessDenied", 403)
    )
    said = project.sync(code=1)
    assert "allow s3:GetObject" in said and "22 more objects were not tried" in said
    assert "allow s3:GetObject" in project.run("doctor", code=1).stdout
    bucket.proxy.fault = lambda _: s3_refusal("AccessDenied", 403)
    assert "allow s3:ListBucket" in project.sync(code=1)
    bucket.proxy.fault = lambda _: None
    project.sync()
    assert sorted(project.ids()) == list(range(30))


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv", "avro", "arrow"])
def test_sink_has_the_files_of_the_file_sink(project, bucket, format):
    project.write("a.jsonl", lines(*({"id": id, "k": f"a/b {id % 40}%"} for id in range(80))))
    transform = {"batch_partition_fields": "k"}
    project.configure(sink={"format": format}, transform=transform)
    project.sync()
    local, rows = sorted(project.root.glob(f"out/**/*.{format}")), project.rows()
    project.run("reset", "-p", "p", "--yes")
    bucket.configure({"format": format}, transform=transform)
    project.sync()
    assert sorted(os.path.dirname(key) for key in bucket.keys()) == sorted(
        str(path.parent.relative_to(project.root)) for path in local
    )
    assert project.rows() == rows


def test_large_file_goes_in_parts_through_lost_replies(project, bucket):
    rng, seen = random.Random(1), set()
    project.write(
        "a.jsonl", lines(*({"id": id, "noise": rng.randbytes(5000).hex()} for id in range(2000)))
    )

    def lose_first_reply(request):
        is_first = request.path not in seen
        seen.add(request.path)
        return "after" if is_first and "uploadId" in request.path else None

    bucket.proxy.fault = lose_first_reply
    assert project.sync() == ""
    assert any("partNumber=2" in own for own in bucket.proxy.requests)
    assert [row["id"] for row in bucket.rows()] == project.ids() == list(range(2000))


def test_rows_wait_while_the_sink_refuses_and_doctor_leaves_nothing(project, bucket):
    project.write("a.jsonl", ids(1))
    project.run("doctor")
    assert (
        bucket.keys()
        == bucket.s3.list_multipart_uploads(Bucket=bucket.name).get("Uploads", [])
        == []
    )
    bucket.proxy.fault = lambda request: (
        None if request.command == "GET" else s3_refusal("AccessDenied", 403)
    )
    assert "allow s3:PutObject" in project.run("doctor", code=1).stdout
    assert "allow s3:PutObject" in project.sync(code=1)
    bucket.proxy.fault = lambda _: None
    project.sync()
    assert bucket.rows() == [{"id": 1}]


def test_another_endpoint_in_the_config_is_another_destination(project, bucket, minio):
    project.load("a.jsonl", ids(1))
    bucket.configure({"endpoint_url": minio.url})
    assert "--accept-new-sink" in project.sync(code=1)
