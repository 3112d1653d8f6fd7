# shellcheck shell=bash
# What the launch scripts share.
set -euo pipefail
node_functions=$(dirname "${BASH_SOURCE[0]}")/node.sh
# shellcheck source=scripts/cluster/node.sh
source "$node_functions"
state=$(state_folder)

# Prints the comment at the top of the script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

case ${1:-} in -h | --help) usage && exit ;; esac

head_address() {
  echo "${RAY_ADDRESS:-$(cat "$state/address" 2>/dev/null)}" | grep . ||
    fail "No head was started from here. Run $(dirname "$0")/head, or set RAY_ADDRESS and RAY_AUTH_TOKEN_PATH."
}

head_token() {
  if [ -z "${RAY_ADDRESS:-}" ]; then cat "$state/token"; else ray get-auth-token; fi
}

# over_ssh HOST FUNCTION [ARGUMENT...]: all of it goes on standard input, so no process list shows the token.
over_ssh() {
  local host=$1 ssh
  shift
  eval "ssh=(${GREENROOM_SSH:-ssh})"
  {
    echo 'set -euo pipefail'
    cat "$node_functions"
    # shellcheck disable=SC2016 # The other machine expands it.
    printf 'PATH=%q:$PATH\n' "${GREENROOM_REMOTE_BIN:-$(dirname "$(command -v ray)")}"
    # A host may serve several clusters, and each must stop only its own nodes.
    echo "GREENROOM_CLUSTER_DIR=~/.greenroom/worker-of-$(node_folder | cksum | tr ' ' -)"
    printf '%q ' "$@"
  } | "${ssh[@]}" -o BatchMode=yes -o ConnectTimeout=10 -- "$host" bash -s
}

# on_hosts FUNCTION [ARGUMENT...]: on every host that standard input lists. Leaves those that fail in $failed.
on_hosts() {
  local host hosts=() pids=() index
  while IFS= read -r host; do
    over_ssh "$host" "$@" &
    hosts+=("$host") pids+=($!)
  done
  failed=()
  for index in "${!pids[@]}"; do
    wait "${pids[index]}" || failed+=("${hosts[index]}")
  done
}
