"""A server that commits each webhook to SQLite before it answers."""

import http.server
import sqlite3
import threading


def serve(port: str) -> None:
    database = sqlite3.connect("hooks.db", isolation_level=None, check_same_thread=False)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE hooks (id TEXT PRIMARY KEY, body BLOB)"
    )
    writing = threading.Lock()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            row = (self.headers["X-Id"], self.rfile.read(int(self.headers["Content-Length"])))
            with writing:
                database.execute("INSERT OR IGNORE INTO hooks VALUES (?, ?)", row)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 1024

        def handle_error(self, *_: object) -> None:
            """`wrk` resets its connections at the end."""

    Server(("127.0.0.1", int(port)), Handler).serve_forever()
