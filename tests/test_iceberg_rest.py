"""A REST catalog's logins, refusals and lent keys, which a proxy checks for ministack."""

import contextlib
import copy
import hashlib
import itertools
import json
import re
import time
from http.client import HTTPConnection
from urllib.parse import parse_qs, urlsplit

import pytest
from aws import KEY_ID, SECRET, s3_refusal, sign_in
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from conftest import ids
from iceberg import s3_properties
from test_iceberg_catalogs import at_first, ids_in, is_commit

TOKEN = "s3cret+/=&token"
# The project reaches it through the test's own proxy, so the name is never looked up.
ELSEWHERE = "http://catalog.invalid"


@pytest.fixture
def rest(project, iceberg_rest):
    project.env |= {"SECRET": TOKEN, "AWS_MAX_ATTEMPTS": "2"}
    project.write("a.jsonl", ids(1))
    return iceberg_rest


def configure(rest, sink=None, **catalog):
    rest.configure(sink={"catalog": rest.sink["catalog"] | catalog, **(sink or {})})


def error(status, kind, message="no"):
    return status, {"error": {"type": kind, "message": message, "code": status}}


def forward(rest, request):
    """The catalog's own status and JSON."""
    with contextlib.closing(HTTPConnection("127.0.0.1", rest.proxy.upstream)) as upstream:
        upstream.request(request.command, request.path, request.body)
        reply = upstream.getresponse()
        return reply.status, json.loads(reply.read())


def test_bearer_token_is_sent_and_never_shown(project, rest):
    def check(request):
        if (given := request.headers.get("Authorization")) != f"Bearer {TOKEN}":
            return error(401, "NotAuthorizedException", f"{given} is not known")

    rest.proxy.fault = check
    assert "add a token" in project.sync(code=1)
    configure(rest, token="${SECRET}")
    said = project.sync(code=1, env={"SECRET": "outdated-token"})
    assert "check catalog.token" in said and "outdated-token" not in said
    project.sync()
    assert ids_in(rest) == [1]
    stored = (path.read_bytes() for path in project.root.rglob("*") if path.is_file())
    assert not any(TOKEN.encode() in body for body in stored)


@pytest.mark.parametrize("has_own_issuer", [False, True])
def test_oauth_token_is_renewed(project, rest, proxy_to, has_own_issuer):
    """One issuer's tokens stop working with no notice. The other says that they last no time."""
    uses, numbers, refused = {}, itertools.count(), []
    form = {"grant_type": "client_credentials", "client_id": "me & you", "client_secret": TOKEN}
    form["scope"] = "PRINCIPAL_ROLE:ALL" if has_own_issuer else "catalog"

    def issue(request):
        if parse_qs(request.body.decode()) != {key: [value] for key, value in form.items()}:
            return 401, {"error": "invalid_client", "error_description": request.body.decode()}
        uses[token := f"token-{next(numbers)}"] = 1 if has_own_issuer else 2
        return 200, {"access_token": token, "expires_in": 0 if has_own_issuer else 3600}

    def check(request):
        if request.path == "/iceberg/v1/oauth/tokens" and not has_own_issuer:
            return issue(request)
        token = request.headers["Authorization"].removeprefix("Bearer ")
        uses[token] -= 1
        if uses[token] < 0:
            refused.append(token)
            return error(401, "NotAuthorizedException")

    issuer = proxy_to(1)
    rest.proxy.fault, issuer.fault = check, issue
    own = {"token_url": f"{issuer.url}/token", "scope": form["scope"]} if has_own_issuer else {}
    configure(rest, client_id=form["client_id"], client_secret="${SECRET}", **own)
    said = project.sync(code=1, env={"SECRET": "wrong-secret"})
    assert "invalid_client" in said and "wrong-secret" not in said
    project.sync()
    assert ids_in(rest) == [1] and len(uses) > 1 and bool(refused) != has_own_issuer


def test_signature_is_the_one_that_botocore_makes(project, rest):
    signer = SigV4Auth(Credentials(KEY_ID, SECRET, TOKEN), "s3tables", "us-east-1")

    def check(request):
        pattern = r"Credential=(.*), SignedHeaders=(.*), Signature=(.*)"
        scope, names, signature = re.search(pattern, request.headers["Authorization"]).groups()
        headers = {name: request.headers[name] for name in names.split(";")}
        same = AWSRequest(request.command, rest.proxy.url + request.path, headers, request.body)
        same.context["timestamp"] = headers["x-amz-date"]
        canonical = signer.canonical_request(same)
        expected = signer.signature(signer.string_to_sign(same, canonical), same)
        digest = hashlib.sha256(request.body).hexdigest()
        if (scope, signature, digest) != (
            signer.scope(same),
            expected,
            headers["x-amz-content-sha256"],
        ):
            return 403, {"message": f"The request signature does not match: {canonical}"}

    rest.proxy.fault = check
    sign_in(project)
    project.env |= {"AWS_SESSION_TOKEN": TOKEN, "AWS_REGION": "eu-west-1"}
    configure(rest, signing_name="s3tables")
    said = project.sync(code=1)
    assert "signing_region" in said and TOKEN not in said
    configure(rest, signing_name="s3tables", signing_region="us-east-1")
    project.sync()
    assert ids_in(rest) == [1]


