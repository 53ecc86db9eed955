#!/bin/bash
# Trains on one node:  sbatch slurm-node.sbatch sweep.yaml
# Submit it from an environment that has `rllib`.
#SBATCH --job-name=collectgame
#SBATCH --nodes=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# With `exec`, the warning signal reaches the command, which saves its trials before time is up.
# Ray would count the whole node's CPUs, so it is told the job's share.
exec rllib train file "$1" --ray-num-cpus "$SLURM_CPUS_PER_TASK" --resume
