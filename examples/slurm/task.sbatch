#!/bin/bash
# One task of a sharded job, or its merge. Set the resources for your cluster here.
#SBATCH --job-name=dikast
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# All tasks need one kind of processor or card. Remove one # to ask for it:
##SBATCH --gres=gpu:1
##SBATCH --constraint=a100

exec "${DIKAST:-dikast}" "$@" --threads "$SLURM_CPUS_PER_TASK"
