"""When Swift has run on a disk.

Each run is an empty file on the disk. Its name is the time of the start, and its time of
modification is the end. So the end can be moved on a disk that is full.
"""

from __future__ import annotations

import time
from pathlib import Path

FOLDER = ".swift-runs"
# A shorter pause is no absence. The pods of a store that is stopped end within this time.
PAUSE_SECONDS = 600
MOST_RUNS = 200


def files(disk: Path) -> list[Path]:
    return sorted((disk / FOLDER).glob("[0-9]*"), key=lambda file: int(file.name))


def read(disk: Path) -> list[tuple[int, int]]:
    """The start and the end of each run in Unix time, oldest first."""
    return [(int(file.name), int(file.stat().st_mtime)) for file in files(disk)]


def extend(disk: Path) -> None:
    """Records that Swift runs now."""
    known = files(disk)
    if known and time.time() - known[-1].stat().st_mtime < PAUSE_SECONDS:
        known[-1].touch()
        return
    (disk / FOLDER).mkdir(exist_ok=True)
    (disk / FOLDER / str(int(time.time()))).touch()
    for oldest in known[:-MOST_RUNS]:
        oldest.unlink()
