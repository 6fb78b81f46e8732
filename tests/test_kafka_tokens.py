"""The tokens that a broker is shown. The slow suite has a real broker accept those of OAuth."""

import base64
import contextlib
import socketserver
import struct
import threading
from urllib.parse import parse_qs, parse_qsl, urlsplit

import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

HANDSHAKE, VERSIONS, AUTHENTICATE = 17, 18, 36
SECRET, TOKEN = "client-secret", "issued.token"


class Doorman(socketserver.StreamRequestHandler):
    """Speaks enough of Kafka's protocol to hear a login, and then refuses it."""

    def handle(self):
        with contextlib.suppress(ConnectionError):
            while size := self.rfile.read(4):
                request = self.rfile.read(int.from_bytes(size))
                reply = request[4:8] + self.answer(*struct.unpack(">hh", request[:4]), request)
                self.wfile.write(len(reply).to_bytes(4) + reply)

    def answer(self, api, version, request):
        if api == VERSIONS:
            apis = struct.pack(">i9h", 3, HANDSHAKE, 0, 1, VERSIONS, 0, 0, AUTHENTICATE, 0, 0)
            return struct.pack(">h", 35 if version else 0) + apis
        if api == HANDSHAKE:
            return struct.pack(">hih", 0, 1, 11) + b"OAUTHBEARER"
        pairs = request.partition(b"n,,\1")[2].decode().strip("\1").split("\1")
        self.server.logins.append(dict(pair.split("=", 1) for pair in pairs))
        return struct.pack(">hh", 58, 7) + b"refused" + bytes(4)


@pytest.fixture
def log_in(project):
    """Returns what the sync has said, and the first login that the broker has heard."""

    def attempt(source, **env):
        address = {"brokers": f"127.0.0.1:{server.server_address[1]}", "topic": "t"}
        project.configure(
            address | {"security_protocol": "sasl_plaintext"} | source, connector="Kafka"
        )
        return project.sync("--log", "debug", code=1, env=env), next(iter(server.logins), None)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Doorman) as server:
        server.logins, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield attempt
        server.shutdown()


def test_client_credentials_are_exchanged_for_the_token(log_in, proxy_to):
    issuer, requests = proxy_to(1), []
    oauth = {"sasl_mechanism": "OAUTHBEARER", "oauth_token_url": issuer.url, "oauth_scope": "a b"}
    oauth |= {"oauth_client_id": "loader", "oauth_client_secret": "${SECRET}"}
    oauth |= {"oauth_extensions": {"logicalCluster": "lkc-1"}}
    issuer.fault = lambda _: (401, {"error": "invalid_client", "error_description": SECRET})
    said, login = log_in(oauth, SECRET=SECRET)
    assert "invalid_client" in said and SECRET not in said and login is None

    def issue(request):
        requests.append((request.headers["Authorization"], parse_qs(request.body.decode())))
        return 200, {"access_token": TOKEN, "expires_in": 3600}

    issuer.fault = issue
    said, login = log_in(oauth, SECRET=SECRET)
    assert login == {"auth": f"Bearer {TOKEN}", "logicalCluster": "lkc-1"}
    basic = f"Basic {base64.b64encode(f'loader:{SECRET}'.encode()).decode()}"
    assert requests == [(basic, {"grant_type": ["client_credentials"], "scope": ["a b"]})]
    assert "check oauth_scope" in said and SECRET not in said and TOKEN not in said


def test_msk_token_is_signed_as_botocore_signs_it(log_in):
    keys = Credentials("AKIDEXAMPLE", "aws-secret", "session/token+=")
    said, login = log_in(
        {"sasl_mechanism": "AWS_MSK_IAM", "region": "eu-west-1"},
        AWS_ACCESS_KEY_ID=keys.access_key,
        AWS_SECRET_ACCESS_KEY=keys.secret_key,
        AWS_SESSION_TOKEN=keys.token,
    )
    token = login["auth"].removeprefix("Bearer ")
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    assert url[:3] == ("https", "kafka.eu-west-1.amazonaws.com", "/") and "=" not in token

    # These are the steps of `add_auth`, but at the time that the token names.
    signer = SigV4QueryAuth(keys, "kafka-cluster", "eu-west-1", expires=900)
    request = AWSRequest(
        "GET", f"https://{url.netloc}/", params={"Action": "kafka-cluster:Connect"}
    )
    request.context["timestamp"] = query["X-Amz-Date"]
    signer._modify_request_before_signing(request)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    signed = {"X-Amz-Signature": signer.signature(text, request), "User-Agent": "skipprd"}
    assert query == dict(parse_qsl(urlsplit(request.url).query)) | signed
    assert "kafka-cluster:Connect" in said and token not in said and keys.secret_key not in said
