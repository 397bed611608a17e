"""Timings of nnc beside its peers. `python -m benchmarks --help` lists them."""
