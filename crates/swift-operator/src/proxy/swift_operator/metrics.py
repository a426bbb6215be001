"""Tells the agent in the same pod of each request. Health checks are answered before they get here."""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import contextlib
import json
import os
import socket
import time
from collections.abc import Callable
from typing import Any

from swift.common.middleware import healthcheck

from .wsgi import Conf, Env, Filter, Inner, path_parts

METHODS = ("GET", "HEAD", "PUT", "POST", "DELETE", "COPY", "OPTIONS")


class Metrics(Inner):
    def __call__(self, env: Env, start_response: Callable[..., Any]) -> Any:
        began = time.monotonic()
        method = env["REQUEST_METHOD"] if env["REQUEST_METHOD"] in METHODS else "other"
        path: str = env.get("PATH_INFO", "")

        def count(code: str) -> None:
            # s3api gives the Swift path that it has turned a request into.
            kind = kind_of(env.get("swift.backend_path", path))
            seconds = time.monotonic() - began
            send({"type": kind, "method": method, "code": code, "seconds": seconds})

        def count_and_start(status: str, *rest: Any) -> Any:
            count(status[:3])
            return start_response(status, *rest)

        try:
            return self.app(env, count_and_start)
        except Exception:
            count("500")
            raise


def kind_of(path: str) -> str:
    account, container, name = path_parts(path)
    if name:
        return "object"
    if container:
        return "container"
    return "account" if account else "other"


def count_leak(size: int) -> None:
    send({"leaked": size})


def send(event: dict[str, Any]) -> None:
    """No request waits for the agent, or fails with it."""
    host, _, port = os.environ["AGENT_EVENTS"].rpartition(":")
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(json.dumps(event).encode(), (host, int(port)))


def factory(defaults: Conf, **options: str) -> Filter:
    stock: Filter = healthcheck.filter_factory(defaults, **options)
    return lambda app: stock(Metrics(app))
