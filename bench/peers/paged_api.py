"""An API that has its pages ready in memory, and leads to the next by a `Link` header."""

import http.client
import itertools
import socketserver
from pathlib import Path

PAGE = 100


def serve(folder: str, port: str) -> None:
    records = [line for path in Path(folder).iterdir() for line in path.read_bytes().splitlines()]
    url, last, replies = f"http://127.0.0.1:{port}/events", -(-len(records) // PAGE), []
    for number in range(1, last + 1):
        body = b"[%s]" % b",".join(records[(number - 1) * PAGE : number * PAGE])
        onward = f'<{url}?page={number + 1}>; rel="next", ' * (number < last)
        head = (
            "HTTP/1.1 200 OK\r\nContent-Type: application/json; charset=utf-8\r\n"
            f'Link: {onward}<{url}?page={last}>; rel="last"\r\n'
            f"X-Total-Count: {len(records)}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        replies.append(head.encode() + body)

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            while request := self.rfile.readline():
                while self.rfile.readline().strip():
                    pass
                self.wfile.write(replies[int(request.split()[1].partition(b"page=")[2] or 1) - 1])

    socketserver.ThreadingTCPServer(("127.0.0.1", int(port)), Handler).serve_forever()


def discard(port: str) -> None:
    """Fetches all pages, one after the other."""
    connection = http.client.HTTPConnection("127.0.0.1", int(port))
    for number in itertools.count(1):
        connection.request("GET", f"/events?page={number}")
        reply = connection.getresponse()
        reply.read()
        if 'rel="next"' not in reply.headers["Link"]:
            return
