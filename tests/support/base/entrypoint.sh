#!/usr/bin/env bash
# Like NVIDIA's, it writes a banner to standard output before the command runs.
printf '\n==========\n== CUDA ==\n==========\n\nCUDA Version %s\n\n' "$CUDA_VERSION"
exec "${@:-bash}"
