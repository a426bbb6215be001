"""The file with the users, the quotas and the signing key, which changes while the proxy runs."""

from __future__ import annotations

import hmac
import json
import os
from dataclasses import dataclass
from typing import Any

from .wsgi import Conf

# Begins the name of each namespace's account. No account of the users Secret has a dot.
TENANT = "ns."


@dataclass
class Access:
    signing_key: str
    # By login: `key`, `groups` and, for a key that has been replaced, `expires`.
    users: dict[str, dict[str, Any]]
    # Bytes by namespace, or None for no limit. `*` stands for all others.
    quotas: dict[str, int | None]

    def sign(self, *lines: str) -> bytes:
        text = "\n".join(lines).encode(errors="surrogateescape")
        return hmac.digest(self.signing_key.encode(), text, "sha256")


class AccessFile:
    def __init__(self, conf: Conf) -> None:
        self.path = os.path.join(conf.get("swift_dir", "/etc/swift"), "access.json")
        self.version = self.look()
        self.access = self.read()

    def current(self) -> Access:
        """The same object for as long as the file is unchanged."""
        try:
            version = self.look()
            if version != self.version:
                self.access = self.read()
                self.version = version
        except FileNotFoundError:
            # The kubelet is swapping the folder, and the next request finds the new one.
            pass
        return self.access

    def look(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_ino, status.st_mtime_ns

    def read(self) -> Access:
        with open(self.path, "rb") as file:
            fields = json.load(file)
        return Access(fields["signingKey"], fields["users"], fields["quotas"])


def namespace_of(account: str) -> str | None:
    """The namespace that an account such as `AUTH_ns.shop` belongs to."""
    name = account.partition("_")[2]
    return name.removeprefix(TENANT) if name.startswith(TENANT) else None
