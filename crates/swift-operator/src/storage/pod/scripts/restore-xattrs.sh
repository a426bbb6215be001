#!/bin/sh
# A file-level backup loses the extended attributes that hold Swift's metadata, so backup hooks dump them to a file.
# Usage: restore-xattrs.sh VOLUME
set -eu

dump=$1/.swift-xattrs.dump
[ -f "$dump" ] || exit 0

# The paths in a dump are relative to the root.
cd /
setfattr --restore="$dump"
mv "$dump" "$dump.applied"
echo "Restored the extended attributes in $dump"
