"""Tells the operator what a storage pod's disk holds. It only reads.

Usage: reporter.py DISK PORT
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import chores
import layout
import pod
import runs
import web

# A daemon looks for a new ring at most this often.
RELOAD_SECONDS = 15


def recon(kind: str) -> dict[str, Any]:
    """What the daemons of a kind last wrote about their work."""
    try:
        return dict(json.loads((pod.CACHE_DIR / f"{kind}.recon").read_text()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}


def pass_start(kind: str, figures: dict[str, Any]) -> float | None:
    """When the replicator's last whole pass began."""
    try:
        if kind == "object":
            minutes = figures["object_replication_time"]
            return float(figures["object_replication_last"] - minutes * 60)
        return float(figures["replication_last"] - figures["replication_time"])
    except (KeyError, TypeError):
        return None


def ring_arrival(kind: str) -> float:
    return pod.ring_file(kind).stat().st_mtime


def has_replicated(kind: str) -> bool:
    """Whether a whole pass of the replicator has used the present ring."""
    start = pass_start(kind, recon(kind))
    return start is not None and start > ring_arrival(kind) + RELOAD_SECONDS


class Reporter:
    def __init__(self, disk: Path) -> None:
        self.disk = disk
        self.started = time.time()
        # By kind, when the last pass began in which nothing failed.
        self.clean_starts: dict[str, float] = {}

    def ready(self) -> object:
        """Fails unless Swift can use the disk and has its rings."""
        if not (os.path.ismount(self.disk) or (self.disk / ".ismount").exists()):
            raise OSError(f"{self.disk} is not mounted")
        os.listdir(self.disk)
        # The kubelet asks more often than a pass ends, so none is missed.
        for kind in pod.KINDS:
            self.note_clean_pass(kind)
        return [pod.ring_file(kind).stat().st_size for kind in pod.KINDS]

    def note_clean_pass(self, kind: str) -> None:
        figures = recon(kind)
        start = pass_start(kind, figures)
        counts = figures.get("replication_stats") or {}
        if start is None or counts.get("failure") != 0:
            return
        # A replicator that cannot find itself in the ring attempts nothing, and so fails at nothing.
        if counts.get("attempted") or not layout.holds_data(self.disk / f"{kind}s"):
            self.clean_starts[kind] = start

    def clean_pass(self) -> object:
        if len(self.clean_starts) < len(pod.KINDS):
            return {"afterRings": None, "age": int(time.time() - self.started)}
        starts = self.clean_starts.items()
        return {
            "afterRings": int(
                min(start - ring_arrival(kind) for kind, start in starts)
            ),
            "age": int(time.time() - min(self.clean_starts.values())),
        }

    def has_misplaced(self, kind: str) -> bool:
        """A replicator deletes a partition that has moved once its new holders all have it."""
        folder = self.disk / f"{kind}s"
        if not folder.exists():
            return False
        ring = pod.Ring.read(kind)
        own = ring.own_partitions() if ring else set()
        partitions = (it for it in folder.iterdir() if it.name.isdigit())
        return any(layout.holds_data(it) for it in partitions if it.name not in own)

    def report(self) -> object:
        self.ready()
        space = os.statvfs(self.disk)
        rings = [pod.ring_file(kind) for kind in pod.KINDS]
        tried = chores.WRITE_ERROR.exists()
        return {
            "rings": {
                it.name: hashlib.sha256(it.read_bytes()).hexdigest()[:32]
                for it in rings
            },
            "replicated": all(has_replicated(kind) for kind in pod.KINDS),
            "cleanPass": self.clean_pass(),
            "misplaced": any(self.has_misplaced(kind) for kind in pod.KINDS),
            "empty": layout.is_empty(self.disk),
            "used": (space.f_blocks - space.f_bfree) * space.f_frsize,
            "free": space.f_bavail * space.f_frsize,
            "writeError": chores.WRITE_ERROR.read_text() if tried else "",
            "quarantined": sum(1 for _ in self.disk.glob("quarantined/*/*")),
            "pendingUpdates": recon("object").get("async_pending") or 0,
        }


def main() -> None:
    reporter = Reporter(Path(sys.argv[1]))
    pages = {
        "/ready": reporter.ready,
        "/report": reporter.report,
        "/runs": lambda: runs.read(reporter.disk),
    }
    pod.exit_on_sigterm()
    server = web.server(int(sys.argv[2]), pages)
    print(f"Listening on port {server.socket.getsockname()[1]}")
    server.serve_forever()


if __name__ == "__main__":
    main()
