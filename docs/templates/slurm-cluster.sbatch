#!/bin/bash
# Trains on a Ray cluster of several nodes:  sbatch slurm-cluster.sbatch sweep.yaml
# Submit it from a shared folder, in an environment that has collectgame[cluster] on every node.
#SBATCH --job-name=collectgame
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Without a token, anyone who can reach the nodes can run code as you.
RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# From Slurm 22.05 to 23.11, srun does not inherit --cpus-per-task from the job.
step=(srun --cpus-per-task "$SLURM_CPUS_PER_TASK")
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
start=(ray start --num-cpus "$SLURM_CPUS_PER_TASK" --block)

"${step[@]}" --nodes 1 --ntasks 1 --nodelist "$head" \
    "${start[@]}" --head --port "$port" --include-dashboard false &
timeout 120 bash -c "until ray status --address $head:$port >/dev/null 2>&1; do sleep 2; done"

workers=$((SLURM_JOB_NUM_NODES - 1))
"${step[@]}" --nodes "$workers" --ntasks "$workers" --exclude "$head" \
    "${start[@]}" --address "$head:$port" &

rllib train file "$1" --ray-address "$head:$port" --resume &
training=$!

# Slurm requeues a job that is preempted or loses a node, but not one whose time is up. So on its
# warning the trials are saved, and the job puts itself back in the queue.
warned=false status=0
trap 'warned=true; kill -TERM $training' USR1
wait $training || status=$?
if $warned; then
    status=0
    wait $training || status=$?
    if ((status == 143)); then scontrol requeue "$SLURM_JOB_ID"; fi
fi
exit $status
