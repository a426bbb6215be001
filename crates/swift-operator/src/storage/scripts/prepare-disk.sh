#!/bin/sh
# Checks that a volume keeps the extended attributes that hold Swift's metadata, and restores them from a dump.
# Usage: prepare-disk.sh VOLUME
set -eu

# Only "not supported" counts: a disk that is full must still start, to serve and to be drained.
python3 - "$1" <<'PYTHON'
import errno, os, sys, tempfile
try:
    with tempfile.TemporaryFile(dir=sys.argv[1]) as probe:
        os.setxattr(probe.fileno(), "user.swift.probe", b"1")
except OSError as error:
    print(f"Cannot set an extended attribute in {sys.argv[1]}: {error}")
    sys.exit(95 if error.errno == errno.ENOTSUP else 0)
PYTHON

# A file-level backup loses the attributes, so backup hooks dump them to a file.
dump=$1/.swift-xattrs.dump
[ -f "$dump" ] || exit 0

# The paths in a dump are relative to the root.
cd /
setfattr --restore="$dump"
mv "$dump" "$dump.applied"
echo "Restored the extended attributes in $dump"
