"""Finds out whether a disk's data was stored under the pod's hash values and part power.

Under other values Swift finds nothing on the disk, and its auditors quarantine all of it.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import pickle
import sqlite3
import tempfile
from pathlib import Path

import layout
import pod

# A copy of swift.conf, so that the hash values last as long as the data does.
RECORD = ".swift.conf"
SAMPLES = 20
FILES = {"account": "*.db", "container": "*.db", "object": "*.data"}
NAME_QUERIES = {
    "account": "SELECT '/' || account FROM account_stat",
    "container": "SELECT '/' || account || '/' || container FROM container_stat",
}


def samples(disk: Path, kind: str) -> list[Path]:
    """Some files, each at <kind>s/<partition>/<suffix>/<hash>/<file>."""
    found = disk.glob(f"{kind}s/[0-9]*/???/{'[0-9a-f]' * 32}/{FILES[kind]}")
    return list(itertools.islice(found, SAMPLES))


def stored_name(kind: str, file: Path) -> bytes | None:
    """The name of the account, container or object in a file. None if the file is damaged."""
    try:
        if kind == "object":
            keys = sorted(it for it in os.listxattr(file) if is_metadata(it))
            pickled = b"".join(os.getxattr(file, key) for key in keys)
            return bytes(pickle.loads(pickled, encoding="bytes")[b"name"])
        uri = f"{file.absolute().as_uri()}?immutable=1"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            database.text_factory = bytes
            return bytes(database.execute(NAME_QUERIES[kind]).fetchone()[0])
    except Exception:  # noqa: BLE001 - a damaged pickle can raise anything
        return None


def is_metadata(attribute: str) -> bool:
    return attribute.rstrip("0123456789") == "user.swift.metadata"


def has_other_hash_values(disk: Path) -> bool:
    """The data decides. The record counts only where no name can be read."""
    prefix, suffix = pod.hash_values(pod.SWIFT_CONF)
    fits = []
    for kind in pod.KINDS:
        for file in samples(disk, kind):
            if name := stored_name(kind, file):
                digest = hashlib.md5(prefix + name + suffix, usedforsecurity=False)
                fits.append(digest.hexdigest() == file.parent.name)
    if fits:
        return not any(fits)
    if layout.is_empty(disk) or not (disk / RECORD).exists():
        return False
    return pod.hash_values(disk / RECORD) != (prefix, suffix)


def fits_power(file: Path, power: int) -> bool:
    partition = int(file.parent.name[:8], 16) >> (32 - power)
    return str(partition) == file.parents[2].name


def other_part_power(disk: Path) -> int | None:
    """The part power that the data was stored under, if the rings have another."""
    for kind in pod.KINDS:
        ring = pod.Ring.read(kind)
        # While the power is being raised, the disk holds partitions of both.
        if ring is None or ring.header.get("next_part_power") is not None:
            continue
        files = samples(disk, kind)
        if files and not any(fits_power(file, ring.part_power()) for file in files):
            for power in range(1, 33):
                if all(fits_power(file, power) for file in files):
                    return power
    return None


def is_recorded(disk: Path) -> bool:
    copy = disk / RECORD
    return copy.exists() and copy.read_bytes() == pod.SWIFT_CONF.read_bytes()


def record(disk: Path) -> None:
    """A disk that is full must start all the same, to serve and to be drained."""
    if is_recorded(disk):
        return
    try:
        # Several containers may start at once.
        descriptor, draft = tempfile.mkstemp(dir=disk, prefix=RECORD)
        with open(descriptor, "wb") as file:
            file.write(pod.SWIFT_CONF.read_bytes())
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, disk / RECORD)
    except OSError as error:
        print(f"Cannot keep a copy of the hash values on the disk: {error}")
