"""Timings of nnc beside its peers. `python -m benchmarks --help` lists them."""

import os

# Some machines set these, which slows NumPy's products. They are read when NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
# Otherwise torch.compile starts processes that compete with whatever is timed next.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
