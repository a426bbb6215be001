"""Runs Swift's servers, its background daemons and the chores, and ends when one of them does.

Usage: daemons.py DISK NAME...

Most of an idle daemon's memory is Swift's code. That is loaded once here, and each daemon
is forked from this process and shares it.
"""

from __future__ import annotations

import functools
import gc
import importlib
import os
import runpy
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import chores
import pod
import start


def load(names: list[str]) -> None:
    # A collection would leave holes between the objects, which the daemons would then fill.
    gc.disable()
    for name in names:
        kind, role = name.split("-")
        importlib.import_module(f"swift.{'obj' if kind == 'object' else kind}.{role}")
    for name in ("healthcheck", "recon"):
        importlib.import_module(f"swift.common.middleware.{name}")
    # Each daemon would do this itself, and copy every page that it touches meanwhile.
    importlib.import_module("swift.common.utils").monkey_patch()
    gc.freeze()
    gc.enable()


def run_daemon(name: str) -> None:
    service = name if name == "object-expirer" else f"{name.split('-')[0]}-server"
    program = shutil.which(f"swift-{name}") or sys.exit(
        f"swift-{name} is not installed"
    )
    sys.argv = [program, str(pod.SWIFT_DIR / f"{service}.conf.d"), "-v"]
    runpy.run_path(program, run_name="__main__")


def fork(work: Callable[[], None]) -> int:
    child = os.fork()
    if child == 0:
        work()
        sys.exit()
    return child


def main() -> None:
    disk = Path(sys.argv[1])
    names = sys.argv[2:]
    pod.exit_on_sigterm()
    start.set_up(disk)
    load(names)
    children = {fork(functools.partial(run_daemon, name)): name for name in names}
    children[fork(functools.partial(chores.main, disk))] = "chores"
    while True:
        # Process 1 also inherits the orphans of its children.
        child, status = os.wait()
        if child in children:
            code = os.waitstatus_to_exitcode(status)
            sys.exit(f"{children[child]} ended with code {code}")


if __name__ == "__main__":
    main()
