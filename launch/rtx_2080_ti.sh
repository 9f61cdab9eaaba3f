#!/usr/bin/env bash
# The paper's CIFAR-100 experiment on one RTX 2080 Ti: the `paper` recipe, at its batch of 128, in float16.
# Repeat it to resume. DATA and RUN move the two folders, and arguments are further settings, such as seed=1.
set -euo pipefail
here=$(dirname "$0")
data=${DATA:-data/cifar100}

[[ -f $data/manifest.json ]] || ncenet prepare cifar100 "$data" --protocol cifar100
exec accelerate launch --config_file "$here/rtx_2080_ti.yaml" "$here/../train/incremental.py" \
    --data "$data" --run "${RUN:-runs/paper}" --recipe paper "$@"
