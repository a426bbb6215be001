"""Finds out whether a disk has missed deletions that the other disks have forgotten.

Swift forgets a deletion after `reclaim_age`. A disk that missed one then copies the object
back to the others. That takes another disk that ran without this one, longer ago than that.
"""

from __future__ import annotations

import configparser
import http.client
import json
import socket
import time
from pathlib import Path

import layout
import pod
import runs

DEFAULT_RECLAIM_AGE = 7 * 86400
# While it exists, no replicator may run. Only the init container of a new start removes it.
CUT_OFF_TOO_LONG = pod.CACHE_DIR / "cut-off"


def reclaim_age() -> float:
    """The shortest of the three servers'."""
    ages: list[float] = []
    for kind in pod.KINDS:
        parser = configparser.RawConfigParser(strict=False)
        parser.read(sorted((pod.SWIFT_DIR / f"{kind}-server.conf.d").glob("*.conf")))
        default = parser.defaults().get("reclaim_age", DEFAULT_RECLAIM_AGE)
        age = parser.get(f"{kind}-replicator", "reclaim_age", fallback=default)
        ages.append(float(age))
    return min(ages)


def forgotten_period(disk: Path) -> tuple[float, float] | None:
    """The part of the disk's absence whose deletions are forgotten by now, if there is one."""
    known = runs.read(disk)
    if not known or layout.is_empty(disk):
        return None
    start = known[-1][1] + runs.PAUSE_SECONDS
    end = time.time() - reclaim_age()
    return (start, end) if start < end else None


def other_hosts() -> set[str]:
    rings = filter(None, map(pod.Ring.read, pod.KINDS))
    return {
        host for ring in rings for host in ring.hosts() if not pod.is_own_host(host)
    }


def is_cut_off() -> bool:
    """Whether the cluster's DNS is out of reach, as from a Node that has lost its network.

    That no other pod answers would prove nothing, since those may be the ones that are down.
    """
    others = other_hosts().difference(pod.peers()["outside"])
    try:
        if others:
            socket.getaddrinfo(min(others), None)
    except socket.gaierror as error:
        return error.errno == socket.EAI_AGAIN
    return False


def ran_during(host: str, port: int, period: tuple[float, float]) -> bool | None:
    """None if the host's pod does not say."""
    connection = http.client.HTTPConnection(host, port, timeout=5)
    try:
        connection.request("GET", "/runs")
        theirs = json.load(connection.getresponse())
        return any(start < period[1] and end > period[0] for start, end in theirs)
    except (OSError, ValueError, TypeError, http.client.HTTPException):
        return None
    finally:
        connection.close()
