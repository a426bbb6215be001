"""Keeps a pod from starting on a disk that Swift would harm, or that would harm the store.

Usage: prepare.py DISK PORT

The exit code tells the operator of a refusal. When it is started again, the program waits
instead, so that the disk can be looked at and the pod starts as soon as the cause is mended.
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import absence
import identity
import pod
import runs
import web
import xattrs

# The operator knows these exit codes.
NO_XATTRS = 95
OTHER_HASH_VALUES = 96
OTHER_PART_POWER = 97
AWAY_TOO_LONG = 98
NO_WORD = 99

# How long to wait for word from all other pods, before that of some is enough.
PATIENCE_SECONDS = float(os.environ.get("POD_PATIENCE", "120"))
TERMINATION_LOG = Path(os.environ.get("POD_TERMINATION_LOG", "/dev/termination-log"))
LAST_REFUSAL = pod.CACHE_DIR / "refusal"


class Refusal(NamedTuple):
    code: int
    # It completes "The disk ...".
    cause: str


def check_xattrs(disk: Path) -> Refusal | None:
    """Only "not supported" counts: a full disk must start, to serve and to be drained."""
    try:
        with tempfile.TemporaryFile(dir=disk) as probe:
            os.setxattr(probe.fileno(), "user.swift.probe", b"1")
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return Refusal(NO_XATTRS, "cannot keep extended attributes")
    return None


def check_identity(disk: Path) -> Refusal | None:
    if identity.has_other_hash_values(disk):
        cause = "holds data that was stored under other hash values"
        return Refusal(OTHER_HASH_VALUES, cause)
    if power := identity.other_part_power(disk):
        cause = f"holds data that was stored under part power {power}"
        return Refusal(OTHER_PART_POWER, cause)
    return None


def check_absence(disk: Path, port: int) -> Refusal | None:
    period = absence.forgotten_period(disk)
    peers = pod.peers()
    if period is None or pod.NAME in peers["mayRejoin"]:
        return None
    left = time.strftime("%Y-%m-%d", time.gmtime(runs.read(disk)[-1][1]))
    cause = f"was last in use on {left}, longer ago than reclaim_age"
    if peers["outside"]:
        return Refusal(AWAY_TOO_LONG, f"{cause}, and the rings have other disks")

    hosts = absence.other_hosts()
    silent = set(hosts)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while silent:
        for host in sorted(silent):
            ran = absence.ran_during(host, port, period)
            if ran:
                return Refusal(AWAY_TOO_LONG, f"{cause}, and the store ran without it")
            if ran is not None:
                silent.remove(host)
        if not silent or time.monotonic() > deadline:
            break
        time.sleep(2)
    # Where pods start in order, no other exists until this one is ready.
    if hosts and silent == hosts and not peers["startsInOrder"]:
        return Refusal(NO_WORD, f"{cause}, and no other pod answers")
    return None


def check(disk: Path, port: int) -> Refusal | None:
    if refusal := check_xattrs(disk):
        return refusal
    xattrs.restore(disk)
    return check_identity(disk) or check_absence(disk, port)


def main() -> None:
    disk = Path(sys.argv[1])
    port = int(sys.argv[2])
    pod.exit_on_sigterm()
    # The pods of a store that was stopped as a whole ask each other from here.
    server = web.server(port, {"/runs": lambda: runs.read(disk)})
    threading.Thread(target=server.serve_forever, daemon=True).start()

    while refusal := check(disk, port):
        if not LAST_REFUSAL.exists() or LAST_REFUSAL.read_text() != refusal.cause:
            print(f"The disk {refusal.cause}")
            LAST_REFUSAL.write_text(refusal.cause)
            with contextlib.suppress(OSError):
                TERMINATION_LOG.write_text(refusal.cause)
            sys.exit(refusal.code)
        time.sleep(min(10, PATIENCE_SECONDS + 0.2))
    LAST_REFUSAL.unlink(missing_ok=True)
    absence.CUT_OFF_TOO_LONG.unlink(missing_ok=True)
    identity.record(disk)


if __name__ == "__main__":
    main()
