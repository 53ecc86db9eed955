#!/bin/bash
# Trains on a Ray cluster of several nodes:  sbatch slurm-cluster.sbatch sweep.yaml
# Submit it from a shared folder, in an environment that has `rllib` on every node.
#SBATCH --job-name=collectgame
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Without a token, anyone who can reach the nodes can run code as you.
RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
start=(ray start --num-cpus "$SLURM_CPUS_PER_TASK" --block)

srun --nodes 1 --ntasks 1 --nodelist "$head" \
    "${start[@]}" --head --port "$port" --include-dashboard false &
timeout 120 bash -c "until ray status --address $head:$port >/dev/null 2>&1; do sleep 2; done"

workers=$((SLURM_JOB_NUM_NODES - 1))
srun --nodes "$workers" --ntasks "$workers" --exclude "$head" \
    "${start[@]}" --address "$head:$port" &

# With `exec`, the warning signal reaches the command, which saves its trials before time is up.
exec rllib train file "$1" --ray-address "$head:$port" --resume
