# shellcheck shell=bash
# Starts and stops Ray on one machine. These functions also travel over SSH, so they need only each other.

fail() {
  echo "$*" >&2
  exit 1
}

state_folder() {
  echo "${GREENROOM_CLUSTER_DIR:-$HOME/.greenroom/cluster}"
}

# Machines may share a home folder, so each keeps its processes and logs apart.
node_folder() {
  echo "$(state_folder)/$(uname -n)"
}

# Tells a process from a later one that is given its id. Empty once it has ended.
birth_of() {
  local fields
  read -ra fields < <(sed 's/.*) //' "/proc/$1/stat" 2>/dev/null) || return 0
  [ "${fields[0]}" = Z ] || echo "$(cat /proc/sys/kernel/random/boot_id) ${fields[19]}"
}

# is_running RECORD: a record is a file named for a process id, which holds that process's birth.
is_running() {
  [ -s "$1" ] && [ "$(birth_of "$(basename "$1" .pid)")" = "$(cat "$1")" ]
}

# start_node TOKEN [RAY_START_OPTION...]: returns when the node is up, and leaves the name of its log in $log.
start_node() {
  local token=$1 folder pid
  shift
  command -v ray >/dev/null || fail "$(uname -n) has no ray on its PATH. Install Greenroom there, and activate it."
  folder=$(node_folder)
  (umask 077 && mkdir -p "$folder" && printf %s "$token" >"$folder/token")
  log=$(mktemp "$folder/log-XXXXXX")
  # With --block, one process owns all of the node's, and ends them when it is ended.
  # A stopped job is killed after 3 s by default, which is too soon for its last checkpoint.
  env -u RAY_AUTH_TOKEN -u RAY_ADDRESS RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH="$folder/token" \
    RAY_USAGE_STATS_ENABLED=0 RAY_JOB_STOP_WAIT_TIME_S=60 PYTHONUNBUFFERED=1 \
    setsid ray start --block --log-color false "$@" </dev/null >"$log" 2>&1 &
  pid=$!
  birth_of $pid >"$folder/$pid.pid"
  until grep -q 'will now block forever' "$log"; do
    if ! is_running "$folder/$pid.pid"; then
      rm "$folder/$pid.pid"
      fail "$(tail -n 5 "$log")"$'\n'"Ray did not start on $(uname -n). The whole log is $log."
    fi
    sleep 0.2
  done
  echo "Started Ray on $(uname -n)."
}

# start_worker TOKEN ADDRESS [RAY_START_OPTION...]
start_worker() {
  local host=${2%:*}
  # Ray would knock at a closed port for many minutes.
  # shellcheck disable=SC2016
  timeout 10 bash -c ': <>"/dev/tcp/$0/$1"' "${host//[][]/}" "${2##*:}" 2>/dev/null ||
    fail "$(uname -n) cannot reach the head at $2."
  start_node "$1" --address "${@:2}"
}

stop_nodes() {
  local record pid deadline
  # Newest first: a worker that has lost its head takes half a minute to stop.
  while IFS= read -r record; do
    is_running "$record" || continue
    pid=$(basename "$record" .pid) deadline=$((SECONDS + 60))
    kill "$pid"
    while is_running "$record" && ((SECONDS < deadline)); do sleep 0.2; done
    kill -KILL -- "-$pid" 2>/dev/null || true # Whatever is left of its process group.
    echo "Stopped Ray on $(uname -n)."
  done < <(ls -t "$(node_folder)"/*.pid 2>/dev/null)
  rm -f "$(node_folder)"/{*.pid,log-*,token}
}
