"""Test servers on loopback, and a proxy that puts faults between them and a client."""

import contextlib
import json
import random
import socket
import subprocess
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aws_model import refusal_of


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(command, port, **options):
    """Returns the process once it listens."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
    deadline = time.monotonic() + 60
    while True:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return process
        assert process.poll() is None and time.monotonic() < deadline, f"{command} did not start"
        time.sleep(0.05)


class Listener(ThreadingHTTPServer):
    request_queue_size = 128


class Proxy:
    """Passes HTTP on to a port. `fault(request)` may answer "before" or "after" to drop the
    connection on that side of the server's work, "half" to drop it in mid-reply, "hang" to say
    nothing, or a status with or without a body and headers.
    A request to AWS that breaks its service's model is refused first."""

    def __init__(self, port):
        self.upstream, self.requests, self.fault = port, [], lambda request: None
        self.server = Listener(("127.0.0.1", 0), Relay)
        self.server.proxy, self.server.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def storm(self, *faults, share=0.2):
        rng = random.Random(1)
        self.fault = lambda _: rng.choice(faults) if rng.random() < share else None

    def close(self):
        self.server.shutdown()
        self.server.server_close()


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError
        if self.headers.get("Transfer-Encoding") == "chunked":
            del self.headers["Transfer-Encoding"]
            while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
                body += chunk
        return body

    def relay(self):
        proxy, self.body = self.server.proxy, self.read_body()
        target = self.headers.get("X-Amz-Target", "").split(".")[-1]
        proxy.requests.append(f"{target or self.command} {self.path}")
        self.action = target or self.command
        fault = refusal_of(self) or proxy.fault(self)
        if isinstance(fault, int | tuple):
            status, body, *headers = fault if isinstance(fault, tuple) else (fault, b"")
            body = json.dumps(body).encode() if isinstance(body, dict) else body
            return self.answer(status, [("Content-Length", len(body)), *headers], body)
        if fault == "hang":
            self.rfile.read(1)
        if fault in ("before", "hang"):
            raise ConnectionError
        with contextlib.closing(HTTPConnection("127.0.0.1", proxy.upstream)) as upstream:
            upstream.request(self.command, self.path, self.body, dict(self.headers))
            reply = upstream.getresponse()
            body = reply.read()
        if fault == "after":
            raise ConnectionError
        own = ("transfer-encoding", "connection")
        headers = {name: text for name, text in reply.getheaders() if name.lower() not in own}
        if not reply.getheader("Content-Length"):
            headers["Content-Length"] = len(body)
        self.answer(
            reply.status, headers.items(), body[: len(body) // 2 if fault == "half" else None]
        )
        self.close_connection |= fault == "half"

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, text in headers:
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = relay
