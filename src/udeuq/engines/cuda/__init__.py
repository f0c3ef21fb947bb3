"""The native kernels on an NVIDIA GPU."""
