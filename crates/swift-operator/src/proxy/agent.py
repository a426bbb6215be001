"""Serves a proxy's metrics, and passes the operator's requests on to it, whatever TLS its clients need.

Usage: agent.py POD_IP PORT PROXY_HOST:PORT
The proxy sends its events to the UDP address in AGENT_EVENTS.
"""

from __future__ import annotations

import http.client
import json
import os
import signal
import socket
import sys
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

BOUNDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, "+Inf")
DURATION = "swift_proxy_request_duration_seconds"
PATIENCE_SECONDS = 20
LARGEST_REPLY = 1 << 20
MOST_CONNECTIONS = 64
HOP_HEADERS = ("connection", "content-length", "expect", "transfer-encoding")


class Totals:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.requests: Counter[str] = Counter()
        self.buckets: defaultdict[str, Counter[Any]] = defaultdict(Counter)
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.leaked = 0

    def add(self, event: dict[str, Any]) -> None:
        with self.lock:
            if "leaked" in event:
                self.leaked += event["leaked"]
                return
            labels = 'type="{type}",method="{method}"'.format(**event)
            seconds = event["seconds"]
            self.requests[f'{labels},code="{event["code"]}"'] += 1
            self.seconds[labels] += seconds
            self.buckets[labels].update(it for it in BOUNDS if seconds <= float(it))

    def text(self) -> str:
        with self.lock:
            lines = [
                "# HELP swift_proxy_leaked_part_bytes_total Parts of overwritten objects that were kept.",
                "# TYPE swift_proxy_leaked_part_bytes_total counter",
                f"swift_proxy_leaked_part_bytes_total {self.leaked}",
                "# HELP swift_proxy_requests_total Requests of both APIs.",
                "# TYPE swift_proxy_requests_total counter",
            ]
            for labels, count in self.requests.items():
                lines.append(f"swift_proxy_requests_total{{{labels}}} {count}")
            lines.append(f"# HELP {DURATION} The time until a response began.")
            lines.append(f"# TYPE {DURATION} histogram")
            for labels, counts in self.buckets.items():
                for bound in BOUNDS:
                    series = f'{DURATION}_bucket{{{labels},le="{bound}"}}'
                    lines.append(f"{series} {counts[bound]}")
                lines.append(f"{DURATION}_sum{{{labels}}} {self.seconds[labels]}")
                lines.append(f"{DURATION}_count{{{labels}}} {counts['+Inf']}")
        return "\n".join(lines) + "\n"


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = PATIENCE_SECONDS

    def answer(self) -> None:
        if self.path == "/metrics":
            headers = [("Content-Type", "text/plain; version=0.0.4")]
            self.reply(200, headers, self.server.totals.text().encode())
        elif self.path.startswith("/v1/AUTH_ns.") and "X-Auth-Token" in self.headers:
            self.forward()
        else:
            self.reply(404, [], b"")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_OPTIONS = answer

    def forward(self) -> None:
        """No request of the operator's has a body."""
        proxy = http.client.HTTPConnection(self.server.proxy, timeout=PATIENCE_SECONDS)
        try:
            headers = dict(end_to_end(self.headers.items()))
            proxy.request(self.command, self.path, headers=headers)
            reply = proxy.getresponse()
            body = reply.read(LARGEST_REPLY)
        except (OSError, http.client.HTTPException) as error:
            self.reply(502, [], f"the proxy server does not answer: {error}".encode())
        else:
            self.reply(reply.status, end_to_end(reply.getheaders()), body)
        finally:
            proxy.close()

    def reply(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, address: str, port: int, proxy: str) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.proxy = proxy
        self.totals = Totals()
        super().__init__((address, port), Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return threading.active_count() < MOST_CONNECTIONS


def end_to_end(headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers if name.lower() not in HOP_HEADERS]


def main() -> None:
    address, port, proxy = sys.argv[1:]
    # Process 1 ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server = Server(address, int(port), proxy)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    host, _, events_port = os.environ["AGENT_EVENTS"].rpartition(":")
    with socket.socket(type=socket.SOCK_DGRAM) as events:
        events.bind((host, int(events_port)))
        while True:
            server.totals.add(json.loads(events.recv(1024)))


if __name__ == "__main__":
    main()
