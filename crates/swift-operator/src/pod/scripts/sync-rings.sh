#!/bin/sh
# Links the files in INPUTS into TARGET, and adds the rings that exist only inside the archive.
# Usage: sync-rings.sh INPUTS TARGET once|forever
set -eu

inputs=$1 target=$2 repeat=$3
archive=$inputs/swiftrings.tar.gz
scratch=$target/.unpacking
unpacked=

while true; do
  for path in "$inputs"/*; do
    [ -L "$target/${path##*/}" ] || ln -sf "$path" "$target/"
  done

  if [ -f "$archive" ] && sum=$(cksum <"$archive") && [ "$sum" != "$unpacked" ]; then
    rm -rf "$scratch"
    mkdir "$scratch"
    # Swift reloads a ring when its time changes, and must never see half of one.
    if tar -xzmf "$archive" -C "$scratch"; then
      for ring in "$scratch"/*.ring.gz; do
        [ ! -f "$ring" ] || [ -e "$inputs/${ring##*/}" ] || mv -f "$ring" "$target/"
      done
      unpacked=$sum
    elif [ "$repeat" = once ]; then
      exit 1
    fi
  fi

  [ "$repeat" = forever ] || exit 0
  trap 'exit 0' TERM
  sleep 30 &
  wait $!
done
