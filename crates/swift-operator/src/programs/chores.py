"""Records that Swift runs on a disk, tries whether it can write there, and counts pending updates.

Usage: chores.py DISK
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import absence
import layout
import pod
import runs

# For the reporter, which mounts the disk read-only. It is empty while the disk can be written.
WRITE_ERROR = pod.CACHE_DIR / "write-error"
PAUSE_SECONDS = 30
ROUNDS_PER_COUNT = 10


def try_writing(disk: Path) -> None:
    for folder in [*layout.data_folders(disk), *disk.glob("tmp")]:
        if not os.access(folder, os.W_OK):
            raise OSError(errno.EACCES, f"the folder {folder.name} is read-only")
    with tempfile.TemporaryFile(dir=disk, buffering=0) as probe:
        probe.write(b"1")
        os.fsync(probe.fileno())


def look_after(disk: Path) -> None:
    try:
        runs.extend(disk)
        try_writing(disk)
        WRITE_ERROR.write_text("")
    except OSError as error:
        WRITE_ERROR.write_text(error.strerror or "an error")


def wait_out_isolation(disk: Path) -> None:
    """A pod that is cut off misses deletions like one that is down, so it must stop in time."""
    # The rings and the peers are missing for a moment while the kubelet replaces them.
    with contextlib.suppress(FileNotFoundError):
        while absence.is_cut_off():
            if absence.forgotten_period(disk):
                absence.CUT_OFF_TOO_LONG.touch()
                sys.exit("The pod has been cut off for longer than reclaim_age")
            time.sleep(PAUSE_SECONDS)


def main(disk: Path) -> None:
    pod.exit_on_sigterm()
    for number in itertools.count():
        wait_out_isolation(disk)
        look_after(disk)
        if number % ROUNDS_PER_COUNT == 0:
            config = pod.SWIFT_DIR / "object-server.conf.d"
            subprocess.run(["swift-recon-cron", config], check=False)
        time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
