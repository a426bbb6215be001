#!/bin/sh
# The readiness probes of an observer. Each asks edgevpn's API one question about the peer network.
# ENTANGLE_NAMES has a line PEER:NAME for each port. PEER is empty where any peer may publish the name.

get() { wget -q -Y off -O - "http://127.0.0.1:8080/api/$1"; }

# An entry outlives its peer, and the API lists a peer for ten minutes after its last heartbeat. One that runs
# sends a heartbeat after at most one and a half intervals.
is_alive() {
  case $nodes in *"\"$1\""*) ;; *) return 1 ;; esac
  heartbeat=$(get "ledger/healthcheck/$1" | tr -cd 0-9)
  [ -z "$heartbeat" ] || [ "$heartbeat" -ge "$oldest_heartbeat" ]
}

lists_a_live_peer() {
  for peer in $(get "$1" | grep -o '"PeerID":"[0-9A-Za-z]*"' | cut -d'"' -f4); do
    if is_alive "$peer"; then return 0; fi
  done
  return 1
}

all_names_are_published() {
  services=$(get services)
  printf '%s\n' "$ENTANGLE_NAMES" | while IFS= read -r line; do
    before_name=${services%%"\",\"Name\":\"${line#*:}\"}"*}
    [ "$before_name" != "$services" ] || exit 1
    peer=${before_name##*\"}
    expected=${line%%:*}
    [ "$peer" = "${expected:-$peer}" ] || exit 1
    is_alive "$peer" || exit 1
  done
}

nodes=$(get nodes) || exit 1
now=$(date +%s)
oldest_heartbeat=$(date -u -d "@$((now - ${HEALTHCHECKINTERVAL:-120} * 5 / 2))" +%Y%m%d%H%M%S)

case $1 in
  network) lists_a_live_peer users || lists_a_live_peer services ;;
  any-publisher) lists_a_live_peer services ;;
  publisher) all_names_are_published ;;
  consumer) lists_a_live_peer users ;;
  *) exit 2 ;;
esac
