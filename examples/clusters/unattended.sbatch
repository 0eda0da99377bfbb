#!/bin/bash
# A whole run as one batch job, with the controller on its first node:
#   sbatch --nodes 3 --gpus-per-node 8 --time 24:00:00 unattended.sbatch workers.toml
# Submit it again to resume.
#SBATCH --job-name=kernelsmith
#SBATCH --exclusive
#SBATCH --ntasks-per-node=1
# The controller alone is told, in time to save before the limit.
#SBATCH --signal=B:TERM@180

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
srun sh -c 'exec kernelsmith worker --host "$SLURMD_NODENAME"' &
exec kernelsmith train --config "$1" --cluster.launcher workers \
  --hosts.trainer "${nodes[0]}" --hosts.reference "${nodes[0]}" \
  --hosts.generator "${nodes[1]}" --hosts.scorer "${nodes[@]:2}"
