"""Credentials reach the API, and nothing else."""

import base64
import json
import ssl
import subprocess
from urllib.parse import parse_qsl

import pytest
from api import EACH_PAGE, records

SECRET = "s3cr3t/Of+the-API-0123"
BASIC = "Basic " + base64.b64encode(f"jo:{SECRET}".encode()).decode()
LOGINS = {
    "bearer": ({"strategy": "bearer", "token": "${S}"}, "Authorization", f"Bearer {SECRET}"),
    "basic": ({"strategy": "basic", "username": "jo", "password": "${S}"}, "Authorization", BASIC),
    "header": ({"strategy": "api_key", "key": "${S}"}, "X-API-Key", SECRET),
    "param": ({"strategy": "api_key", "key": "${S}", "param": "k"}, "k", SECRET),
}
OAUTH = {"strategy": "oauth2", "client_id": "app", "client_secret": "${S}"}


@pytest.fixture(autouse=True)
def secret(project):
    project.env["S"] = SECRET


def carried(request, name):
    return request.headers.get(name) or request.query.get(name)


def assert_nowhere(api, said, marks=("s3cr3t", BASIC[6:])):
    files = [path for path in api.project.root.rglob("*") if path.is_file()]
    shown = [said, str(api.project.dead_letters()), str(api.project.rows())]
    for text in [*(it.encode() for it in shown), *(path.read_bytes() for path in files)]:
        assert not any(mark.encode() in text for mark in marks)


@pytest.mark.parametrize("login", LOGINS)
def test_credential_goes_to_its_origin_and_no_further(api, other_api, login):
    auth, name, value = LOGINS[login]

    def serve(request):
        if request.query.get("page") == "2":
            return "", {"Location": other_api.link(request)}, 302
        page, _ = api.by_link(request)
        # The first link leaves the credential out, as many do.
        return page, {"Link": "</items?page=2>; rel=next"}

    api.serve = serve
    api.configure(auth=auth, headers={"X-Tenant": "${S}"})
    said = api.sync("--log", "debug")
    assert [carried(request, name) for request in api.requests] == [value, value]
    assert [request.query for request in other_api.requests] == [{"page": "2"}, {"page": "3"}]
    assert not any(
        "s3cr3t" in str(it.headers) or BASIC in str(it.headers) for it in other_api.requests
    )
    assert api.rows() == api.current()
    assert_nowhere(api, said)


@pytest.mark.parametrize("login", LOGINS)
def test_credential_that_the_server_repeats_is_kept_nowhere(api, login):
    auth, name, _ = LOGINS[login]

    def serve(request):
        echo = f"{carried(request, name)} {api.link(request)}"
        if request.query.get("page") == "3":
            return {"error": f"bad {echo}"}, {}, 503
        page, headers = api.by_link(request)
        too_deep = json.loads("[" * 200 + json.dumps(echo) + "]" * 200)
        return [*({**it, "self": echo} for it in page), {"deep": too_deep}], headers

    api.serve = serve
    api.configure(auth=auth, retries=0, pipeline=EACH_PAGE)
    said = api.sync("--log", "debug", code=1)
    assert "[secret]" in said and len(api.rows()) == 20 and len(api.project.dead_letters()) == 2
    assert_nowhere(api, said + api.project.run("runs").stdout)


@pytest.mark.parametrize(
    "source",
    [
        {"path": "/v6/${KEY}/latest"},
        {"body": "who=${KEY}&a=1"},
        {"body": {"login": {"name": "${KEY}"}}},
        {"headers": {"X-Who": "${KEY}"}},
        {"auth": {"strategy": "basic", "username": "${KEY}", "password": "${X}"}},
    ],
)
def test_credential_from_a_variable_is_kept_nowhere_wherever_it_stands(api, source):
    api.project.env |= {"KEY": "s3cr3t-key", "X": "X"}
    api.serve = lambda _: ("s3cr3t-key is not known", {}, 401)
    api.configure(**source)
    assert_nowhere(api, api.sync(code=1))


def test_header_that_may_be_data_stays_in_records(api):
    tenant = api.project.env["TENANT_KEY"] = "6f1c2a9b-0000-4000-8000-123456789abc"
    api.serve = lambda _: [{"tenant": f"of {tenant}"}]
    api.configure(headers={"X-Tenant-Key": "${TENANT_KEY}"})
    api.sync()
    assert api.sql("SELECT tenant FROM p") == [(f"of {tenant}",)]


