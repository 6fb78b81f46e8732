"""Replies that AWS gives and its emulators do not: a 200 that proves nothing, a lost upload."""

import random

import pytest
from aws import s3_refusal
from conftest import ids, lines

CUT_OFF = b'<?xml version="1.0"?>\n<CompleteMultipartUploadResult><Location>'


def write_large_file(project):
    rng = random.Random(1)
    rows = ({"id": id, "noise": rng.randbytes(5000).hex()} for id in range(2000))
    project.write("a.jsonl", lines(*rows))


def is_completion(request):
    return request.command == "POST" and "uploadId" in request.path


def first_time(is_meant, fault):
    """Answers the first such request, and passes the others on."""
    faults = [fault]
    return lambda request: faults.pop() if faults and is_meant(request) else None


def assert_whole(bucket):
    assert [row["id"] for row in bucket.rows()] == list(range(2000))
    (key,) = bucket.keys()
    assert "Uploads" not in bucket.s3.list_multipart_uploads(Bucket=bucket.name, Prefix=key)


@pytest.mark.parametrize("body", [b"", b" \n ", CUT_OFF, s3_refusal("InternalError", 200)[1]])
def test_upload_is_complete_only_once_the_result_says_so(project, bucket, body):
    write_large_file(project)
    bucket.proxy.fault = first_time(is_completion, (200, body))
    assert project.sync() == ""
    assert_whole(bucket)


def test_upload_that_met_a_conflict_is_begun_anew(project, bucket):
    write_large_file(project)
    completions = []

    def conflict(request):
        completions.extend([request.path] * is_completion(request))
        if is_completion(request) and request.path == completions[0]:
            return s3_refusal("ConditionalRequestConflict", 409)

    bucket.proxy.fault = conflict
    assert project.sync() == ""
    assert len(completions) == len(set(completions)) == 2
    assert_whole(bucket)


@pytest.mark.parametrize("step", ["PUT", "POST"])
def test_upload_that_another_has_aborted_is_begun_anew(project, bucket, step):
    write_large_file(project)
    bucket.proxy.fault = first_time(
        lambda request: request.command == step and "uploadId" in request.path,
        s3_refusal("NoSuchUpload", 404),
    )
    assert project.sync() == ""
    assert_whole(bucket)


def test_other_uploads_of_a_key_are_aborted_only_once_its_object_is_there(project, bucket):
    write_large_file(project)
    other, seen_at_completion = {}, []

    def watch(request):
        if request.command == "POST" and not other:
            other["Key"] = request.path.split("?")[0].split("/", 2)[2]
            bucket.s3.create_multipart_upload(Bucket=bucket.name, **other)
            return s3_refusal("AccessDenied", 403)
        if is_completion(request):
            uploads = bucket.s3.list_multipart_uploads(Bucket=bucket.name, Prefix=other["Key"])
            seen_at_completion.extend(uploads["Uploads"])

    bucket.proxy.fault = watch
    project.sync(code=1)
    project.sync()
    assert len(seen_at_completion) == 2
    assert_whole(bucket)


def test_rows_stay_in_the_wal_while_a_put_gets_a_bare_200(project, bucket):
    project.write("a.jsonl", ids(1))
    bucket.proxy.fault = lambda request: 200 if request.command == "PUT" else None
    assert "empty, cut off" in project.sync(code=1, env={"AWS_MAX_ATTEMPTS": "2"})
    bucket.proxy.fault = lambda _: None
    project.sync()
    assert bucket.rows() == [{"id": 1}]


def test_listing_that_does_not_say_where_it_ends_is_not_an_empty_one(project, bucket):
    bucket.put("in/a.json", ids(1))
    bucket.as_source()
    bucket.proxy.fault = first_time(lambda _: True, (200, b"<ListBucketResult/>"))
    assert (project.sync(), project.ids()) == ("", [1])


@pytest.mark.parametrize(("action", "body"), [("GetTable", {}), ("BatchCreatePartition", b"")])
def test_empty_reply_of_glue_is_asked_for_again(project, lake, action, body):
    lake.configure(transform={"batch_partition_fields": "id"})
    lake.proxy.fault = first_time(lambda request: request.action == action, (200, body))
    assert project.load("a.jsonl", lines({"id": 1, "n": 2})) == ""
    assert list(lake.partitions()) == [("1",)]


@pytest.mark.parametrize("action", ["PutItem", "GetItem", "Query"])
def test_empty_reply_of_dynamodb_is_no_commit_and_no_empty_log(
    project, bucket, ministack, proxy_to, action
):
    proxy, seen = proxy_to(ministack.port), set()
    project.env["AWS_ENDPOINT_URL_DYNAMODB"] = proxy.url
    project.env |= {"SKIPPR_STORE_TYPE": "dynamodb", "SKIPPR_STORE_NAME": bucket.name}

    def empty_at_first(request):
        seen.symmetric_difference_update([request.body])
        return 200 if request.action == action and request.body in seen else None

    proxy.fault = empty_at_first
    project.load("a.jsonl", ids(1))
    project.load("b.jsonl", ids(2))
    assert bucket.rows() == [{"id": 1}, {"id": 2}]
    assert any(request.startswith(action) for request in proxy.requests)


def test_message_that_sqs_does_not_list_as_deleted_is_deleted_again(project, queue):
    queue.send('{"id": 1}')
    queue.proxy.fault = first_time(lambda request: "DeleteMessage" in request.action, (200, {}))
    project.sync()
    assert (project.ids(), queue.counts()) == ([1], (0, 0))


def test_empty_reply_to_a_receive_is_an_idle_queue(project, queue):
    queue.proxy.fault = lambda request: 200 if request.action == "ReceiveMessage" else None
    assert project.sync(env={"AWS_MAX_ATTEMPTS": "1"}) == ""


def test_worker_that_lost_a_race_goes_on_though_the_winners_commit_is_not_there_yet(
    project, bucket
):
    """MinIO may refuse a put before it shows the other object, and then drops the connection."""
    project.env |= {"WAL_STORAGE": "clustered", "SKIPPR_S3_BUCKET": bucket.name}
    faults = [("PUT", s3_refusal("PreconditionFailed", 412)), ("HEAD", 503)]

    def lose_once(request):
        if faults and "/commits/" in request.path and request.command == faults[0][0]:
            return faults.pop(0)[1]

    bucket.proxy.fault = lose_once
    project.write("a.jsonl", ids(1))
    project.run("sync", "--once", "--worker", "0/1")
    assert faults == []
    assert [row["id"] for row in project.rows()] == [1]
