"""CUTLASS 2.x kernels on NVIDIA GPUs."""
