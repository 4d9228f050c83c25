#!/usr/bin/env bash
# Runs a sweep as a Slurm job array, and joins the reports in REPORTS/sweep.json:
#   slurm-sweep.sh SHARDS REPORTS PIPELINE [KILN_FLAG...]
# SBATCH_* variables, such as SBATCH_PARTITION, choose where it runs.
set -euo pipefail
shards=$1 reports=$2
shift 2
mkdir -p "$reports"

# A requeued task finds its finished jobs up to date, and goes on with the rest.
array=$(sbatch --parsable --job-name kiln --array "0-$((shards - 1))" --requeue --open-mode append \
  --output "$reports/%A-%a.log" /dev/stdin "$shards" "$reports" "$@" <<'END'
#!/bin/bash
exec kiln run --shard "$SLURM_ARRAY_TASK_ID/$1" --report "$2/$SLURM_ARRAY_JOB_ID-$SLURM_ARRAY_TASK_ID.json" "${@:3}"
END
)
array=${array%%;*}

sbatch --job-name kiln-merge --dependency "afterany:$array" --output "$reports/$array-merge.log" \
  /dev/stdin "$reports" "$array" <<'END'
#!/bin/sh
exec kiln report merge "$1/$2"-*.json --output "$1/sweep.json"
END
