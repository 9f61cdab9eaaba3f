#!/usr/bin/env bash
# Trains on every GPU of the job, and resumes after pre-emption or the time limit. From the clone, with ncenet on PATH:
#
#   sbatch --nodes 4 --gpus-per-node 8 --cpus-per-task 64 launch/slurm.sbatch --data DATA --run RUN [key=value ...]
#
# CONFIG picks the back end, such as launch/zero2.yaml. NCENET_CACHE is best set to a disk inside each node.
#SBATCH --job-name=ncenet
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@90
set -uo pipefail

per_node=${PROCESSES_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}  # Some versions of srun do not inherit it.

# The node's number is known only inside the task. --wait ends the other nodes if one cannot even start.
# shellcheck disable=SC2016
srun --wait=120 bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' - \
    --config_file "${CONFIG:-launch/multi_node.yaml}" \
    --num_machines "$SLURM_JOB_NUM_NODES" --num_processes $((SLURM_JOB_NUM_NODES * per_node)) \
    --main_process_ip "$first" --main_process_port $((20000 + SLURM_JOB_ID % 10000)) \
    train/incremental.py "$@"
status=$?

# SIGTERM to the trainer alone announces pre-emption or the time limit. scancel sends it to this script too, ending it.
if ((status == 128 + 15)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
