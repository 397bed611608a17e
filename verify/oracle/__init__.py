"""Exact answers from a command's reference, with no code in common with the kernels."""
