"""The shapes of the kernels."""

TILE = 128
STAGES = 4
