#!/usr/bin/env bash
# Runs a sweep as a Slurm job array, and joins the reports in REPORTS/sweep.json:
#   slurm-sweep.sh SHARDS REPORTS PIPELINE [KILN_FLAG...]
# From bucket to bucket, with the AWS_* variables of your shell, and the logs in the working directory:
#   slurm-sweep.sh 8 s3://models/reports sweep.toml --set root=s3://models --state-dir s3://models/state
# SBATCH_* variables, such as SBATCH_PARTITION, choose where it runs.
set -euo pipefail
shards=$1 reports=$2
shift 2
logs=$reports
if [[ $reports == *://* ]]; then logs=.; fi
mkdir -p "$logs"

# A requeued task finds its finished jobs up to date, and goes on with the rest.
array=$(sbatch --parsable --job-name kiln --array "0-$((shards - 1))" --requeue --open-mode append \
  --output "$logs/%A-%a.log" /dev/stdin "$shards" "$reports" "$@" <<'END'
#!/bin/bash
exec kiln run --shard "$SLURM_ARRAY_TASK_ID/$1" --report "$2/$SLURM_ARRAY_JOB_ID-$SLURM_ARRAY_TASK_ID.json" "${@:3}"
END
)
array=${array%%;*}

sbatch --job-name kiln-merge --dependency "afterany:$array" --output "$logs/$array-merge.log" \
  /dev/stdin "$reports" "$array" <<'END'
#!/bin/sh
exec kiln report merge "$1/$2"-*.json --output "$1/sweep.json"
END
