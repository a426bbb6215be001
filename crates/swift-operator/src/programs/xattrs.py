"""Restores the extended attributes that a file-level backup has lost, from a `getfattr` dump.

Usage: xattrs.py DISK

A backup hook leaves its dump on the live disk too, where it goes out of date, and a hook that
is cut short leaves half of one. So a file may be gone, and no attribute is ever replaced.
This program imports none of the others, since it also runs alone in the Go operator's pods.
"""

from __future__ import annotations

import base64
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

DUMP = ".swift-xattrs.dump"
FILE_LINE = b"# file: "


def unescape(text: bytes) -> bytes:
    def character(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if escape[1] else escape[2]

    return re.sub(rb'\\(?:([0-3][0-7]{2})|([\\"]))', character, text)


def decode(value: bytes) -> bytes:
    if value.startswith(b"0s"):
        return base64.b64decode(value[2:])
    if value.startswith(b"0x"):
        return bytes.fromhex(value[2:].decode())
    return unescape(value[1:-1])


def attributes(dump: Path) -> Iterator[tuple[str, str, bytes]]:
    """Each attribute's file, name and value. A line without its end was cut short."""
    path = None
    with dump.open("rb") as lines:
        for line in lines:
            if line.startswith(FILE_LINE):
                name = os.fsdecode(unescape(line[len(FILE_LINE) :].rstrip(b"\n")))
                path = os.path.normpath(os.path.join("/", name))
            elif path and line.startswith(b"user.") and line.endswith(b"\n"):
                key, _, value = line[:-1].partition(b"=")
                yield path, os.fsdecode(unescape(key)), decode(value)


def restore(disk: Path) -> None:
    dump = disk / DUMP
    if not dump.exists():
        return
    restored = 0
    for path, key, value in attributes(dump):
        with contextlib.suppress(FileNotFoundError):
            if path.startswith(f"{disk}/") and key not in os.listxattr(path):
                os.setxattr(path, key, value)
                restored += 1
    print(f"Restored {restored} extended attributes from {dump}")
    # A disk that has become read-only must still start, and a second run changes nothing.
    with contextlib.suppress(OSError):
        dump.replace(f"{dump}.applied")


if __name__ == "__main__":
    restore(Path(sys.argv[1]))