def test_credentials_take_plain_http_to_another_host_only_if_allowed(project, rest):
    project.env["HTTPS_PROXY"] = project.env["HTTP_PROXY"] = rest.proxy.url
    rest.proxy.fault = lambda _: 403
    client = {"client_id": "me", "client_secret": "${SECRET}"}
    for catalog in [
        {"uri": ELSEWHERE, "token": "${SECRET}"},
        {"uri": ELSEWHERE, "signing_name": "glue"},
        {"uri": ELSEWHERE, "vended_credentials": True},
        {"token_url": ELSEWHERE, **client},
    ]:
        configure(rest, **catalog)
        assert "allow_http" in project.sync(code=1) and rest.proxy.requests == []
    configure(rest, token="${SECRET}")
    rest.proxy.fault = lambda _: (200, {"overrides": {"uri": ELSEWHERE}})
    assert "allow_http" in project.sync(code=1)
    assert not any("catalog.invalid" in request for request in rest.proxy.requests)
    rest.proxy.fault = lambda _: 403
    configure(rest, uri=ELSEWHERE, token="${SECRET}", allow_http=True)
    assert "allow_http" not in project.sync(code=1)
    assert any("catalog.invalid" in request for request in rest.proxy.requests)


def test_refusals_give_the_cause_and_the_rows_wait(project, rest):
    def is_load(request):
        return request.command == "GET" and request.path.endswith("/tables/p")

    def edited(changes):
        def answer(request):
            status, found = forward(rest, request)
            return status, found | {"metadata": found["metadata"] | changes}

        return answer

    configure(rest, token="${SECRET}")
    project.sync()
    project.write("b.jsonl", ids(2))
    for is_wanted, answer, expected in [
        (is_commit, error(403, "ForbiddenException", f"{TOKEN} may not write"), "… may not write"),
        (is_commit, error(400, "BadRequestException", "too many"), "too many"),
        (is_commit, error(500, "CommitStateUnknownException"), "busy or failing"),
        (is_load, (404, b"<html>no route</html>"), "check catalog.uri"),
        (is_load, error(404, "NotFoundException", "No s3://b/table v1.json"), "No s3://b/"),
        (is_load, (200, b"<html>log in</html>"), "not from an Iceberg catalog"),
        (is_load, (307, b"", ("Location", rest.proxy.url)), "redirects"),
        (is_load, edited({"location": "gs://lake/p"}), "starts with gs://"),
        (is_load, edited({"format-version": 3}), "format version 3"),
    ]:
        rest.proxy.fault = lambda request, is_wanted=is_wanted, answer=answer: (
            (answer(request) if callable(answer) else answer) if is_wanted(request) else None
        )
        said = project.sync(code=1)
        assert expected in said and TOKEN not in said, said
    rest.proxy.fault, _ = at_first(is_commit, lambda: error(503, "ServiceUnavailableException"))
    project.sync()
    assert ids_in(rest) == [1, 2]


def test_commit_that_lands_after_its_repetition_was_refused_has_its_files(project, rest):
    project.sync()
    project.write("b.jsonl", ids(2))
    delayed = []

    def answer(request):
        if is_commit(request):
            delayed.append(copy.copy(request))
            return error(403, "ForbiddenException") if delayed[1:] else error(504, "Timeout")
        status, found = forward(rest, request)
        # This emulator tells its clients to delete nothing, which would hide the fault.
        found.get("config", {}).pop("s3.delete-enabled", None)
        found.get("defaults", {}).pop("s3.delete-enabled", None)
        return status, found

    rest.proxy.fault = answer
    project.sync(code=1)
    assert forward(rest, delayed[0])[0] == 200
    project.sync()
    assert ids_in(rest) == [1, 2]


def test_prefix_levels_and_pages_are_as_the_catalog_says(project, rest):
    pages = {
        None: {"identifiers": [], "next-page-token": "a&b"},
        "a&b": {"identifiers": [], "next-page-token": None},
    }

    def answer(request):
        url = urlsplit(request.path)
        if url.path == "/iceberg/v1/config":
            assert parse_qs(url.query) == {"warehouse": ["my lake&co"]}
            overrides = {"prefix": "main%7Cx/y", "uri": f"{rest.proxy.url}/other/"}
            return 200, {"defaults": {"prefix": "unused"}, "overrides": overrides}
        if url.path == "/other/v1/main%7Cx/y/namespaces/a%2Fb%1Fc/tables":
            return 200, pages[parse_qs(url.query).get("pageToken", [None])[0]]
        return error(404, "NoSuchTableException")

    rest.proxy.fault = answer
    configure(rest, {"warehouse": "my lake&co", "table_namespace": "a/b.c"})
    project.run("doctor")
    assert any(request.endswith("pageToken=a%26b") for request in rest.proxy.requests)


