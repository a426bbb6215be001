"""Where Swift keeps its data on a disk."""

from __future__ import annotations

from pathlib import Path

# Swift leaves these in a partition that has no data.
BOOKKEEPING = ("hashes.pkl", "hashes.invalid", ".lock")
# Further storage policies add a number to the last two.
DATA_FOLDERS = ("accounts", "containers", "objects", "async_pending")


def holds_data(path: Path) -> bool:
    """A folder that cannot be read is an error, and never empty."""
    if not path.is_dir():
        return path.exists() and not path.name.startswith(BOOKKEEPING)
    try:
        return any(holds_data(entry) for entry in path.iterdir())
    except FileNotFoundError:
        return False


def data_folders(disk: Path) -> list[Path]:
    return [it for it in disk.iterdir() if it.name.startswith(DATA_FOLDERS)]


def is_empty(disk: Path) -> bool:
    return not any(holds_data(folder) for folder in data_folders(disk))
