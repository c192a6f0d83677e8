"""The gradients of a 3D convolution on Ascend, and its transpose."""
