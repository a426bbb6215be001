"""Starts one of Swift's programs.

Usage: start.py DISK COMMAND [ARGUMENT...]
"""

import os
import sys
from pathlib import Path

import absence
import identity
import pod


def set_up(disk: Path) -> None:
    if absence.CUT_OFF_TOO_LONG.exists():
        sys.exit("The pod was cut off for longer than reclaim_age; delete the pod")
    # A container that restarts reads the hash values again, and no init container runs first.
    if not identity.is_recorded(disk):
        if identity.has_other_hash_values(disk):
            sys.exit("The disk holds data that was stored under other hash values")
        identity.record(disk)
    # For the replicators. A disk that asks for no login, as one outside the cluster, is sent none.
    os.environ["USER"] = pod.RSYNC_USER
    os.environ["RSYNC_PASSWORD"] = pod.rsync_password()


if __name__ == "__main__":
    set_up(Path(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])
