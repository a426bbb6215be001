"""Serves pages of JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pod


def server(port: int, pages: Mapping[str, Callable[[], object]]) -> ThreadingHTTPServer:
    """A page that fails answers 503, with the error as its text."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = 404, "no such page"
            try:
                if self.path in pages:
                    status, body = 200, json.dumps(pages[self.path]())
            except (OSError, EOFError, KeyError, ValueError) as error:
                print(f"{self.path}: {error}")
                status, body = 503, str(error)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Probes would fill the log."""

    made = ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
    made.socket.close()
    made.socket = pod.listen(port)
    return made
