#!/usr/bin/env bash
# sbatch [SBATCH_OPTION...] train.sbatch RUN_DIR [GREENROOM_TRAIN_OPTION...]
# Trains on a Ray cluster of the job's nodes. Near the time limit it saves, requeues itself, and goes on.
#SBATCH --job-name=greenroom
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

if [[ ${1:-} != [^-]* ]]; then
  echo "The first argument must be the run folder." >&2
  exit 2
fi
# Slurm passes the environment on to the other nodes, so the token is in no command line.
RAY_AUTH_TOKEN=$(ray get-auth-token --generate)
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 PYTHONUNBUFFERED=1
# A head asks cloud metadata addresses who hosts it, unless it finds this file.
[ -e ~/ray_bootstrap_config.yaml ] || echo '{}' >~/ray_bootstrap_config.yaml

log=slurm-$SLURM_JOB_ID-ray.log
: >"$log"

# The newest first: the run needs Ray to save, and a worker that has lost its head is slow to stop.
end_all() {
  for pid in $(jobs -rp | tac); do
    kill "$pid" || continue
    wait "$pid" || true
  done
}
trap end_all EXIT
trap 'end_all; scontrol requeue "$SLURM_JOB_ID"; exit' USR1

wait_for_nodes() {
  until (($(grep -c 'will now block forever' "$log") >= $1)); do
    if ! kill -0 $! 2>/dev/null; then
      echo "Ray did not start. See $log." >&2
      exit 1
    fi
    sleep 1
  done
}

ray start --block --log-color false --head >>"$log" 2>&1 &
wait_for_nodes 1
address=$(sed -n "s/.*ray start --address='\(.*\)'.*/\1/p" "$log")
if workers=$((SLURM_JOB_NUM_NODES - 1)) && ((workers)); then
  srun --nodes $workers --ntasks $workers --exclude "$SLURMD_NODENAME" --no-kill --kill-on-bad-exit=0 --wait 0 \
    ray start --block --log-color false --address "$address" >>"$log" 2>&1 &
  wait_for_nodes "$SLURM_JOB_NUM_NODES"
fi

greenroom train --address "$address" --auto-resume --run-dir "$@" &
wait $! # In the background, so that a signal is handled at once.