class Lender:
    """Makes the catalog lend keys of MinIO, which keeps the table's files behind `store`."""

    def __init__(self, rest, minio, store):
        self.rest, self.minio, self.store = rest, minio, store
        self.actions, self.is_scoped, self.life, self.ends = "s3:*", False, 900, {}
        minio.s3.create_bucket(Bucket=rest.bucket_name)
        self.sts, rest.proxy.fault = minio.client("sts"), self.answer

    def keys(self):
        bucket = f"arn:aws:s3:::{self.rest.bucket_name}"
        resources = [bucket, f"{bucket}/default/p/*"]
        allowed = {"Effect": "Allow", "Action": [self.actions], "Resource": resources}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [allowed]})
        role = {"RoleArn": "arn:aws:iam::000000000000:role/any", "RoleSessionName": "test"}
        keys = self.sts.assume_role(Policy=policy, **role)["Credentials"]
        self.ends[keys["SessionToken"]] = end = time.time() + self.life
        return {
            "s3.access-key-id": keys["AccessKeyId"],
            "s3.secret-access-key": keys["SecretAccessKey"],
            "s3.session-token": keys["SessionToken"],
            "s3.session-token-expires-at-ms": str(int(end * 1000)),
        }

    def answer(self, request):
        status, answer = forward(self.rest, request)
        if "defaults" in answer:
            answer["defaults"] = {"prefix": answer["defaults"]["prefix"]}
        if "metadata" in answer and not is_commit(request):
            answer["config"] = {"s3.endpoint": self.store.url, "s3.path-style-access": True}
            is_asked = request.headers["X-Iceberg-Access-Delegation"] == "vended-credentials"
            if is_asked and self.is_scoped:
                wrong = {"s3.access-key-id": "wrong", "s3.secret-access-key": "wrong"}
                scopes = {answer["metadata"]["location"]: self.keys(), "s3://": wrong}
                answer["config"] |= wrong
                answer["storage-credentials"] = [
                    {"prefix": prefix, "config": config} for prefix, config in scopes.items()
                ]
            elif is_asked:
                answer["config"] |= self.keys()
        return status, answer

    def ids(self):
        from pyiceberg.io import load_file_io

        table = self.rest.table()
        table.io = load_file_io(s3_properties(self.minio.url), table.location())
        return sorted(table.scan().to_arrow()["id"].to_pylist())


@pytest.fixture
def lender(rest, minio, proxy_to):
    return Lender(rest, minio, proxy_to(minio.port))


@pytest.mark.parametrize("is_scoped", [False, True])
def test_lent_keys_are_renewed_when_the_store_refuses_them(project, lender, is_scoped):
    refused = set()

    def expire(request):
        """Each file's first try comes too late."""
        if request.command == "PUT" and request.path not in refused:
            refused.update([request.path, request.headers["X-Amz-Security-Token"]])
        if request.command == "PUT" and request.headers["X-Amz-Security-Token"] in refused:
            return s3_refusal("InvalidAccessKeyId", 403)

    lender.is_scoped, lender.store.fault = is_scoped, expire
    project.sync()
    assert refused and lender.ids() == [1]


@pytest.mark.slow
def test_lent_keys_are_renewed_before_their_end(project, lender):
    lender.life, outlasted, late = 3, [], []

    def outlast(request):
        token = request.headers["X-Amz-Security-Token"]
        late.extend([request.path] * (token in outlasted))
        if request.path.endswith(".parquet") and not outlasted:
            time.sleep(max(0, lender.ends[token] - time.time()))
            outlasted.append(token)

    lender.store.fault = outlast
    project.sync()
    assert outlasted and late == [] and lender.ids() == [1]


def test_lent_keys_that_may_not_write_give_way_to_the_users_own(project, rest, lender):
    lender.actions = "s3:GetObject"
    said = project.sync(code=1)
    assert "vended_credentials: false" in said and not any(token in said for token in lender.ends)
    lender.ends.clear()
    project.env["SECRET"] = SECRET
    configure(rest, {"object_store": {"access_key_id": KEY_ID, "secret_access_key": "${SECRET}"}})
    project.sync()
    assert lender.ids() == [1] and not lender.ends


def test_files_are_left_to_a_catalog_that_clears_up_itself(project, rest):
    project.sync()
    (data,) = (path for path in rest.files() if path.endswith(".parquet"))
    rest.write(orphan := data[:-13] + "99999.parquet", rest.read(data))
    (table,) = json.loads(project.run("compact", "--output", "json").stdout)["tables"]
    assert table["unused_files_removed"] == 0 and orphan in rest.files()
