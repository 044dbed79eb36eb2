#!/usr/bin/env bash
# No scheduler: each job of an array sums up one file, and a last step merges the sums.
#
#     job=$(sbatch --parsable --array=0-99 job_array.sh)
#     sbatch --dependency="afterok:$job" job_array.sh
set -euo pipefail

if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
    streampca accumulate "data/part-$SLURM_ARRAY_TASK_ID.npy" -o "moments/$SLURM_ARRAY_TASK_ID.npz" --overwrite
else
    streampca fit moments/ -k 2 -o model.npz --overwrite
fi
