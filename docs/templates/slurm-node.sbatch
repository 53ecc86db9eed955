#!/bin/bash
# Trains on one node:  sbatch slurm-node.sbatch sweep.yaml
# Submit it from an environment that has `rllib`.
#SBATCH --job-name=collectgame
#SBATCH --nodes=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Ray would count the whole node's CPUs, so it is told the job's share.
rllib train file "$1" --ray-num-cpus "$SLURM_CPUS_PER_TASK" --resume &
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
