"""What a storage pod is given: its name, hash values, rings and peers."""

from __future__ import annotations

import array
import configparser
import gzip
import hashlib
import hmac
import json
import os
import signal
import socket
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KINDS = ("account", "container", "object")

# The variables let the programs run outside a pod.
NAME = os.environ.get("POD_NAME") or socket.gethostname().split(".")[0]
ADDRESS = os.environ.get("POD_ADDRESS", "")
SWIFT_DIR = Path(os.environ.get("POD_SWIFT_DIR", "/etc/swift"))
CACHE_DIR = Path(os.environ.get("POD_CACHE_DIR", "/var/cache/swift"))
PEERS_DIR = Path(os.environ.get("POD_PEERS_DIR", "/etc/swift-peers"))

SWIFT_CONF = SWIFT_DIR / "swift.conf"
RSYNC_USER = "swift"


def hash_values(swift_conf: Path) -> tuple[bytes, bytes]:
    """The prefix and the suffix, read as Swift reads them."""
    parser = configparser.ConfigParser()
    parser.read_string(swift_conf.read_text(encoding="latin1"))
    prefix = parser.get("swift-hash", "swift_hash_path_prefix", fallback="")
    suffix = parser.get("swift-hash", "swift_hash_path_suffix", fallback="")
    return prefix.encode("latin1"), suffix.encode("latin1")


def rsync_password() -> str:
    """It follows from the hash values, which all disks of a store have and nobody else."""
    key = b"\n".join(hash_values(SWIFT_CONF))
    return hmac.new(key, b"rsync", hashlib.sha256).hexdigest()


def peers() -> dict[str, Any]:
    """What the operator says of the other disks. It changes while the pod runs."""
    return dict(json.loads((PEERS_DIR / "peers.json").read_text()))


def ring_file(kind: str) -> Path:
    return SWIFT_DIR / f"{kind}.ring.gz"


def is_own_host(host: str) -> bool:
    return host == NAME or host.startswith(f"{NAME}.")


@dataclass
class Ring:
    header: dict[str, Any]
    table: bytes

    @staticmethod
    def read(kind: str) -> Ring | None:
        """None for a ring that is not in format 1."""
        plain = gzip.decompress(ring_file(kind).read_bytes())
        if not plain.startswith(b"R1NG\0\1"):
            return None
        end = 10 + int.from_bytes(plain[6:10], "big")
        return Ring(json.loads(plain[10:end]), plain[end:])

    def part_power(self) -> int:
        return 32 - int(self.header["part_shift"])

    def hosts(self) -> set[str]:
        return {device["ip"] for device in self.header["devs"] if device}

    def own_partitions(self) -> set[str]:
        ids = array.array("H", self.table)
        if self.header.get("byteorder", sys.byteorder) != sys.byteorder:
            ids.byteswap()
        own = {it["id"] for it in self.header["devs"] if it and is_own_host(it["ip"])}
        partitions = 1 << self.part_power()
        return {str(at % partitions) for at, device in enumerate(ids) if device in own}


def listen(port: int) -> socket.socket:
    """Listens on every address, of both families where there are two."""
    if ADDRESS or not socket.has_dualstack_ipv6():
        return socket.create_server((ADDRESS, port))
    return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)


def exit_on_sigterm() -> None:
    """Process 1 ignores a signal that it has no handler for, which would hold up every restart."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
