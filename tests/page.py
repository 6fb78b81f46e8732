"""`skipprd ui` in a process of its own, and a plain HTTP client for it."""

import http.client
import json
import subprocess
from urllib.parse import parse_qs, urlencode, urlsplit

from conftest import wait_for


class Page:
    def __init__(self, project, *flags):
        self.process = project.start("ui", *flags, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().strip()
        self.address = urlsplit(self.url)
        (self.token,) = parse_qs(self.address.query)["token"]

    def request(self, path, method="GET", headers=None, **query):
        query = {key: value for key, value in ({"token": self.token} | query).items() if value}
        connection = http.client.HTTPConnection(self.address.netloc, timeout=30)
        connection.request(method, f"{path}?{urlencode(query)}", headers=headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()

    def data(self, path, **query):
        status, _, body = self.request(f"/api/{path}", **query)
        assert status == 200, body
        return json.loads(body)

    def once(self, condition, path="pipeline", pipeline="p", **query):
        """The first answer of which `condition` holds."""
        answers = []

        def holds():
            answers.append(self.data(path, pipeline=pipeline, **query))
            return answers[-1].get("health") != "loading" and condition(answers[-1])

        wait_for(holds)
        return answers[-1]
