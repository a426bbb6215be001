"""Serves rsync, with a login.

Usage: rsyncd.py PORT

The store's disks that have no login are admitted by their address: those outside the cluster,
and pods that have yet to be replaced. rsync cannot make that exception itself, so this
program accepts each connection and starts rsync on it, as inetd would.
"""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time

import pod

SECRETS = pod.CACHE_DIR / "rsyncd.secrets"
LOOKUP_PAUSE_SECONDS = 10


class Exceptions:
    """The addresses that need no login. A pod's changes when it restarts."""

    def __init__(self) -> None:
        self.addresses: set[str] = set()

    def look_up(self) -> None:
        peers = pod.peers()
        found: set[str] = set()
        for host in peers["outside"] + peers["withoutLogin"]:
            with contextlib.suppress(OSError, UnicodeError):
                found.update(str(it[4][0]) for it in socket.getaddrinfo(host, None))
        self.addresses = found

    def follow(self) -> None:
        while True:
            # The file is missing for a moment while the kubelet replaces it.
            with contextlib.suppress(OSError, ValueError):
                self.look_up()
            time.sleep(LOOKUP_PAUSE_SECONDS)

    def include(self, address: str) -> bool:
        return address.removeprefix("::ffff:") in self.addresses


def serve(connection: socket.socket, options: list[str], log: int) -> None:
    config = pod.SWIFT_DIR / "rsyncd.conf"
    command = ["rsync", "--daemon", f"--config={config}", f"--log-file=/dev/fd/{log}"]
    with connection:
        subprocess.run(
            command + options, stdin=connection.fileno(), pass_fds=[log], check=False
        )


def main() -> None:
    pod.exit_on_sigterm()
    SECRETS.touch(mode=0o600)
    SECRETS.write_text(f"{pod.RSYNC_USER}:{pod.rsync_password()}\n")
    # As options, these also hold under an rsyncd.conf of the user's.
    login = [
        f"--dparam=authusers={pod.RSYNC_USER}",
        f"--dparam=secretsfile={SECRETS}",
        "--dparam=list=no",
    ]
    exceptions = Exceptions()
    threading.Thread(target=exceptions.follow, daemon=True).start()
    # rsync closes its standard output when it is started on a connection.
    log = os.dup(sys.stdout.fileno())

    listener = pod.listen(int(sys.argv[1]))
    print(f"Listening on port {listener.getsockname()[1]}")
    while True:
        connection, peer = listener.accept()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        options = [] if exceptions.include(peer[0]) else login
        threading.Thread(target=serve, args=(connection, options, log)).start()


if __name__ == "__main__":
    main()
