"""The passes. Each takes a `Computation` and returns one; graph/compiling.py gives their order."""