def test_body_does_not_follow_a_redirect_to_another_origin(api, other_api):
    api.serve = lambda _: ("", {"Location": other_api.url}, 307)
    api.configure(body={"password": "${S}"})
    assert "only to the origin of `url`" in api.sync(code=1) and other_api.requests == []


class Issuer:
    """Each access token serves two requests, and each refresh token one renewal."""

    def __init__(self, api, issuer, in_form):
        self.api, self.in_form, self.issued, self.uses = api, in_form, 0, 0
        api.before, issuer.serve = self.check, self.issue

    def issue(self, request):
        form = self.form = dict(parse_qsl(request.body.decode()))
        header = base64.b64decode(request.headers.get("Authorization", "Basic ")[6:]).decode()
        in_header = dict(parse_qsl(header.replace(":", "="))).get("app")
        if (form.get("client_secret") if self.in_form else in_header) != SECRET:
            return {"error": "invalid_client"}, {}, 401
        if form.get("refresh_token", f"refresh-{self.issued}") != f"refresh-{self.issued}":
            return {"error": "invalid_grant"}, {}, 400
        self.issued, self.uses = self.issued + 1, 0
        tokens = {"access_token": f"access-{self.issued}", "expires_in": 3600}
        return {**tokens, "refresh_token": f"refresh-{self.issued}"}

    def check(self, request):
        self.uses += 1
        is_good = request.headers["Authorization"] == f"Bearer access-{self.issued}"
        return None if is_good and self.uses <= 2 else ("expired", {}, 401)


@pytest.mark.parametrize("in_form", [False, True])
def test_client_credentials_get_a_new_token_when_one_expires(api, other_api, in_form):
    issuer, api.records = Issuer(api, other_api, in_form), records(range(55))
    api.configure(auth={**OAUTH, "token_url": other_api.url, "scope": "read"})
    said = api.sync("--log", "debug")
    assert api.rows() == api.current() and issuer.issued == 3
    assert (issuer.form["grant_type"], issuer.form["scope"]) == ("client_credentials", "read")
    assert_nowhere(api, said, ["s3cr3t", "access-", "refresh-"])
    assert "invalid_client" in api.sync(code=1, env={"S": "wrong"})


def test_token_is_renewed_before_it_expires(api, other_api):
    other_api.serve = lambda _: {"access_token": f"t{len(other_api.requests)}", "expires_in": 0}
    api.configure(auth={**OAUTH, "token_url": other_api.url})
    api.sync()
    assert [it.headers["Authorization"][7:] for it in api.requests] == ["t1", "t2", "t3"]


def test_refresh_token_that_is_replaced_serves_the_next_run(api, other_api):
    issuer, file = Issuer(api, other_api, False), api.project.root / "token"
    file.write_text("refresh-0\n")
    api.configure(auth={**OAUTH, "token_url": other_api.url, "refresh_token_file": "token"})
    api.sync()
    api.sync()
    assert api.rows() == api.current() and file.read_text() == f"refresh-{issuer.issued}\n"
    assert file.stat().st_mode & 0o077 == 0
    api.configure(auth={**OAUTH, "token_url": other_api.url, "refresh_token": "${R}"})
    assert "auth.refresh_token_file" in api.sync(env={"R": file.read_text()})


def test_server_must_have_a_trusted_certificate(api):
    key, certificate = api.project.root / "key.pem", api.project.root / "server.pem"
    names = ["-subj", "/CN=api", "-addext", "subjectAltName=IP:127.0.0.1"]
    usage = ["-addext", "basicConstraints=critical,CA:FALSE"]
    files = ["-keyout", key, "-out", certificate]
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *usage, *files]
    subprocess.run(make, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    api.server.socket = context.wrap_socket(api.server.socket, server_side=True)
    # Its links say http, as those of a server behind a proxy do.
    url = api.url.replace("http", "https") + "/items"
    api.configure(url=url)
    assert "set ca_cert" in api.sync(code=1) and api.requests == []
    api.configure(url=url, ca_cert="server.pem")
    api.sync()
    assert api.rows() == api.current()
