"""Checks a request against botocore's model of its service. AWS does that, and no emulator."""

import functools
import json
import re
from urllib.parse import parse_qs, urlsplit

import botocore.session

SERVICES = {
    "AmazonSQS": "sqs",
    "AWSGlue": "glue",
    "AmazonAthena": "athena",
    "DynamoDB_20120810": "dynamodb",
}
# By the method, and a word of the query if there is one.
S3_OPERATIONS = {
    ("GET", "list-type"): "ListObjectsV2",
    ("GET", "uploads"): "ListMultipartUploads",
    ("POST", "uploads"): "CreateMultipartUpload",
    ("PUT", "uploadId"): "UploadPart",
    ("POST", "uploadId"): "CompleteMultipartUpload",
    ("DELETE", "uploadId"): "AbortMultipartUpload",
    ("GET", None): "GetObject",
    ("HEAD", None): "HeadObject",
    ("PUT", None): "PutObject",
    ("DELETE", None): "DeleteObject",
}
SIGNING = re.compile("x-amz-(date|content-sha256|security-token|meta-.*)")


@functools.cache
def model(service):
    return botocore.session.get_session().get_service_model(service)


def is_match(pattern, text):
    """The models spell characters past the first plane as Java does."""
    pattern = pattern.replace(r"\uD800\uDC00-\uDBFF\uDFFF", r"\U00010000-\U0010FFFF")
    return re.fullmatch(pattern, text) is not None


def faults_of(value, shape, path):
    limits, kind = shape.metadata, shape.type_name
    if value is None:
        yield f"{path} is null"
        return
    if kind == "structure":
        yield from (f"{path} lacks {name}" for name in shape.required_members if name not in value)
        for name, member in value.items():
            if name in shape.members:
                yield from faults_of(member, shape.members[name], f"{path}.{name}")
            else:
                yield f"{path} takes no {name}"
    elif kind == "list":
        for item in value:
            yield from faults_of(item, shape.member, f"{path}[]")
    elif kind == "map":
        for key, item in value.items():
            yield from faults_of(key, shape.key, f"{path}.key")
            yield from faults_of(item, shape.value, f"{path}.{key}")
    elif kind == "string":
        if not is_match(limits.get("pattern", "(?s).*"), value):
            yield f"{path} does not match {limits['pattern']}"
        if value not in limits.get("enum", [value]):
            yield f"{path} is none of {limits['enum']}"
        value = value.encode()
    if "min" in limits or "max" in limits:
        size = value if isinstance(value, int | float) else len(value)
        if not limits.get("min", size) <= size <= limits.get("max", size):
            yield f"{path} has the size {size}"


def faults_of_s3(request):
    query = parse_qs(urlsplit(request.path).query, keep_blank_values=True)
    word = next((word for word in ("list-type", "uploads", "uploadId") if word in query), None)
    operation = model("s3").operation_model(S3_OPERATIONS[request.command, word])
    members = operation.input_shape.members.values()
    known = {member.serialization.get("name", "").lower(): member for member in members}
    given = {
        name: texts[0] for name, texts in query.items() if name not in ("list-type", "uploads")
    }
    for name, text in request.headers.items():
        if name.lower().startswith("x-amz-") and not SIGNING.fullmatch(name.lower()):
            given[name] = text
    for name, text in given.items():
        if (shape := known.get(name.lower())) is None:
            yield f"{operation.name} takes no {name}"
        elif shape.type_name == "string":
            yield from faults_of(text, shape, name)


def refusal_of(request):
    """What AWS would answer, if the request is one of its own and breaks the model."""
    prefix, _, name = request.headers.get("X-Amz-Target", "").rpartition(".")
    if prefix in SERVICES:
        shape = model(SERVICES[prefix]).operation_model(name).input_shape
        if faults := "; ".join(faults_of(json.loads(request.body), shape, name)):
            return 400, {"__type": "ValidationException", "message": faults}
    elif "/s3/aws4_request" in request.headers.get("Authorization", ""):
        if faults := "; ".join(faults_of_s3(request)):
            error = f"<Error><Code>InvalidArgument</Code><Message>{faults}</Message></Error>"
            return 400, error.encode()
    return None
