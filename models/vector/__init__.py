"""Kernels that run on the vector cores, and kernels that their authors describe by their buffers."""
