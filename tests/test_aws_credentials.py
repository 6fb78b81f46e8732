"""Each link of the credential chain, against stand-ins on loopback. MinIO checks the signatures."""

import hashlib
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from aws import EMPTY_LISTING, KEY_ID, SECRET
from conftest import ids, wait_for


def after(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def role_keys(seconds=3600):
    return {
        "Code": "Success",
        "AccessKeyId": KEY_ID,
        "SecretAccessKey": SECRET,
        "Token": "",
        "Expiration": after(seconds),
    }


def write_aws_file(project, name, text):
    path = project.root / ".aws" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def issuer(project, bucket, proxy_to):
    del project.env["AWS_ACCESS_KEY_ID"], project.env["AWS_SECRET_ACCESS_KEY"]
    bucket.put("in/a.json", ids(1))
    bucket.as_source({"anonymous": False}, sync_frequency_seconds=1)
    return proxy_to(0)


def profile(project, issuer):
    write_aws_file(
        project,
        "credentials",
        f"[own]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n",
    )
    project.env["AWS_PROFILE"] = "own"


def process(project, issuer):
    keys = write_aws_file(
        project,
        "keys",
        json.dumps({"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET}),
    )
    write_aws_file(project, "config", f"[default]\ncredential_process = cat {keys}\n")


def sso(project, issuer):
    start = f"{issuer.url}/start"
    keys = f"sso_start_url={start}\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=r\n"
    write_aws_file(project, "config", f"[default]\n{keys}")
    token = json.dumps({"accessToken": "t", "expiresAt": after(3600)})
    write_aws_file(project, f"sso/cache/{hashlib.sha1(start.encode()).hexdigest()}.json", token)
    project.env["AWS_ENDPOINT_URL_SSO"] = issuer.url
    keys = {
        "accessKeyId": KEY_ID,
        "secretAccessKey": SECRET,
        "sessionToken": "",
        "expiration": 4 * 10**12,
    }
    issuer.fault = lambda _: (200, {"roleCredentials": keys})


def web_identity(project, issuer):
    project.env["AWS_WEB_IDENTITY_TOKEN_FILE"] = str(write_aws_file(project, "token", "jwt"))
    project.env |= {"AWS_ROLE_ARN": "arn:aws:iam::1:role/r", "AWS_ENDPOINT_URL_STS": issuer.url}
    reply = "".join(
        f"<{tag}>{text}</{tag}>" for tag, text in (role_keys() | {"SessionToken": ""}).items()
    )
    for tag in (
        "Credentials",
        "AssumeRoleWithWebIdentityResult",
        "AssumeRoleWithWebIdentityResponse",
    ):
        reply = f"<{tag}>{reply}</{tag}>"
    issuer.fault = lambda _: (200, reply.encode())


def container(project, issuer):
    project.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = issuer.url
    issuer.fault = lambda _: (200, role_keys())


def instance(project, issuer):
    project.env |= {
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": issuer.url,
        "AWS_EC2_METADATA_DISABLED": "false",
    }
    life = ("x-aws-ec2-metadata-token-ttl-seconds", "600")
    issuer.fault = lambda request: (
        200,
        role_keys() if request.path.endswith("/name") else b"name",
        life,
    )


@pytest.mark.parametrize("link", [profile, process, sso, web_identity, container, instance])
def test_link_of_the_chain_signs_requests(project, issuer, link):
    assert "no AWS credentials were found" in project.sync(code=1)
    link(project, issuer)
    assert (project.sync(), project.ids()) == ("", [1])


def test_long_run_renews_its_keys_and_sends_their_token(project, bucket, issuer):
    container(project, issuer)
    issuer.fault = lambda _: (200, role_keys(2) | {"Token": f"token-{len(issuer.requests)}"})
    tokens = set()
    bucket.proxy.fault = lambda request: (
        tokens.add(request.headers["X-Amz-Security-Token"]) or (200, EMPTY_LISTING)
    )
    project.start("sync")
    wait_for(lambda: len(tokens) > 1)


def test_link_that_fails_is_named_and_not_taken_for_a_public_bucket(project, bucket, issuer):
    bucket.as_source()
    sso(project, issuer)
    next(project.root.glob(".aws/sso/cache/*")).unlink()
    assert re.search("cannot get AWS credentials.*aws sso login", project.sync(code=1), re.DOTALL)
    assert bucket.proxy.requests == []
