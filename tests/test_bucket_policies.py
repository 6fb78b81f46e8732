"""What a bucket's policy may demand: encryption, that the requester pays, or a role."""

from urllib.parse import parse_qs

import pytest
from aws import KMS_KEY, s3_refusal
from conftest import ids
from test_aws_credentials import role_keys
from test_aws_replies import write_large_file

ROLE = "arn:aws:iam::123456789012:role/loader"


def encryption_of(bucket):
    heads = (bucket.s3.head_object(Bucket=bucket.name, Key=key) for key in bucket.keys())
    return {(head.get("ServerSideEncryption"), head.get("SSEKMSKeyId")) for head in heads}


@pytest.mark.parametrize("sink", ["bucket", "lake"])
def test_small_and_large_files_are_encrypted_with_the_key(project, bucket, request, sink):
    request.getfixturevalue(sink).configure({"sse_kms_key_id": KMS_KEY})
    write_large_file(project)
    project.sync()
    project.load("b.jsonl", ids(2000))
    project.run("doctor")
    assert encryption_of(bucket) == {("aws:kms", f"arn:aws:kms:{KMS_KEY}")}
    assert project.ids() == list(range(2001))


def test_state_is_encrypted_too(project, bucket):
    project.configure()
    config = project.root / "skippr.yml"
    config.write_text(config.read_text() + "skippr: {sse: AES256}\n")
    project.env |= {"WAL_STORAGE": "s3", "SKIPPR_S3_BUCKET": bucket.name}
    project.load("a.jsonl", ids(1))
    assert (encryption_of(bucket), project.ids()) == ({("AES256", None)}, [1])


def test_requester_pays_for_every_request_once_that_is_agreed(project, bucket):
    bucket.proxy.fault = lambda request: (
        None if request.headers["x-amz-request-payer"] else s3_refusal("AccessDenied", 403)
    )
    bucket.put("in/a.json", ids(1))
    bucket.as_source()
    assert "`requester_pays`" in project.sync(code=1)
    sink = {"s3_bucket": bucket.name, "s3_prefix": "out", "requester_pays": True}
    bucket.as_source({"requester_pays": True}, sink=sink, sink_connector="S3")
    assert (project.sync(), project.ids(), bucket.rows()) == ("", [1], [{"id": 1}])


@pytest.fixture
def sts(project, minio, proxy_to):
    """It lends the role to a caller who knows the external id, with keys that MinIO has issued."""
    keys = minio.client("sts").assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"]
    keys["Expiration"] = role_keys()["Expiration"]
    reply = "".join(f"<{tag}>{text}</{tag}>" for tag, text in keys.items())
    for tag in ("Credentials", "AssumeRoleResult", "AssumeRoleResponse"):
        reply = f"<{tag}>{reply}</{tag}>"
    denial = b"<ErrorResponse>%s</ErrorResponse>" % s3_refusal("AccessDenied", 403)[1]

    def answer(request):
        form = parse_qs(request.body.decode())
        is_trusted = (form["RoleArn"], form.get("ExternalId")) == ([ROLE], ["tenant-7"])
        return (200, reply.encode()) if is_trusted else (403, denial)

    proxy = proxy_to(0)
    proxy.fault, proxy.key_id = answer, keys["AccessKeyId"]
    project.env["AWS_ENDPOINT_URL_STS"] = proxy.url
    return proxy


def test_only_the_connector_that_names_a_role_assumes_it(project, bucket, sts):
    bucket.put("in/a.json", ids(1))
    sink = {"s3_bucket": bucket.name, "s3_prefix": "out", "role_arn": ROLE}
    bucket.as_source(sink=sink, sink_connector="S3")
    error = project.sync(code=1)
    assert f"cannot assume the role {ROLE}" in error and "AccessDenied: no" in error

    seen = set()
    bucket.proxy.fault = lambda request: seen.add(
        ("out" in request.path, sts.key_id in request.headers["Authorization"])
    )
    bucket.put("in/b.json", ids(2))
    bucket.as_source(sink=sink | {"external_id": "tenant-7"}, sink_connector="S3")
    project.sync()
    assert seen == {(True, True), (False, False)}
    assert bucket.rows() == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("sink", "message"),
    [
        ({"sse": "AES256", "sse_kms_key_id": "k"}, "uses no KMS key"),
        ({"sse_kms_key_id": ""}, "is empty"),
        ({"external_id": "x"}, "no role_arn"),
        ({"role_arn": ROLE, "object_store": {"access_key_id": "k"}}, "the usual AWS credentials"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(project, bucket, sink, message):
    bucket.configure(sink)
    assert message in project.sync(code=1)
