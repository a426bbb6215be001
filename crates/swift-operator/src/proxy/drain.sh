#!/bin/sh
# Runs a server that finishes its requests on SIGNAL, and turns SIGTERM into that signal.
# Usage: drain.sh SIGNAL COMMAND...
signal=$1
shift
"$@" &
server=$!
stopping=
trap 'stopping=yes; kill -s "$signal" "$server"' TERM
wait "$server"
status=$?
[ -n "$stopping" ] || exit "$status"

wait "$server"
# Swift's main process ends at once. Its workers go on in its process group, and would end with the container.
while kill -s 0 -- "-$server" 2>/dev/null; do
  sleep 1
done
