"""A sync that listens for webhooks, and senders that keep posting to it."""

import contextlib
import itertools
import json
import socket
import threading
import time
from http.client import HTTPConnection, HTTPException

from conftest import wait_for
from servers import free_port


class Hooks:
    def __init__(self, project):
        self.project, self.port = project, free_port()
        project.env |= {"SECRET": "It's a Secret to Everybody", "TOKEN": "t0k+en"}
        project.env["SKIPPR_RUNTIME_ONCE_IDLE_TIMEOUT_SECONDS"] = "1"

    def configure(self, source=None, **pipeline):
        source = {"listen_address": f"127.0.0.1:{self.port}", "id_header": "X-Id", **(source or {})}
        self.project.configure(source, connector="HttpServer", **pipeline)

    def start(self, *flags, **options):
        self.log = self.project.root / f"{self.port}.log"
        with self.log.open("a") as log:
            self.sync = self.project.start("sync", *flags, stderr=log, **options)
        wait_for(lambda: self.is_listening() or self.sync.poll() is not None)
        assert self.sync.poll() is None, self.log.read_text()

    def run(self, source=None, **pipeline):
        self.configure(source, **pipeline)
        self.start()

    def stop(self):
        """Returns the warnings."""
        self.sync.terminate()
        assert self.sync.wait(60) == 0, self.log.read_text()
        return self.log.read_text()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def connect(self):
        return contextlib.closing(HTTPConnection("127.0.0.1", self.port, timeout=60))

    def reply(self, body, headers=None, path="/", method="POST", id=None):
        body = json.dumps(body) if isinstance(body, dict | list) else body
        headers = (headers or {}) | ({} if id is None else {"X-Id": id})
        with self.connect() as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            reply.text = reply.read().decode()
            return reply

    def post(self, *request, **options):
        return self.reply(*request, **options).status

    def post_together(self, requests):
        """Each is a body and its headers. The last bytes go out at once, so they share commits."""
        with contextlib.ExitStack() as stack:
            connections = [stack.enter_context(self.connect()) for _ in requests]
            for connection, (body, headers) in zip(connections, requests, strict=True):
                connection.request("POST", "/", body[:-1], headers | {"Content-Length": len(body)})
            for connection, (body, _) in zip(connections, requests, strict=True):
                connection.send(body[-1:])
            return [connection.getresponse().status for connection in connections]


class Senders:
    """Each posts new ids until the end. With `retries`, it repeats one until that gets a 200."""

    def __init__(self, hooks, retries):
        self.hooks, self.retries, self.accepted = hooks, retries, []
        self.ids, self.is_over = itertools.count(), False
        self.threads = [threading.Thread(target=self.send, daemon=True) for _ in range(16)]
        for thread in self.threads:
            thread.start()

    def send(self):
        with self.hooks.connect() as connection:
            while not self.is_over:
                id = next(self.ids)
                while not self.post(connection, id) and self.retries:
                    pass

    def post(self, connection, id):
        with contextlib.suppress(OSError, HTTPException):
            connection.request("POST", "/", json.dumps({"id": id}), {"X-Id": id})
            reply = connection.getresponse()
            reply.read()
            if reply.status == 200:
                self.accepted.append(id)
                return True
        connection.close()
        time.sleep(0.02)
        return False

    def wait_for_more(self, count):
        goal = len(self.accepted) + count
        wait_for(lambda: len(self.accepted) >= goal)

    def finish(self):
        self.is_over = True
        for thread in self.threads:
            thread.join(60)
        return sorted(self.accepted)
