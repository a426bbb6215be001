"""Tells the operator what a storage pod's disk holds. It only reads.

Usage: reporter.py DISK SWIFT_DIR CACHE_DIR PORT
"""

from __future__ import annotations

import array
import gzip
import hashlib
import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KINDS = ("account", "container", "object")
# Swift leaves these in a partition that has no data.
BOOKKEEPING = ("hashes.pkl", "hashes.invalid", ".lock")
# A daemon looks for a new ring at most this often.
RELOAD_SECONDS = 15

disk, swift_dir, cache_dir = map(Path, sys.argv[1:4])


def ring_file(kind: str) -> Path:
    return swift_dir / f"{kind}.ring.gz"


def holds_data(path: Path) -> bool:
    """A folder that cannot be read is an error, and never empty."""
    if not path.is_dir():
        return path.exists() and not path.name.startswith(BOOKKEEPING)
    try:
        return any(holds_data(entry) for entry in path.iterdir())
    except FileNotFoundError:
        return False


def own_partitions(kind: str) -> set[str]:
    """The partitions that a ring of format 1 gives to this pod."""
    ring = gzip.decompress(ring_file(kind).read_bytes())
    if not ring.startswith(b"R1NG\0\1"):
        return set()
    end = 10 + int.from_bytes(ring[6:10], "big")
    header, table = json.loads(ring[10:end]), array.array("H", ring[end:])
    if header.get("byteorder", sys.byteorder) != sys.byteorder:
        table.byteswap()
    pod = socket.gethostname().split(".")[0]
    own = {it["id"] for it in header["devs"] if it and it["ip"].split(".")[0] == pod}
    partitions = 1 << (32 - header["part_shift"])
    return {str(at % partitions) for at, device in enumerate(table) if device in own}


def has_misplaced(kind: str) -> bool:
    """A replicator deletes a partition that has moved once its new holders all have it."""
    folder = disk / f"{kind}s"
    if not folder.exists():
        return False
    own = own_partitions(kind)
    others = (it for it in folder.iterdir() if it.name.isdigit() and it.name not in own)
    return any(holds_data(partition) for partition in others)


def has_replicated(kind: str) -> bool:
    """Whether a whole pass of the replicator has used the present ring."""
    prefix, unit = ("object_", 60) if kind == "object" else ("", 1)
    try:
        recon = json.loads((cache_dir / f"{kind}.recon").read_text())
        start = (
            recon[f"{prefix}replication_last"]
            - recon[f"{prefix}replication_time"] * unit
        )
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return False
    return bool(start > ring_file(kind).stat().st_mtime + RELOAD_SECONDS)


def check() -> object:
    """Fails unless Swift can use the disk and has its rings."""
    if not (os.path.ismount(disk) or (disk / ".ismount").exists()):
        raise OSError(f"{disk} is not mounted")
    os.listdir(disk)
    return [ring_file(kind).stat().st_size for kind in KINDS]


def report() -> object:
    check()
    stored = ("accounts", "containers", "objects", "async_pending")
    space = os.statvfs(disk)
    rings = [ring_file(kind) for kind in KINDS]
    return {
        "rings": {
            it.name: hashlib.sha256(it.read_bytes()).hexdigest()[:32] for it in rings
        },
        "replicated": all(has_replicated(kind) for kind in KINDS),
        "misplaced": any(has_misplaced(kind) for kind in KINDS),
        "empty": not any(
            holds_data(it) for it in disk.iterdir() if it.name.startswith(stored)
        ),
        "used": (space.f_blocks - space.f_bfree) * space.f_frsize,
        "free": space.f_bavail * space.f_frsize,
    }


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        pages: dict[str, Callable[[], object]] = {"/ready": check, "/report": report}
        try:
            page = pages.get(self.path)
            status, body = (200, json.dumps(page())) if page else (404, "no such page")
        except (OSError, EOFError, KeyError, ValueError) as error:
            print(f"{self.path}: {error}", flush=True)
            status, body = 503, str(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Probes would fill the log."""


class Server(ThreadingHTTPServer):
    def server_bind(self) -> None:
        """Listens on every address, of both families where there are two."""
        self.socket.close()
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        host = os.environ.get("REPORTER_ADDRESS", "")
        self.socket = socket.create_server(
            (host, int(sys.argv[4])),
            family=socket.AF_INET if host else family,
            dualstack_ipv6=both and not host,
        )
        print(f"Listening on port {self.socket.getsockname()[1]}", flush=True)


# Process 1 ignores a signal that it has no handler for.
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
Server(("", 0), Handler).serve_forever()
