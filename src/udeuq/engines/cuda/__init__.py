"""The native kernels on an NVIDIA GPU, with one fit or chain in each thread."""
