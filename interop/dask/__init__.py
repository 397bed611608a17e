"""Commands and programs on Dask arrays: one call of a program for each block."""

from .calls import apply, run_program, run_traced

__all__ = ["apply", "run_program", "run_traced"]
